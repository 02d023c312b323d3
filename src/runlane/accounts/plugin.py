"""In a worker: a task does not run for an account that is disabled or removed."""

from runlane.workers.journal import Journal
from runlane.workers.middleware import FeatureMiddleware, Proceed, Refused, RunCall
from runlane.workers.plugins import Plugin


class BarredCreator(FeatureMiddleware):
    precedes_args = True

    def applies(self, journal: Journal) -> bool:
        return bool(journal.claim.creator_bar) and not journal.claim.ending

    async def run(self, call: RunCall, proceed: Proceed) -> None:
        claim = call.journal.claim
        raise Refused(f"The account that created it, {claim.created_by!r}, is {claim.creator_bar}.")


def plugin() -> Plugin:
    return Plugin(middleware=[BarredCreator()])
