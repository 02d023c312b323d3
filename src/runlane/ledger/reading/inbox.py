"""Approvals, and the tasks behind reviews, each with what a person needs to answer."""

from runlane.ledger.approvals.operations import APPROVALS, NO_ID
from runlane.ledger.ops import Op, Row, select
from runlane.ledger.reading.overview import MOST_COUNTED
from runlane.ledger.reading.tasks import SMALL_ARGS
from runlane.schemas.errors import NotFound

LONGEST_LISTED = 16_384
"""Longer details are shown only on their approval's own page."""

_ASKER = f"""
    t.name AS task, t.session, t.created_by, t.schedule_id, t.parent_id,
    ({SMALL_ARGS})::text AS args,
    (SELECT count(*) FROM (
        SELECT FROM runlane.task_row b WHERE b.tenant = t.tenant AND b.session = t.session AND b.place > t.place
        ORDER BY b.place LIMIT {MOST_COUNTED}) counted) AS behind"""
# Details are read as text, which keeps the spelling of numbers.
_CONTEXT = f"""
    CASE WHEN (octet_length(a.details::text) > %(longest)s) IS NOT TRUE THEN a.details::text END AS details, a.barred,
    ARRAY(SELECT s.name FROM runlane.step s WHERE s.task_id = a.task_id AND s.kind IN ('step', 'route')
        AND s.status = 'done' AND s.voided = 0 AND s.started_at <= a.requested_at
        ORDER BY s.position DESC LIMIT 4) AS after_steps,
    {_ASKER}"""
_ITS_TASK = "LEFT JOIN LATERAL (SELECT * FROM runlane.task_row WHERE id = a.task_id OFFSET 0) t ON true"
_ONE = "(SELECT * FROM runlane.approval WHERE tenant = %(tenant)s AND id = %(id)s)"
_OF_TASK = """(SELECT * FROM runlane.approval
    WHERE tenant = %(tenant)s AND task_id = %(id)s AND (status = 'pending') IS TRUE LIMIT 20)"""
_PAGE = f"""runlane.approval_page(%(tenant)s, CASE WHEN %(after)s::uuid IS NULL THEN '-infinity' ELSE (
    SELECT requested_at FROM runlane.approval WHERE id = %(after)s AND tenant = %(tenant)s) END,
    coalesce(%(after)s, '{NO_ID}'), %(limit)s)"""
_ASKERS = f"""
SELECT t.id AS task_id, {_ASKER}
FROM runlane.task_row t WHERE t.id = ANY (%(ids)s::uuid[]) AND (t.tenant = %(tenant)s) IS TRUE
"""


def pending(tenant: str, *, after: str | None, limit: int) -> Op[list[Row]]:
    """Oldest first."""
    return _approvals(_PAGE, tenant=tenant, after=after, limit=limit)


def pending_of_task(tenant: str, task_id: str) -> Op[list[Row]]:
    return _approvals(_OF_TASK, tenant=tenant, id=task_id)


def approval(tenant: str, approval_id: str) -> Op[Row]:
    if found := (yield from _approvals(_ONE, longest=None, tenant=tenant, id=approval_id)):
        return found[0]
    raise NotFound(f"There is no approval {approval_id}.")


def askers(tenant: str, task_ids: list[str]) -> Op[dict[str, Row]]:
    return {row["task_id"]: row for row in (yield from select(_ASKERS, tenant=tenant, ids=task_ids))}


def _approvals(source: str, longest: int | None = LONGEST_LISTED, **params: object) -> Op[list[Row]]:
    return select(APPROVALS.format(source=source, columns=_CONTEXT, join=_ITS_TASK), longest=longest, **params)
