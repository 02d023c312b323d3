"""The clients' operations on approvals."""

from contextlib import AbstractContextManager, nullcontext
from datetime import datetime

from runlane.ledger.access import Scope, allow
from runlane.ledger.approvals import answers
from runlane.ledger.ops import Op
from runlane.ledger.reading import approvals as reads
from runlane.schemas import checks
from runlane.schemas.records import Approval
from runlane.schemas.roles import Role
from runlane.telemetry import tracing


def approvals(self: Scope, /, *, tenant: str | None = None) -> Op[list[Approval]]:
    """Those pending, oldest first."""
    return reads.pending(None if tenant is None else checks.name(tenant, "tenant"))


@allow(Role.VIEWER)
def page(
    self: Scope, /, *, tenant: str = "default", after: tuple[datetime, str] | None = None, limit: int = 100
) -> Op[list[Approval]]:
    """Those pending, oldest first. `after` is the `requested_at` and id of the last one seen."""
    return reads.page(tenant, after, limit)


@allow(Role.VIEWER, "approval")
def approval(self: Scope, /, id: str) -> Op[Approval]:
    """One approval, pending or not, with its answers."""
    return reads.approval(checks.identifier(id, "approval"))


@allow(Role.APPROVER, "approval")
def approve(self: Scope, /, id: str, *, by: str, note: str | None = None) -> Op[Approval]:
    """`Conflict` if it was rejected, has expired or was withdrawn. The same answer twice is harmless."""
    return _answer(id, True, by, note)


@allow(Role.APPROVER, "approval")
def reject(self: Scope, /, id: str, *, by: str, note: str | None = None) -> Op[Approval]:
    """One rejection ends it. `Conflict` if it was approved, has expired or was withdrawn."""
    return _answer(id, False, by, note)


def _answer(id: str, approves: bool, by: str, note: str | None) -> Op[Approval]:
    id = checks.identifier(id, "approval")
    by, note = checks.name(by, "by"), checks.note(note)
    with (yield from _span(id, "approve" if approves else "reject")) if tracing.is_on() else nullcontext():
        yield from answers.answer(id, approves=approves, by=by, note=note)
    return (yield from reads.approval(id))


def _span(id: str, verb: str) -> Op[AbstractContextManager[object]]:
    """In the trace of the task that waits, with a link to the approver's own."""
    name, traceparent = yield from reads.trace(id)
    if traceparent is None:
        return nullcontext()
    return tracing.span(f"{verb} {name}", {"runlane.approval.id": id}, parent=traceparent, link=tracing.current())
