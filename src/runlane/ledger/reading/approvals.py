"""Approvals, with their answers."""

from datetime import datetime

from runlane.ledger.ops import Op, Query, Row
from runlane.schemas.errors import NotFound
from runlane.schemas.records import Approval

NO_ID = "00000000-0000-0000-0000-000000000000"
PENDING = "status = 'pending' AND (expires_at > now()) IS NOT FALSE"

# An approval is expired from its moment on, whether or not a sweep has said so yet.
_APPROVALS = """
SELECT a.id, a.task_id, a.tenant, a.name, a.digest, a.approvers, a.quorum, a.requested_at, a.expires_at, a.decided_at,
    CASE WHEN a.status = 'pending' AND a.expires_at <= now() THEN 'expired' ELSE a.status END AS status, {columns},
    ARRAY(SELECT to_json(w) FROM runlane.approval_answer w WHERE w.approval_id = a.id ORDER BY w.answered_at) AS answers
FROM {source} a {join} ORDER BY a.requested_at, a.id
"""
_TRACE = """
SELECT a.name, coalesce(
    (SELECT t.traceparent FROM runlane.task t WHERE t.id = a.task_id),
    (SELECT l.proposed_task ->> 'traceparent' FROM runlane.slot l WHERE l.approval_id = a.id)) AS traceparent
FROM runlane.approval a WHERE a.id = %(id)s
"""


def approval(approval_id: str) -> Op[Approval]:
    if found := (yield from _approvals("(SELECT * FROM runlane.approval WHERE id = %(id)s)", {"id": approval_id})):
        return found[0]
    raise NotFound(f"There is no approval {approval_id}.")


def of_task(task_id: str) -> Op[list[Approval]]:
    return _approvals("(SELECT * FROM runlane.approval WHERE task_id = %(id)s)", {"id": task_id})


def pending(tenant: str | None) -> Op[list[Approval]]:
    source = f"(SELECT * FROM runlane.approval WHERE {PENDING} AND tenant = coalesce(%(tenant)s, tenant))"
    return _approvals(source, {"tenant": tenant})


def page(tenant: str, after: tuple[datetime, str] | None, limit: int) -> Op[list[Approval]]:
    """Of one tenant's pending approvals."""
    at, id = after or ("-infinity", NO_ID)
    source = "runlane.approval_page(%(tenant)s, %(at)s, %(id)s, %(limit)s)"
    return _approvals(source, {"tenant": tenant, "at": at, "id": id, "limit": limit})


def trace(approval_id: str) -> Op[tuple[str, str | None]]:
    """Its name, and the traceparent of what waits for it."""
    rows = yield Query(_TRACE, {"id": approval_id})
    return (rows[0]["name"], rows[0]["traceparent"]) if rows else ("", None)


def select(source: str, params: Row, columns: str = "a.details", join: str = "") -> Op[list[Row]]:
    """Oldest first."""
    rows: list[Row] = yield Query(_APPROVALS.format(source=source, columns=columns, join=join), params)
    return rows


def _approvals(source: str, params: Row) -> Op[list[Approval]]:
    return list(map(Approval.model_validate, (yield from select(source, params))))
