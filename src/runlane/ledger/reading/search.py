"""Finds text in a tenant's tasks, newest first. No index can, so one call reads a window and says where to go on."""

from collections.abc import Mapping

from runlane.ledger.ops import Op, Query, Row, select_as
from runlane.ledger.reading.tasks import BRIEF, SMALL_ARGS
from runlane.schemas.records import Task

WINDOW = 10_000
_SCATTERED_WINDOW = 1000  # tasks in one unusual state lie far apart, so each costs a page
_LAST_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"

_EVERY = "runlane.task WHERE id < %(before)s ORDER BY id DESC"
# Written as a range, the state stays part of the order, which only `task_unusual` can give.
_UNUSUAL = """runlane.task_row WHERE state >= %(state)s AND (state, id) < (%(state)s, %(before)s::uuid)
    AND state NOT IN ('queued', 'running', 'succeeded') ORDER BY state DESC, id DESC"""
_FOUND = """
SELECT {columns} FROM (SELECT * FROM {source} LIMIT %(window)s) looked
WHERE {wanted} AND strpos(
    lower(concat_ws(E'\\n', id, name, session, key, left(error, 500), {args}) COLLATE "default"),
    lower(%(text)s)) > 0
LIMIT %(limit)s
"""
_EDGE = "SELECT id FROM {source} OFFSET %(window)s - 1 LIMIT 1"


def find(
    tenant: str, text: str, equal: Mapping[str, str], *, before: str | None, limit: int
) -> Op[tuple[list[Task], str | None]]:
    """Also gives where to go on from, or None at the end. With fewer tasks than were asked for, the window ran out."""
    source = _EVERY if equal.get("state") in (None, "queued", "running", "succeeded") else _UNUSUAL
    window = WINDOW if source == _EVERY else _SCATTERED_WINDOW
    params: Row = {**equal, "tenant": tenant}
    wanted = " AND ".join(f"{column} = %({column})s" for column in params)
    params |= {"text": text, "before": before or _LAST_ID, "window": window, "limit": limit + 1}
    sql = _FOUND.format(columns=BRIEF, source=source, wanted=wanted, args=SMALL_ARGS)
    found = yield from select_as(Task, sql, **params)
    if len(found) > limit:
        return found[:limit], found[limit - 1].id
    if not (edge := (yield Query(_EDGE.format(source=source), params))):
        return found, None
    # The task at the edge may be another tenant's, so only the time in its id is given out.
    return (found, min([edge[0]["id"][:18] + _LAST_ID[18:], *(task.id for task in found)]))
