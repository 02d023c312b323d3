"""The connections that applications hold, behind one interface.

Each is known by the name of its class, so no library is imported until one of its connections is given. The methods
are coroutines, which never suspend on a blocking connection.
"""

import asyncio
import inspect
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    nullcontext,
    suppress,
)
from importlib import import_module
from typing import Any, NamedTuple

import psycopg
from psycopg.rows import tuple_row

from runlane.ledger.connections.connecting import blocking, resolved
from runlane.ledger.connections.statements import Connection
from runlane.ledger.ops import Query
from runlane.schemas.blocks import block
from runlane.schemas.errors import InvalidInput
from runlane.schemas.values.classes import per_class

_PLACEHOLDER = re.compile(r"%\((\w+)\)s|%%")
# The tables that it has locked in order to write, with counts of rows that move with each write.
_WRITTEN = Query("""
SELECT CASE WHEN pg_current_xact_id_if_assigned() IS NOT NULL THEN (
    SELECT CAST(json_agg(json_build_array(pg_current_xact_id(), concat_ws(' ', c.oid, l.mode,
        pg_stat_get_xact_tuples_inserted(c.oid) + pg_stat_get_xact_tuples_updated(c.oid)
        + pg_stat_get_xact_tuples_deleted(c.oid)))) AS text)
    FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND l.mode NOT IN ('AccessShareLock', 'RowShareLock')
      AND c.relkind = 'r' AND c.relpersistence <> 't') END AS written
""")
_OF_POSTGRES = "in_hot_standby"
"""A setting that only PostgreSQL itself reports. On one such as Redshift, that query would end the transaction."""
_IN_USE = "The connection is running another thread's or asyncio task's statement. Give each branch its own."
_ACTIVE, _OPEN = psycopg.pq.TransactionStatus.ACTIVE, psycopg.pq.TransactionStatus.INTRANS


class Write(NamedTuple):
    transaction: str | None
    """None if it is not known."""
    mark: object
    """Each further write changes it."""


def is_async(connection: object) -> bool:
    return kind_of(cls := type(connection)) is _Asyncpg or inspect.iscoroutinefunction(getattr(cls, "commit", None))


class Driver:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.is_async = is_async(connection)

    async def value(self, query: Query) -> Any:
        """The first column of the first row."""
        raise NotImplementedError

    def is_postgres(self) -> bool:
        return True

    def is_open(self) -> bool:
        """Whether it is in a transaction that can still commit."""
        raise NotImplementedError

    def is_in_block(self) -> bool:
        """Whether some code further out has asked for a transaction, and so is to end it."""
        return False

    def commits_each(self) -> bool:
        """Whether a statement that it is running now will commit by itself."""
        return getattr(self.connection, "autocommit", None) is True and not self.is_in_block()

    async def uncommitted(self) -> set[Write]:
        """What a rollback would lose now."""
        raise NotImplementedError

    def watched(self) -> AbstractContextManager[None]:
        """Within this, `uncommitted` changes only by new writes."""
        return nullcontext()

    async def flush(self) -> None:
        """Sends what has so far been changed only in memory."""

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Goes on in the one that the driver has begun for a read, if there is one."""
        try:
            yield
            await resolved(self.connection.commit())
        except BaseException:
            with suppress(Exception):  # the connection may be gone
                await resolved(self.connection.rollback())
            raise


def _writes(written: str | None) -> set[Write]:
    return {Write(*it) for it in json.loads(written or "[]")}


class _Libpq(Driver):
    def is_open(self) -> bool:
        return bool(self.connection.info.transaction_status == _OPEN)

    async def uncommitted(self) -> set[Write]:
        if (info := self.connection.info).transaction_status == _ACTIVE:
            raise InvalidInput(_IN_USE)
        return _writes(await self._written() if self.is_open() and info.parameter_status(_OF_POSTGRES) else None)

    async def _written(self) -> Any:
        return await self.value(_WRITTEN)


class _Psycopg(_Libpq):
    async def value(self, query: Query) -> Any:
        kind: Any = psycopg.AsyncCursor if self.is_async else psycopg.Cursor
        cursor = kind(self.connection, row_factory=tuple_row)
        await resolved(cursor.execute(query.sql, query.params, prepare=False))
        return (await resolved(cursor.fetchall()))[0][0]

    def is_in_block(self) -> bool:
        return bool(self.connection._num_transactions)

    async def _written(self) -> Any:
        """If another has just committed, a cursor would begin a transaction, and make the next block a savepoint."""
        if self.connection.lock.locked():
            raise InvalidInput(_IN_USE)
        async with self._entered(self.connection.lock):
            return (await Connection(self.connection).fetch(_WRITTEN))[0]["written"]

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """A block keeps the function from committing, but in a transaction that has begun it is only a savepoint."""
        if not (has_begun := self.is_open()):
            await resolved(self.connection.rollback())  # one that has failed
        async with super().transaction() if has_begun else self._entered(self.connection.transaction()):
            yield

    @asynccontextmanager
    async def _entered(self, manager: Any) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            await resolved(stack.enter_async_context(manager) if self.is_async else stack.enter_context(manager))
            yield


class _Psycopg2(_Libpq):
    async def value(self, query: Query) -> Any:
        plain = import_module("psycopg2.extensions").cursor
        with closing(self.connection.cursor(cursor_factory=plain)) as cursor:
            cursor.execute(query.sql, query.params)
            return cursor.fetchone()[0]

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Only `with` begins a transaction under autocommit, and it cannot be entered twice."""
        async with AsyncExitStack() as stack:
            if self.connection.autocommit:
                stack.enter_context(self.connection)
            else:
                await stack.enter_async_context(super().transaction())
            yield


class _Gate:
    """Stands in for asyncpg's protocol during a statement of runlane's. Others wait for that, where they would fail."""

    def __init__(self, protocol: Any) -> None:
        self._protocol, self.opened = protocol, asyncio.Event()

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._protocol, name)

        async def later(*args: object, **kwargs: object) -> object:
            await self.opened.wait()
            return await member(*args, **kwargs)

        return later if inspect.iscoroutinefunction(member) else member


class _Asyncpg(Driver):
    async def value(self, query: Query) -> Any:
        names = list(dict.fromkeys(filter(None, _PLACEHOLDER.findall(query.sql))))
        sql = _PLACEHOLDER.sub(lambda it: f"${names.index(it[1]) + 1}" if it[1] else "%", query.sql)
        return await self.connection.fetchval(sql, *(query.params[name] for name in names))

    def is_open(self) -> bool:
        with suppress(import_module("asyncpg").InterfaceError):  # it has gone back to its pool
            return not self.connection.is_closed() and bool(self.connection.is_in_transaction())
        return False

    def is_in_block(self) -> bool:
        return self.is_open()

    async def uncommitted(self) -> set[Write]:
        if not (self.is_open() and hasattr(self.connection.get_settings(), _OF_POSTGRES)):
            return set()
        own, told = getattr(self.connection, "_con", self.connection), bytearray()  # a pool lends a proxy

        async def take(piece: bytes) -> None:
            told.extend(piece)

        if isinstance(protocol := own._protocol, _Gate):
            raise InvalidInput(_IN_USE)
        own._protocol = gate = _Gate(protocol)
        try:
            await protocol.copy_out(f"COPY ({_WRITTEN.sql}) TO STDOUT", take, None)
        finally:
            own._protocol = protocol
            gate.opened.set()
        return _writes(told.decode().removesuffix("\\N\n"))

    def transaction(self) -> AbstractAsyncContextManager[None]:  # type: ignore[override]
        return self.connection.transaction()  # type: ignore[no-any-return]


class _Sqlite(Driver):
    """It cannot hold the ledger, but a step's write can be lost in it."""

    def is_postgres(self) -> bool:
        return False

    def is_open(self) -> bool:
        with suppress(self.connection.ProgrammingError):  # it is closed
            return bool(self.connection.in_transaction)
        return False

    async def uncommitted(self) -> set[Write]:
        return {Write(None, self.connection.total_changes)} if self.is_open() and self._is_writing() else set()

    def _is_writing(self) -> bool:
        """`sqlite3` tells a transaction that writes from one that reads only in that it puts off a backup."""

        def stop(status: int, *_: int) -> None:
            raise StopIteration(status)

        sqlite3 = import_module("sqlite3")
        try:
            with closing(sqlite3.connect(":memory:")) as nowhere:
                self.connection.backup(nowhere, pages=1, progress=stop)
        except StopIteration as first_step:
            return first_step.value in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
        return False


class _SQLAlchemy(Driver):
    """A connection, blocking or async."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._sync = getattr(connection, "sync_session", None) or getattr(connection, "sync_connection", connection)

    async def value(self, query: Query) -> Any:
        from sqlalchemy import text

        sql = _PLACEHOLDER.sub(lambda it: f":{it[1]}" if it[1] else "%", query.sql)
        return await resolved(self.connection.scalar(text(sql), query.params))

    def is_postgres(self) -> bool:
        return bool(self._sync.dialect.name == "postgresql")

    def is_open(self) -> bool:
        return all(it.is_open() for it in self._underneath())

    def is_in_block(self) -> bool:
        return self._sync._trans_context_manager is not None or self._sync.in_nested_transaction()

    async def uncommitted(self) -> set[Write]:
        return {write for it in self._underneath() for write in await it.uncommitted()}

    def _in_use(self) -> set[Any]:
        return {self._sync} if self._sync and self._sync.in_transaction() else set()

    def _underneath(self) -> list[Driver]:
        own = [it.connection.driver_connection for it in self._in_use() if not (it.closed or it.invalidated)]
        return [kind(it) for it in own if (kind := kind_of(type(it)))]


class _Session(_SQLAlchemy):
    _flushed: tuple[set[Write], set[Write]] = set(), set()
    """What had been sent before and after a flush that is to be left out."""

    def is_postgres(self) -> bool:
        return bool(self._sync.get_bind().dialect.name == "postgresql")

    def is_in_block(self) -> bool:
        """A session that has joined a connection's transaction does not commit that."""
        return super().is_in_block() or bool(getattr(self._sync.bind, "in_transaction", bool)())

    async def uncommitted(self) -> set[Write]:
        return await self._sent() | self._unsent()

    @block
    def watched(self) -> Iterator[None]:
        """A mere read flushes the changes that were made before, so a flush of only those is left out."""
        session, earlier = self._sync, self._unsent()
        flush, ask = session.flush, import_module("sqlalchemy.util").await_only if self.is_async else blocking

        def flushing(*args: object, **kwargs: object) -> None:
            before = ask(self._sent()) if (unsent := self._unsent()) and unsent <= earlier else None
            flush(*args, **kwargs)
            if before is not None:
                self._flushed = before, ask(_SQLAlchemy.uncommitted(self))

        if earlier:  # a listener would come after the application's, which may change more
            session.flush = flushing
        try:
            yield
        finally:
            earlier.clear()
            if session.flush is flushing:
                session.flush = flush

    async def _sent(self) -> set[Write]:
        sent, (before, after) = await super().uncommitted(), self._flushed
        return before if sent == after else sent

    def _unsent(self) -> set[Write]:
        session = self._sync
        whole = [it._sa_instance_state for it in (*session.new, *session.deleted)]
        rows = [*whole, *(it._sa_instance_state for it in session.dirty)]
        fields = [(id(row), name, id(row.dict.get(name))) for row in rows for name in row.committed_state]
        return {Write(None, it) for it in (*map(id, whole), *fields)}

    async def flush(self) -> None:
        await resolved(self.connection.flush())

    def _in_use(self) -> set[Any]:
        """The public `connection()` would take one from the pool."""
        transaction = self._sync.get_transaction()
        return {held[0] for held in transaction._connections.values()} if transaction else set()


class _ScopedSession(_Session):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection())


class _Django(Driver):
    """It stands for this thread's connection of that alias."""

    def __init__(self, connection: Any) -> None:
        super().__init__(import_module("django.db").connections[connection.alias])

    async def value(self, query: Query) -> Any:
        with self.connection.cursor() as cursor:
            cursor.execute(query.sql, query.params)
            return cursor.fetchone()[0]

    def is_postgres(self) -> bool:
        return bool(self.connection.vendor == "postgresql")

    def is_open(self) -> bool:
        return bool(self.connection.in_atomic_block)

    def is_in_block(self) -> bool:
        return self.is_open() or not self.connection.get_autocommit()

    async def uncommitted(self) -> set[Write]:
        kind = kind_of(type(own := self.connection.connection))
        return await kind(own).uncommitted() if kind else set()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        with import_module("django.db.transaction").atomic(using=self.connection.alias):
            yield


_KINDS: dict[str, type[Driver]] = {
    "psycopg.BaseConnection": _Psycopg,
    "psycopg2.connection": _Psycopg2,
    "asyncpg.Connection": _Asyncpg,
    "asyncpg.PoolConnectionProxy": _Asyncpg,
    "sqlite3.Connection": _Sqlite,
    "sqlalchemy.Connection": _SQLAlchemy,
    "sqlalchemy.AsyncConnection": _SQLAlchemy,
    "sqlalchemy.Session": _Session,
    "sqlalchemy.AsyncSession": _Session,
    "sqlalchemy.scoped_session": _ScopedSession,
    "sqlalchemy.async_scoped_session": _ScopedSession,
    "django.BaseDatabaseWrapper": _Django,
    "django.ConnectionProxy": _Django,
}


@per_class
def kind_of(cls: type) -> type[Driver] | None:
    names = (f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__)
    return next(filter(None, map(_KINDS.get, names)), None)


def checked_kind(connection: object) -> type[Driver]:
    if (kind := kind_of(type(connection))) is None:
        raise InvalidInput(
            "connection must be a connection of psycopg, psycopg2, asyncpg, SQLAlchemy or Django, or a SQLAlchemy "
            f"session, not {type(connection).__name__}."
        )
    return kind


def driver_for(connection: object) -> Driver:
    """For a connection that is to reach the ledger."""
    if not (driver := checked_kind(connection)(connection)).is_postgres():
        raise InvalidInput("connection leads to another database than the ledger's, which is in PostgreSQL.")
    return driver
