"""Throwaway ledgers, for tests: each is a copy of one migrated template, and its time can be moved."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from urllib.parse import urlsplit

import psycopg

from runlane.ledger.connections.address import connection_options
from runlane.ledger.migrate import migrate
from runlane.ledger.ops import Op, Query, call

_NEXT_TIMER = """
WITH RECURSIVE asking AS (
    SELECT t.id, t.parent_id, t.due_at FROM runlane.task_row t
    WHERE t.state IN ('waiting_approval', 'needs_review') OR t.state = 'waiting' AND EXISTS (
        SELECT FROM runlane.step s
        WHERE runlane.task_of(s) = t.id AND s.status = 'waiting' AND runlane.can_time_out(s.kind)
          AND s.kind NOT IN ('join', 'limit'))
), held AS (
    SELECT id, parent_id, due_at FROM asking
    UNION SELECT t.id, t.parent_id, least(t.due_at, held.due_at)
    FROM held JOIN runlane.task_row t ON t.id = held.parent_id
    WHERE EXISTS (
        SELECT FROM runlane.step s WHERE runlane.task_of(s) = t.id AND s.status = 'waiting' AND s.kind = 'join')
)
SELECT extract(epoch FROM min(due_at) - clock_timestamp())::float8 AS seconds FROM (
    SELECT due_at FROM runlane.task_row WHERE id NOT IN (SELECT id FROM held)
    UNION ALL SELECT coalesce(runlane.turn_of(head.p, rule, room.places, room.units), now())
    FROM runlane.limit_line x, runlane.line_of(x.id) l, runlane.in_force(l.name, l.tenant) rule,
        runlane.room_in(l, rule, NULL) room, LATERAL (SELECT p FROM runlane.permits_in(l, '{waiting}') p LIMIT 1) head
) timers
WHERE %(id)s NOT IN (SELECT id FROM asking)
  AND due_at < (SELECT coalesce(min(due_at), 'infinity') FROM held WHERE id = %(id)s)
"""

# In one statement, so that foreign keys ask for no order.
_EMPTY = """
DO $$ BEGIN EXECUTE (
    SELECT 'WITH ' || string_agg(format('%1$I AS (DELETE FROM runlane.%1$I)', tablename), ', ') || ' SELECT'
    FROM pg_tables WHERE schemaname = 'runlane' AND tablename NOT IN ('alembic_version', 'original'));
END $$
"""


@contextmanager
def database(server_url: str, *, migrated: bool = True) -> Iterator[str]:
    """Gives the URL of a new database on that server, and drops it afterwards."""
    name = _create(server_url, _template(server_url) if migrated else "template0")
    try:
        yield _url_of(server_url, name)
    finally:
        _administer(server_url, f"DROP DATABASE {name} WITH (FORCE)")


def empty() -> Op[None]:
    yield Query(_EMPTY)


def skip_ahead(seconds: float) -> Op[None]:
    yield from call("skip_ahead", seconds=seconds)


def seconds_to_next_timer(task_id: str) -> Op[float | None]:
    """None if that task can only wait for the outside world, or if skipping would make such a wait of its time out."""
    seconds: float | None = (yield Query(_NEXT_TIMER, {"id": task_id}))[0]["seconds"]
    return seconds


@cache
def _template(server_url: str) -> str:
    name = _create(server_url, "template0")
    migrate(_url_of(server_url, name))
    return name


def _create(server_url: str, template: str) -> str:
    name = f"scratch_{uuid.uuid4().hex}"
    _administer(server_url, f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")  # a third faster
    return name


def _administer(server_url: str, statement: str) -> None:
    with psycopg.connect(**connection_options(server_url)) as connection:
        connection.execute(statement)


def _url_of(server_url: str, name: str) -> str:
    parts = urlsplit(server_url)
    return f"{parts.scheme}://{parts.netloc}/{name}?{parts.query}".rstrip("?")
