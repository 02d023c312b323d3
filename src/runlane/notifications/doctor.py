"""For `runlane doctor`: the notices that have not got through."""

from collections.abc import Iterator

from runlane.ledger.connections.database import Database
from runlane.ledger.ops import select

_BY_RULE = """
SELECT DISTINCT ON (n.rule) n.rule, t.error, count(*) OVER (PARTITION BY n.rule)
FROM runlane.undelivered_notices() t JOIN runlane.notice n ON n.task_id = t.id ORDER BY n.rule, t.id DESC
"""


def examine(database: Database) -> Iterator[tuple[str, str, str]]:
    """Each finding's name, status and detail."""
    for row in (rows := database.run(select(_BY_RULE))):
        said = f"{row['count']:,} not delivered. The latest: {row['error']} See `runlane tasks list --tenant runlane`."
        yield f"notices of {row['rule']}", "warning", said
    if not rows:
        yield "notices", "ok", "None has failed to get through."
