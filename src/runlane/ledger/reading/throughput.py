"""How many tasks ended in each interval, and how long those that started had waited.

No index orders tasks by their end, and no counter is kept, since workers would pay for either. The newest tasks are
read one by one. Older ones are cut by id into pieces of about equal size, and each piece is estimated from its first
few tasks. Tickets are drawn in sequence, so the difference of two says about how many tasks lie between them.
"""

import math
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple
from uuid import UUID

from runlane.ledger.ops import Op, Query, Row

EXACT = 5000
_TIMED = 1000  # the most tasks whose wait is looked up
_FIRST_PIECES, _PIECES, _SAMPLE = 48, 400, 4

_BOUNDS = """
SELECT runlane.first_id_at(%(since)s) AS oldest,
    (SELECT id FROM runlane.task_row ORDER BY id DESC OFFSET %(exact)s LIMIT 1) AS edge
"""
_PIECES_GIVEN = "unnest(%(lows)s::uuid[], %(highs)s::uuid[]) AS piece (low, high)"
_PIECE = "t.id >= piece.low AND t.id < piece.high"
# A task that was scheduled or retried has drawn a later ticket, so each end takes the least of several.
_MEASURED = f"""
SELECT head.first, tail.last,
    CASE WHEN head.size < %(sample)s THEN head.size ELSE greatest(tail.ticket - head.ticket, 0) + head.size END AS size
FROM {_PIECES_GIVEN}, LATERAL (
    SELECT count(*) AS size, min(ticket) AS ticket, min(id::text) AS first
    FROM (SELECT id, ticket FROM runlane.task_row t WHERE {_PIECE} ORDER BY id LIMIT %(sample)s) x
) head, LATERAL (
    SELECT min(ticket) AS ticket, max(id::text) AS last
    FROM (SELECT id, ticket FROM runlane.task_row t WHERE {_PIECE} ORDER BY id DESC LIMIT %(sample)s) x
) tail WHERE head.size > 0
"""
_READ = "id, ticket, tenant, state, attempt, joined_at, ended_at"
_INTERVALS = f"""
WITH newest AS MATERIALIZED (
    SELECT {_READ} FROM runlane.task_row WHERE id > %(edge)s ORDER BY id DESC LIMIT 2 * %(exact)s
), sampled AS MATERIALIZED (
    SELECT piece.low, x.* FROM {_PIECES_GIVEN},
        LATERAL (SELECT {_READ} FROM runlane.task_row t WHERE {_PIECE} ORDER BY id LIMIT %(sample)s) x
), weighed AS (
    SELECT low, CASE WHEN count(*) = %(sample)s THEN
        (least(min(min(ticket)) OVER later, (SELECT min(ticket) FROM newest)) - min(ticket))::float8 / %(sample)s
    END AS weight
    FROM sampled GROUP BY low WINDOW later AS (ORDER BY low DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
), seen AS MATERIALIZED (
    SELECT {_READ}, 1::float8 AS weight FROM newest WHERE tenant = %(tenant)s
    UNION ALL
    SELECT {_READ}, greatest(weight, 1) FROM sampled JOIN weighed USING (low) WHERE tenant = %(tenant)s
), ended AS (
    SELECT date_bin(%(step)s, ended_at, %(start)s) AS at, bool_or(weight > 1) AS estimated,
        sum(weight) FILTER (WHERE state = 'succeeded') AS succeeded,
        sum(weight) FILTER (WHERE state IN ('failed', 'dead_letter', 'expired')) AS failed
    FROM seen WHERE ended_at >= %(start)s GROUP BY 1
), begun AS (
    SELECT id, joined_at, row_number() OVER () %% (count(*) OVER () / {_TIMED} + 1) AS skipped
    FROM seen WHERE attempt > 0 AND (ended_at >= %(start)s) IS NOT FALSE
), started AS (
    SELECT date_bin(%(step)s, run.started_at, %(start)s) AS at,
        percentile_disc('{{0.5,0.95}}'::float8[])
            WITHIN GROUP (ORDER BY date_part('epoch', run.started_at - joined_at)) AS waited
    FROM begun, LATERAL (SELECT started_at FROM runlane.task_run WHERE task_id = begun.id AND attempt = 1 OFFSET 0) run
    WHERE skipped = 0 AND run.started_at >= greatest(joined_at, %(start)s) GROUP BY 1
)
SELECT * FROM ended FULL JOIN started USING (at)
"""


class Interval(NamedTuple):
    start: datetime
    succeeded: int
    failed: int
    median_wait: float | None
    p95_wait: float | None
    estimated: bool


def intervals(tenant: str, start: datetime, step: timedelta, count: int) -> Op[list[Interval]]:
    """A task that is neither among the newest nor created since one whole range before `start` is left out."""
    bounds = (yield Query(_BOUNDS, {"since": start - step * count, "exact": EXACT}))[0]
    edge = bounds["edge"] or str(UUID(int=0))
    pieces = (yield from _pieces(bounds["oldest"], edge)) if edge >= bounds["oldest"] else []
    params = {"tenant": tenant, "start": start, "step": step, "edge": edge, "exact": EXACT, **_given(pieces)}
    found = {(row["at"] - start) // step: row for row in (yield Query(_INTERVALS, params))}
    return [_interval(start + step * index, found.get(index, {})) for index in range(count)]


def _pieces(first: str, last: str) -> Op[list[tuple[str, str]]]:
    """The second cut gives a burst of tasks as many pieces as its share deserves."""
    coarse = yield Query(_MEASURED, _given(_cut(first, last, _FIRST_PIECES)))
    total = sum(piece["size"] for piece in coarse)
    finer = [_cut(piece["first"], piece["last"], math.ceil(_PIECES * piece["size"] / total)) for piece in coarse]
    return [ends for cut in finer for ends in cut]


def _cut(first: str, last: str, count: int) -> list[tuple[str, str]]:
    low, high = UUID(first).int, UUID(last).int + 1
    return list(pairwise(str(UUID(int=low + (high - low) * index // count)) for index in range(count + 1)))


def _given(pieces: list[tuple[str, str]]) -> Row:
    return {"lows": [low for low, _ in pieces], "highs": [high for _, high in pieces], "sample": _SAMPLE}


def _interval(start: datetime, row: Row) -> Interval:
    median, p95 = row.get("waited") or (None, None)
    succeeded, failed = (round(row.get(column) or 0) for column in ("succeeded", "failed"))
    return Interval(start, succeeded, failed, median, p95, bool(row.get("estimated")))
