"""All that the ledger knows of why a task stands where it does."""

from runlane.ledger.ops import Op, Row, call

MOST_COUNTED = 1000
"""Where the count of tasks ahead in a line stops."""


def of_task(task_id: str) -> Op[Row | None]:
    facts: Row | None = yield from call("circumstances", wanted=task_id, most=MOST_COUNTED)
    return facts
