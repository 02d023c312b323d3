"""Brings a database to this release's schema, in one transaction, however many processes try at once.

The ledger may be in use. Its callers then wait, never for longer than their leases last, and go on with the new schema.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from psycopg import errors
from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from runlane.ledger import install, version
from runlane.ledger.connections import errors as faults
from runlane.ledger.connections.address import connection_options
from runlane.ledger.connections.connecting import connect_now
from runlane.schemas.errors import Unavailable

log = logging.getLogger("runlane")

PATIENCE_SECONDS = 60.0

_MIGRATION_LOCK = 0x72756E6C616E65  # "runlane"
_OLDEST_SERVER = 150000
_PAUSE_SECONDS = 1.0
_SHARE_OF_LEASE = 0.8  # the rest is for the rollback and the renewal

# Frozen or cut off, this process must not hold the ledger for long. A role's own limits are meant for other work.
_TIMEOUTS = """SET LOCAL idle_in_transaction_session_timeout = '15s'; SET LOCAL statement_timeout = 0;
    SET LOCAL lock_timeout = 0"""
# Views come first, as they do for a reader.
_RELATIONS = """
SELECT string_agg(oid::regclass::text, ', ' ORDER BY relname <> 'migration_lock', relkind DESC, oid) FROM pg_class
WHERE relnamespace = 'runlane'::regnamespace AND pg_has_role(relowner, 'USAGE')
AND (relkind IN ('r', 'p') OR %s AND relname IN ('migration_lock', 'task', 'task_run'))
"""
_HOLDERS = """
SELECT l.pid, l.virtualtransaction FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
JOIN pg_database d ON d.oid = l.database AND d.datname = current_database()
WHERE l.granted AND l.mode <> 'SIReadLock' AND l.pid IS DISTINCT FROM pg_backend_pid()
AND c.relnamespace = 'runlane'::regnamespace
"""
_OLDEST_HOLDERS = f"""
SELECT string_agg(format('process %s (%s)', pid, concat_ws(', ', usename, nullif(application_name, ''), state)), ', ')
FROM (SELECT * FROM pg_stat_activity WHERE pid IN (SELECT pid FROM ({_HOLDERS}) h) ORDER BY xact_start LIMIT 3) oldest
"""
_DEADLOCK_SECONDS = "SELECT extract(epoch FROM current_setting('deadlock_timeout')::interval)::float8"
_SHORTEST_LEASE = """SELECT extract(epoch FROM min(lease_until) - clock_timestamp())::float8 FROM runlane.leased()
    WHERE lease_until > clock_timestamp()"""


class _Busy(Unavailable):
    """Nothing was changed, and another try may succeed."""


def migrate(url: str) -> bool:
    """Says whether anything changed."""
    options = connection_options(url)
    engine = create_engine(
        "postgresql+psycopg://",
        creator=lambda: connect_now(options),
        poolclass=NullPool,
        isolation_level="READ COMMITTED",
    )
    give_up, reported = time.monotonic() + PATIENCE_SECONDS, ""
    while True:
        try:
            with engine.begin() as connection:
                return _upgrade(connection)
        except _Busy as busy:
            if time.monotonic() > give_up:
                raise Unavailable(f"{busy} Nothing was changed.") from None
            if reported != (reported := str(busy)):
                log.warning("Trying again. %s", busy)
            time.sleep(_PAUSE_SECONDS)
        except (DBAPIError, psycopg.Error) as raised:
            error: Any = raised.orig if isinstance(raised, DBAPIError) else raised
            if isinstance(error, errors.DependentObjectsStillExist | errors.FeatureNotSupported) and (
                objects := error.diag.message_detail
            ):
                raise install.in_the_way(error.diag.message_primary or "", objects.splitlines()) from None
            raise faults.explained(error, options) from None


def _upgrade(connection: Connection) -> bool:
    raw: psycopg.Connection[Any] = connection.connection.driver_connection  # type: ignore[assignment]
    if raw.info.server_version < _OLDEST_SERVER or _value(raw, "SHOW server_encoding") != "UTF8":
        raise Unavailable("runlane needs PostgreSQL 15 or later, and a database whose encoding is UTF8.")
    raw.execute(_TIMEOUTS)
    raw.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    # Asked of the catalogue itself: this session's name cache may date from before the lock was won.
    if not _value(raw, "SELECT count(*) FROM pg_namespace WHERE nspname = 'runlane'"):
        raw.execute("CREATE SCHEMA runlane")
    is_stamped = _value(raw, "SELECT to_regprocedure('runlane.stamp()') IS NOT NULL")
    if is_stamped and version.is_current(_value(raw, "SELECT runlane.stamp()")):
        return False
    context = MigrationContext.configure(connection, opts={"version_table_schema": "runlane"})
    version.refuse_unknown(context.get_current_revision())

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    _lock_everything(raw)
    with _within_the_leases(raw), install.new_routines(raw):
        command.upgrade(config, "head")
    return True


def _lock_everything(raw: psycopg.Connection[Any]) -> None:
    """All at once, so that no wait comes later. Callers queue behind a wait, so it is short: it ends before a lease
    does, and before PostgreSQL would look for a deadlock and perhaps blame one of them."""
    if (tables := _value(raw, _RELATIONS, False)) is None:
        return
    raw.execute("SAVEPOINT unlocked")
    try:
        # This holds up no caller, and waits long enough for autovacuum to give way.
        raw.execute(f"SET LOCAL lock_timeout = '5s'; LOCK {tables} IN SHARE UPDATE EXCLUSIVE MODE")
        _outwait_open_transactions(raw)
        everything = _value(raw, _RELATIONS, True)
        seconds = 0.8 * min(1, _value(raw, _DEADLOCK_SECONDS), _shortest_lease(raw) or 1)
        raw.execute(f"SET LOCAL statement_timeout = {math.ceil(seconds * 1000)}")
        raw.execute(f"LOCK {everything}")
        raw.execute("SET LOCAL statement_timeout = 0")
    except (errors.LockNotAvailable, errors.QueryCanceled, errors.DeadlockDetected, TimeoutError):
        raw.execute("ROLLBACK TO unlocked")
        holders = _value(raw, _OLDEST_HOLDERS) or "one that has just ended"
        raise _Busy(f"The migration needs open transactions to end. The oldest: {holders}.") from None


def _outwait_open_transactions(raw: psycopg.Connection[Any]) -> None:
    """By watching, since to ask for a lock that a dump holds would only stall every caller, try after try."""
    still_open, give_up = set(raw.execute(_HOLDERS)), time.monotonic() + _PAUSE_SECONDS
    while still_open := still_open & set(raw.execute(_HOLDERS)):
        if time.monotonic() > give_up:
            raise TimeoutError
        time.sleep(0.02)


def _shortest_lease(raw: psycopg.Connection[Any]) -> float | None:
    may_be_in_use = _value(raw, "SELECT to_regprocedure('runlane.leased()') IS NOT NULL")
    return _value(raw, _SHORTEST_LEASE) if may_be_in_use else None


@contextmanager
def _within_the_leases(raw: psycopg.Connection[Any]) -> Iterator[None]:
    """No lease can be renewed meanwhile, so the migration is cancelled before the first would run out."""
    if (left := _shortest_lease(raw)) is None:
        yield
        return
    done, late = threading.Event(), threading.Event()

    def cancel_when_late() -> None:
        pause = left * _SHARE_OF_LEASE
        while not done.wait(pause):  # again and again, since a cancel between two statements does nothing
            late.set()
            pause = 0.02
            with suppress(psycopg.Error):
                raw.cancel_safe()

    watcher = threading.Thread(target=cancel_when_late, name="runlane-migrate", daemon=True)
    watcher.start()
    try:
        yield
    except (DBAPIError, psycopg.Error):
        if not late.is_set():
            raise
        raise _Busy(
            "The migration takes longer than the running tasks' leases last. "
            "Stop the workers first, or restart them with a larger RUNLANE_LEASE_SECONDS."
        ) from None
    finally:
        done.set()
        watcher.join()


def _value(raw: psycopg.Connection[Any], sql: str, *values: object) -> Any:
    return raw.execute(sql, values or None).fetchall()[0][0]
