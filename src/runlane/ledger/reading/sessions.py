"""Sessions, and their lines. The lists differ only in which names they ask about."""

from runlane.ledger.ops import Op, Query, Row
from runlane.schemas.records import Session

LONGEST_COUNT = 1000
LONGEST_LINE = 100
_FRONT = 4

_LINE = "runlane.task t WHERE t.tenant = live.tenant AND t.session = live.name AND t.place IS NOT NULL"
_SESSIONS = f"""
SELECT live.tenant, live.name, s.paused_at, s.pause_reason, (SELECT t.id FROM {_LINE} AND t.place = 0) AS holder,
    (SELECT count(*) FROM (SELECT FROM {_LINE} ORDER BY t.place LIMIT %(most)s) counted) AS unfinished,
    ARRAY(SELECT json_build_object('id', t.id, 'name', t.name, 'state', t.state, 'since', t.joined_at)
        FROM {_LINE} ORDER BY t.place LIMIT %(front)s) AS front
FROM ({{names}}) live (tenant, name)
LEFT JOIN LATERAL (SELECT * FROM runlane.session WHERE tenant = live.tenant AND name = live.name OFFSET 0) s ON true
ORDER BY {{first}} live.tenant, live.name COLLATE "C" LIMIT %(limit)s
"""
_ALL = """
SELECT tenant, session FROM runlane.task WHERE place IS NOT NULL AND {0}
UNION SELECT tenant, name FROM runlane.session WHERE paused_at IS NOT NULL AND {0}"""
_PAGE = "SELECT %(tenant)s::text, unnest(runlane.session_page(%(tenant)s, %(after)s, %(limit)s))"
_PAUSED = """
SELECT tenant, name FROM runlane.session WHERE tenant = %(tenant)s AND paused_at IS NOT NULL AND name > %(after)s
ORDER BY name LIMIT %(limit)s"""
_NAMED = "SELECT %(tenant)s::text, %(name)s::text"


def live(tenant: str | None, *, limit: int) -> Op[list[Session]]:
    """Those that are paused, then those with a task in line. It reads every line."""
    names = _ALL.format("true" if tenant is None else "tenant = %(tenant)s")
    rows = yield from _select(names, "s.paused_at,", tenant=tenant, limit=limit, most=None, front=0)
    return list(map(Session.model_validate, rows))


def page(tenant: str, *, after: str | None, limit: int) -> Op[list[Session]]:
    """Those that are paused or have a task in line, by name. `unfinished` stops at `LONGEST_COUNT`."""
    rows = yield from _select(_PAGE, tenant=tenant, after=after or "", limit=limit, most=LONGEST_COUNT, front=0)
    return list(map(Session.model_validate, rows))


def lines(tenant: str, *, name: str, paused: bool, after: str, limit: int) -> Op[list[Row]]:
    """Like `page`, or only the named or the paused, with the `front` of each line. They count to `LONGEST_LINE`."""
    names = _NAMED if name else _PAUSED if paused else _PAGE
    return _select(names, tenant=tenant, name=name, after=after, limit=limit, most=LONGEST_LINE, front=_FRONT)


def _select(names: str, first: str = "", **params: object) -> Op[list[Row]]:
    rows: list[Row] = yield Query(_SESSIONS.format(names=names, first=first), params)
    return rows
