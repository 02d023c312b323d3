"""Finds text in a tenant's tasks, newest first. No index can, so one call reads a window and says where to go on."""

from collections.abc import Mapping
from typing import NamedTuple

from runlane.ledger.ops import Op, Query, Row

WINDOW = 10_000
_SCATTERED_WINDOW = 1000  # tasks in one unusual state lie far apart, so each costs a page
ARGS_ARE_SMALL = "pg_column_size(args) <= 2000"
"""Lists leave larger args out, since each would have to be fetched from outside its row."""
_LAST_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"

_EVERY = "runlane.task WHERE id < %(before)s ORDER BY id DESC"
# Written as a range, the state stays part of the order, which only `task_unusual` can give.
_UNUSUAL = """runlane.task WHERE state >= %(state)s AND (state, id) < (%(state)s, %(before)s::uuid)
    AND state NOT IN ('queued', 'running', 'succeeded') ORDER BY state DESC, id DESC"""
_FOUND = f"""
SELECT id, name, session, state, attempt, error, created_at, ended_at, small_args AS args
FROM (
    SELECT *, CASE WHEN {ARGS_ARE_SMALL} THEN args END AS small_args FROM {{source}} LIMIT %(window)s
) looked
WHERE {{wanted}} AND strpos(
    lower(concat_ws(E'\\n', id, name, session, key, left(error, 500), small_args) COLLATE "default"),
    lower(%(text)s)) > 0
LIMIT %(limit)s
"""
_EDGE = "SELECT id FROM {source} OFFSET %(window)s - 1 LIMIT 1"
_KEYED = "SELECT id FROM runlane.task WHERE tenant = %(tenant)s AND key = %(text)s"
_SMALL_ARGS = f"SELECT id, args FROM runlane.task WHERE id = ANY (%(ids)s::uuid[]) AND {ARGS_ARE_SMALL}"


class Found(NamedTuple):
    tasks: list[Row]
    before: str | None
    """Where to go on from, or None at the end. With fewer tasks than were asked for, the window ran out."""


def find(tenant: str, text: str, equal: Mapping[str, str], *, before: str | None, limit: int) -> Op[Found]:
    source = _EVERY if equal.get("state") in (None, "queued", "running", "succeeded") else _UNUSUAL
    window = WINDOW if source == _EVERY else _SCATTERED_WINDOW
    params: Row = {**equal, "tenant": tenant}
    wanted = " AND ".join(f"{column} = %({column})s" for column in params)
    params |= {"text": text, "before": before or _LAST_ID, "window": window, "limit": limit + 1}
    rows: list[Row] = yield Query(_FOUND.format(source=source, wanted=wanted), params)
    if len(rows) > limit:
        return Found(rows[:limit], rows[limit - 1]["id"])
    if not (edge := (yield Query(_EDGE.format(source=source), params))):
        return Found(rows, None)
    # The task at the edge may be another tenant's, so only the time in its id is given out.
    return Found(rows, min([edge[0]["id"][:18] + _LAST_ID[18:], *(row["id"] for row in rows)]))


def with_key(tenant: str, key: str) -> Op[str | None]:
    rows = yield Query(_KEYED, {"tenant": tenant, "text": key})
    return rows[0]["id"] if rows else None


def small_args(task_ids: list[str]) -> Op[dict[str, object]]:
    return {row["id"]: row["args"] for row in (yield Query(_SMALL_ARGS, {"ids": task_ids}))}
