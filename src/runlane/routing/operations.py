"""The clients' operations on receipts."""

from datetime import datetime

from runlane.ledger.access import Scope, allow
from runlane.ledger.ops import Op
from runlane.ledger.reading import tasks as task_reads
from runlane.routing import reads
from runlane.routing.receipts import Receipt
from runlane.schemas import checks
from runlane.schemas.records import task_id
from runlane.schemas.roles import Role


@allow(Role.VIEWER, "task")
def receipts(self: Scope, /, id: str) -> Op[list[Receipt]]:
    """A task's receipts, oldest first."""
    found = yield from reads.of_task(task_id(id))
    if not found:
        yield from task_reads.state(task_id(id))  # tells a task with none from no task
    return found


@allow(Role.VIEWER)
def page(
    self: Scope,
    /,
    *,
    tenant: str = "default",
    route: str | None = None,
    before: tuple[datetime, str] | None = None,
    limit: int = 100,
) -> Op[list[Receipt]]:
    """Newest first. `before` is the `started_at` and id of the last one seen."""
    return reads.page(tenant, None if route is None else checks.name(route, "route"), before, limit)


@allow(Role.VIEWER, "receipt")
def receipt(self: Scope, /, id: str) -> Op[Receipt]:
    return reads.one(checks.identifier(id, "receipt"))
