"""The declared agents, as `runlane worker` and `runlane dev` need them."""

from runlane.agents import extra, queries
from runlane.ledger.connections.database import Database


class Declared:
    require = extra.require

    @staticmethod
    def names(database: Database) -> list[str]:
        return list(database.run(queries.policies()))
