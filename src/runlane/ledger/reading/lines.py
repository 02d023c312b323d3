"""Sessions with the front of their lines."""

from runlane.ledger.ops import Op, Query, Row

FRONT = 4
MOST_COUNTED = 100

_IN_LINE = "runlane.task t WHERE t.tenant = %(tenant)s AND t.place IS NOT NULL"
_PAUSED = """
SELECT name FROM runlane.session WHERE tenant = %(tenant)s AND paused_at IS NOT NULL AND name > %(after)s
ORDER BY name LIMIT %(limit)s
"""
_LINES = f"""
SELECT wanted.name, s.paused_at, s.pause_reason,
    (SELECT count(*) FROM (
        SELECT FROM {_IN_LINE} AND t.session = wanted.name ORDER BY t.place LIMIT {MOST_COUNTED}) counted) AS size,
    ARRAY(
        SELECT json_build_object(
            'id', t.id, 'name', t.name, 'state', t.state, 'since', t.joined_at)
        FROM {_IN_LINE} AND t.session = wanted.name ORDER BY t.place LIMIT {FRONT}) AS front
FROM unnest(%(names)s::text[]) AS wanted (name)
LEFT JOIN LATERAL (SELECT * FROM runlane.session WHERE tenant = %(tenant)s AND name = wanted.name OFFSET 0) s ON true
"""


def paused(tenant: str, *, after: str, limit: int) -> Op[list[str]]:
    return [row["name"] for row in (yield Query(_PAUSED, {"tenant": tenant, "after": after, "limit": limit}))]


def lines(tenant: str, names: list[str]) -> Op[list[Row]]:
    rows: list[Row] = yield Query(_LINES, {"tenant": tenant, "names": names})
    return rows
