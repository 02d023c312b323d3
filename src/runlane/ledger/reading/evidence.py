"""The bounds within which decisions and receipts are summed up, and goals' progress."""

from datetime import datetime

from runlane.ledger.ops import Op, Query, Row

_FIRST_DECISION = """
SELECT min(at) AS at FROM runlane.decision WHERE tenant = %(tenant)s AND point = %(point)s AND at >= %(since)s
"""
_SHAPED_SINCE = """
SELECT coalesce(min(applied_at), '1970-01-01Z') AS at FROM runlane.decision_policy
WHERE point = %(point)s AND version = %(version)s
"""
_ASKED = """
SELECT count(*) FILTER (WHERE status <> 'decided' OR probabilities IS NOT NULL) AS asked FROM (
    SELECT status, probabilities FROM runlane.decision
    WHERE tenant = %(tenant)s AND point = %(point)s AND at >= %(since)s ORDER BY at DESC LIMIT %(most)s) newest
"""
_NTH_RECEIPT = """
SELECT started_at FROM runlane.receipt WHERE tenant = %(tenant)s ORDER BY started_at DESC OFFSET %(skip)s LIMIT 1
"""
_PROGRESS = """
SELECT g.id, criteria.total AS criteria, criteria.met AS passed,
    requirements.total AS requirements, requirements.met AS bound
FROM runlane.goal g, LATERAL (
    SELECT count(*) AS total, count(*) FILTER (WHERE status = 'passed') AS met FROM runlane.goal_criteria(g)
) criteria, LATERAL (
    SELECT count(*) AS total, count(*) FILTER (WHERE status = 'bound') AS met
    FROM runlane.goal_bindings(g, coalesce(g.ended_at, now()))
) requirements WHERE g.id = ANY (%(ids)s::uuid[])
"""


def extent(tenant: str, point: str, version: int, most: int) -> Op[tuple[datetime | None, int]]:
    """Since that version was applied: the first decision's time, and how many of the newest `most` no guard settled."""
    params = {"tenant": tenant, "point": point, "version": version, "most": most}
    params["since"] = (yield Query(_SHAPED_SINCE, params))[0]["at"]
    return (yield Query(_FIRST_DECISION, params))[0]["at"], (yield Query(_ASKED, params))[0]["asked"]


def start_of_newest_receipts(tenant: str, count: int) -> Op[datetime | None]:
    """None if the tenant has fewer."""
    rows = yield Query(_NTH_RECEIPT, {"tenant": tenant, "skip": count - 1})
    return rows[0]["started_at"] if rows else None


def progress(goal_ids: list[str]) -> Op[dict[str, Row]]:
    """Unlike a snapshot, this takes no goal's lock."""
    return {row["id"]: row for row in (yield Query(_PROGRESS, {"ids": goal_ids}))}
