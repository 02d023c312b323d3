"""What a routed call reads and writes."""

from runlane.ledger.ops import Op, Row, call
from runlane.schemas.runs import Claim, Entry
from runlane.schemas.values import to_json


def look(**arguments: object) -> Op[Row]:
    found: Row = yield from call("look_at_route", **arguments)
    return found


def store(claim: Claim | None, entry: Row, step: Entry | None = None) -> Op[Row]:
    """Gives the budget's `bar`, the models' `cooldowns`, and whether the task is `cancelled`. May raise `Fenced`."""
    reply: Row = yield from call(
        "store_receipt",
        of_task=claim and claim.task_id,
        run=claim and claim.fence,
        entry=to_json(entry),
        step=step and to_json(step),
    )
    return reply
