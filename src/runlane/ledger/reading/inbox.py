"""Approvals, and the tasks behind reviews, each with what a person needs to answer."""

from runlane.ledger.ops import Op, Query, Row
from runlane.ledger.reading.search import ARGS_ARE_SMALL
from runlane.ledger.reading.why import MOST_COUNTED
from runlane.schemas.errors import NotFound

LONGEST_LISTED = 16_384
"""Longer details are shown only on their approval's own page."""

_ASKER = f"""
    t.name AS task, t.session, t.created_by, t.schedule_id, t.parent_id,
    CASE WHEN {ARGS_ARE_SMALL} THEN t.args::text END AS args,
    (SELECT count(*) FROM (
        SELECT FROM runlane.task b WHERE b.tenant = t.tenant AND b.session = t.session AND b.place > t.place
        ORDER BY b.place LIMIT {MOST_COUNTED}) counted) AS behind"""
# Details are read as text, which keeps the spelling of numbers.
_APPROVALS = f"""
SELECT a.id, a.task_id, a.name, a.approvers, a.quorum, a.barred, a.requested_at, a.expires_at, a.decided_at,
    CASE WHEN (octet_length(a.details::text) > %(longest)s) IS NOT TRUE THEN a.details::text END AS details,
    CASE WHEN a.status = 'pending' AND a.expires_at <= now() THEN 'expired' ELSE a.status END AS status,
    ARRAY(SELECT to_json(w) FROM runlane.approval_answer w WHERE w.approval_id = a.id ORDER BY answered_at) AS answers,
    ARRAY(SELECT s.name FROM runlane.step s WHERE s.task_id = a.task_id AND s.kind IN ('step', 'route')
        AND s.status = 'done' AND s.voided = 0 AND s.started_at <= a.requested_at
        ORDER BY s.position DESC LIMIT 4) AS after_steps,
    {_ASKER}
FROM (SELECT * FROM runlane.approval WHERE tenant = %(tenant)s AND {{}}) a
LEFT JOIN LATERAL (SELECT * FROM runlane.task WHERE id = a.task_id OFFSET 0) t ON true
ORDER BY a.requested_at, a.id
"""
_PENDING = """status = 'pending' AND (expires_at > now()) IS NOT FALSE
AND (%(after)s::uuid IS NULL OR (requested_at, id) > (
    (SELECT requested_at FROM runlane.approval WHERE id = %(after)s AND tenant = %(tenant)s), %(after)s))
ORDER BY requested_at, id LIMIT %(limit)s"""
_ASKERS = f"""
SELECT t.id AS task_id, {_ASKER}
FROM runlane.task t WHERE t.id = ANY (%(ids)s::uuid[]) AND (t.tenant = %(tenant)s) IS TRUE
"""


def pending(tenant: str, *, after: str | None, limit: int) -> Op[list[Row]]:
    """Oldest first."""
    return _approvals(_PENDING, {"tenant": tenant, "after": after, "limit": limit, "longest": LONGEST_LISTED})


def pending_of_task(tenant: str, task_id: str) -> Op[list[Row]]:
    params = {"tenant": tenant, "id": task_id, "longest": LONGEST_LISTED}
    return _approvals("task_id = %(id)s AND (status = 'pending') IS TRUE LIMIT 20", params)


def approval(tenant: str, approval_id: str) -> Op[Row]:
    if found := (yield from _approvals("id = %(id)s", {"tenant": tenant, "id": approval_id, "longest": None})):
        return found[0]
    raise NotFound(f"There is no approval {approval_id}.")


def askers(tenant: str, task_ids: list[str]) -> Op[dict[str, Row]]:
    return {row["task_id"]: row for row in (yield Query(_ASKERS, {"tenant": tenant, "ids": task_ids}))}


def _approvals(condition: str, params: Row) -> Op[list[Row]]:
    rows: list[Row] = yield Query(_APPROVALS.format(condition), params)
    return rows
