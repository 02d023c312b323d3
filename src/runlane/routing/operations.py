"""The clients' operations on receipts."""

from runlane.ledger.access import Scope
from runlane.ledger.ops import Op
from runlane.ledger.reading import tasks as task_reads
from runlane.routing import reads
from runlane.routing.receipts import Receipt
from runlane.schemas import checks
from runlane.schemas.records import task_id


def receipts(self: Scope, /, id: str) -> Op[list[Receipt]]:
    """A task's receipts, oldest first."""
    found = yield from reads.of_task(task_id(id))
    if not found:
        yield from task_reads.state(task_id(id))  # tells a task with none from no task
    return found


def receipt(self: Scope, /, id: str) -> Op[Receipt]:
    return reads.one(checks.identifier(id, "receipt"))
