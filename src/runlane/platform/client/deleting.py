"""Deletes tasks on request: their values in the ledger, and then their objects in the payload store."""

from collections.abc import Sequence

from runlane.ledger.access import Scope, allow
from runlane.ledger.audit_log.writing import Subject
from runlane.ledger.ops import Op, call
from runlane.ledger.reading import tasks as task_reads
from runlane.ledger.tasks import bulk
from runlane.relay import payloads
from runlane.schemas.errors import RunlaneError, Unavailable
from runlane.schemas.operations import BulkResult
from runlane.schemas.records import Task, task_id
from runlane.schemas.roles import Role
from runlane.schemas.states import State

_BATCH = 200


@allow(Role.ADMIN, "task")
def delete(self: Scope, /, id: str) -> Op[Task]:
    """Erases all that a task and its descendants hold, for good. `Conflict` if one of them has not ended.

    The bare task stays until retention takes it, so its key or its slot does not run again.
    """
    yield from erase(self, [Subject(task_id(id))], whole=True)
    return (yield from task_reads.task(task_id(id)))


@allow(Role.ADMIN)
def delete_many(
    self: Scope,
    /,
    *,
    state: State | str | None = None,
    tenant: str | None = None,
    session: str | None = None,
    name: str | None = None,
    all_tenants: bool = False,
    at_most: int | None = None,
    confirm: bulk.Confirm | None = None,
    dry_run: bool = False,
) -> Op[BulkResult]:
    """Deletes the tasks that match, as `delete` does, and refuses the unfinished. The options are `retry_many`'s."""
    tenant = bulk.tenant_meant(tenant, session, all_tenants)
    equal = task_reads.task_filter(state=state, tenant=tenant, session=session, name=name)
    chosen = yield from bulk.choose(equal, all_tenants, "deleted", tuple(State), tuple(State))
    if not (yield from bulk.goes_ahead(len(chosen), at_most, confirm, dry_run)):
        return BulkResult(matched=len(chosen))
    subjects = sorted(task.subject for task in chosen)  # parents and goals come before their tasks
    return BulkResult.of(len(chosen), (yield from erase(self, subjects, whole=False)))


def erase(self: Scope, tasks: Sequence[Subject], *, whole: bool) -> Op[dict[str, str]]:
    """Gives the reason for each that it left. With `whole`, it is all of them or `Conflict`."""
    refused: dict[str, str] = {}
    stored: list[str] = []
    size = max(len(tasks), 1) if whole else _BATCH
    for batch in (tasks[start : start + size] for start in range(0, len(tasks), size)):
        erasing = call("erase_tasks", roots=[it.id for it in batch], whole=whole)
        reply = yield from self.audited("task.delete", batch, erasing, may_refuse=True)
        stored += reply.pop("payloads")
        refused |= reply
    try:
        yield from payloads.configured().delete_of(stored)
    except RunlaneError as error:
        raise Unavailable(
            f"The tasks were deleted from the ledger, but not their objects in the payload store. {error} "
            "A scheduler deletes those once they are a day old."
        ) from None
    return refused
