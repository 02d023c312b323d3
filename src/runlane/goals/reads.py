"""How far goals have come, for a list of them."""

from runlane.ledger.ops import Op, Query, Row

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


def progress(goal_ids: list[str]) -> Op[dict[str, Row]]:
    """Unlike a snapshot, this takes no goal's lock."""
    return {row["id"]: row for row in (yield Query(_PROGRESS, {"ids": goal_ids}))}
