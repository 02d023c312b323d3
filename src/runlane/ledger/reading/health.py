"""What `runlane doctor` asks of the database."""

import uuid
from typing import NamedTuple

import psycopg
from psycopg.rows import class_row

from runlane.ledger.channels import channels
from runlane.ledger.connections import errors as faults
from runlane.ledger.connections.address import connection_options
from runlane.ledger.connections.connecting import connect_now
from runlane.ledger.ops import Op, Query

# Autovacuum's own snapshots hold nothing back. Other roles' transactions show only with pg_read_all_stats.
_OLDEST = """
SELECT extract(epoch FROM clock_timestamp() - began)::float8 AS seconds, whose FROM (
    SELECT xact_start, format('pid %%s, role %%s', pid, usename) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
    UNION ALL
    SELECT prepared, format('prepared as %%L', gid) FROM pg_prepared_xacts WHERE database = current_database()
) open (began, whose) WHERE began IS NOT NULL ORDER BY began LIMIT 1
"""

_SERVER = f"""
SELECT current_setting('server_version') AS version,
    current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off' AS durable,
    pg_backend_pid() = %(pid)s AS direct, oldest.seconds AS oldest_seconds, oldest.whose AS oldest_whose
FROM (SELECT) one LEFT JOIN ({_OLDEST}) oldest ON true
"""

_ACTIVITY = """
WITH live AS (SELECT * FROM runlane.worker WHERE alive_until > clock_timestamp())
SELECT (SELECT count(*) FROM live) AS workers,
    (SELECT count(*) FROM live WHERE id IN (SELECT worker FROM runlane.receiver)) AS workers_on_broker,
    (SELECT count(*) FROM runlane.relay WHERE alive_until > clock_timestamp()) AS relays,
    (SELECT count(*) FROM runlane.set_aside
     WHERE reason <> %(probe)s AND received_at > clock_timestamp() - interval '1 day') AS set_aside,
    ARRAY(SELECT unnest(queues) FROM live UNION SELECT unnest(runlane.queues_with_rows())) AS queues,
    ARRAY(SELECT DISTINCT unnest(queues) FROM runlane.receiver WHERE ready_until > clock_timestamp()) AS ready_queues,
    runlane.unserved(runlane.queues_with_rows(), '{}') AS unserved
"""

# Each part reads only the newest tasks.
_FAILURES = """
WITH failed AS (
    SELECT t.name, t.ended_at > now() - interval '1 hour' AS is_recent
    FROM unnest('{failed,dead_letter,expired}'::text[]) s, LATERAL (
        SELECT name, ended_at FROM runlane.task_row WHERE state = s AND state NOT IN ('queued', 'running', 'succeeded')
        ORDER BY id DESC LIMIT 10000) t
    WHERE t.ended_at > now() - interval '25 hours')
SELECT count(*) FILTER (WHERE is_recent) AS recent, count(*) FILTER (WHERE NOT is_recent) / 24.0::float8 AS usual,
    mode() WITHIN GROUP (ORDER BY name) FILTER (WHERE is_recent) AS commonest,
    (SELECT coalesce(avg((state IN ('failed', 'dead_letter', 'expired'))::integer), 0)::float8
     FROM (SELECT state, ended_at FROM runlane.task_row ORDER BY id DESC LIMIT 10000) t
     WHERE ended_at > now() - interval '1 hour') AS share
FROM failed
"""


class Failures(NamedTuple):
    recent: int
    """In the last hour, as are `commonest` and `share`."""
    usual: float
    """In an hour of the day before that."""
    commonest: str | None
    share: float


class Server(NamedTuple):
    version: str
    durable: bool
    direct: bool
    """False behind a pooler, which makes up the process id that it reports."""
    oldest_seconds: float | None
    oldest_whose: str | None


class Activity(NamedTuple):
    workers: int
    workers_on_broker: int
    relays: int
    set_aside: int
    queues: list[str]
    ready_queues: list[str]
    unserved: list[list[str]]
    """The queue and name of what waits for a handler that no live worker has."""


def server(url: str) -> Server:
    """Needs no schema, so that a database without one can be told from one that is down."""
    options = connection_options(url)
    try:
        with connect_now(options) as connection, connection.cursor(row_factory=class_row(Server)) as cursor:
            return cursor.execute(_SERVER, {"pid": connection.info.backend_pid}).fetchall()[0]
    except psycopg.Error as error:
        raise faults.explained(error, options) from None


def oldest_transaction() -> Op[float]:
    """Its age in seconds, or 0 if there is none."""
    rows = yield Query(_OLDEST)
    return max(float(rows[0]["seconds"]), 0.0) if rows else 0.0


def write_and_read() -> Op[bool]:
    """Commits a row, and says whether it could be taken back."""
    mark = uuid.uuid4().hex
    yield from channels.set_aside(
        [{"message_id": mark, "channel": mark, "reason": channels.PROBE_REASON, "excerpt": ""}]
    )
    return (yield from channels.take_probe(mark))


def activity() -> Op[Activity]:
    return Activity(**(yield Query(_ACTIVITY, {"probe": channels.PROBE_REASON}))[0])


def failures() -> Op[Failures]:
    return Failures(**(yield Query(_FAILURES))[0])
