"""Runs operations on a few pooled connections, blocking or async.

Connections are made on demand and checked against this release's schema. One that died while idle is replaced and its
statement sent again, so a restart or a failover needs nothing from the caller.

psycopg_pool cannot serve: its background workers survive no fork or change of loop, and hide why a connection failed.
"""

import asyncio
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.types.string import TextLoader

from runlane.ledger import version
from runlane.ledger.connections import connecting
from runlane.ledger.connections import errors as faults
from runlane.ledger.connections.address import connection_options, unless_pooled
from runlane.ledger.connections.batching import Batches
from runlane.ledger.connections.callers_connection import execute_on_callers
from runlane.ledger.connections.statements import Connection
from runlane.ledger.copies.recognition import OnCopy, recognise
from runlane.ledger.ops import Batched, Blocking, OnCallersConnection, Op, Pause, Query, T, Together

Locate = Callable[[], str]
"""Gives the database's URL. It is asked for each new connection, and may start the embedded server."""

_MOST_TRIES, _LOCK_TRIES = 10, 3
_FULL_SECONDS = 0.02
# What a statement can meet if `migrate` changes a routine or a row's type under it.
_OVERTAKEN = tuple(map(psycopg.errors.lookup, ("42883", "42804", "42P01", "0A000", "XX000")))
_BEGIN = Query("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '2s'")  # a frozen process must hold no lock
_ADAPTERS = AdaptersMap(psycopg.adapters)
_ADAPTERS.register_loader("uuid", TextLoader)


class _Pool(ABC):
    """The logic of both databases, as coroutines. Those of the blocking one never suspend, so it needs no loop."""

    _kind: type[connecting.Blocking | connecting.Async]

    def __init__(self, locate: Locate, size: int = 8, *, on_copy: OnCopy = "refuse") -> None:
        self.locate = locate
        self._on_copy = on_copy
        self._size = size
        self._options: dict[str, Any] = {}
        self._start_afresh()
        _pools.add(self)

    def close(self) -> None:
        while connection := self._take_idle():
            connection.pgconn.finish()

    @abstractmethod
    async def _outside_the_pool(self, request: OnCallersConnection | Pause | Blocking) -> Any: ...

    def _start_afresh(self) -> None:
        self._idle: list[Connection] = []

    async def _run(self, op: Op[T], on: Connection | None = None) -> T:
        resume: Callable[[Any], Any] = op.send
        answer: Any = None
        while True:
            try:
                request = resume(answer)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                if isinstance(request, (Query, Together)):
                    answer = await (_execute(on, request) if on else self._pooled(request))
                elif isinstance(request, Batched):
                    answer = await self._batched(request)
                else:
                    answer = await self._outside_the_pool(request)
                resume = op.send
            except Exception as error:
                resume, answer = op.throw, error

    async def _batched(self, request: Batched) -> object:
        return await self._pooled(request.query([request.item]))

    async def _pooled(self, request: Query | Together) -> Any:
        for tries in count(1):
            connection = self._take_idle()
            reused = connection is not None
            try:
                connection = connection or await self._connect()
                return await _execute(connection, request)
            except psycopg.Error as error:
                self._raise_unless_worth_repeating(error, connection, reused=reused, tries=tries)
                if connection is None:  # the server is full, but one of this pool's may come free
                    await self._outside_the_pool(Pause(_FULL_SECONDS * tries))
            finally:
                if connection and connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                    self._idle.append(connection)
                elif connection:
                    connection.pgconn.finish()
        raise AssertionError("unreachable")

    async def _connect(self) -> Connection:
        self._options = connection_options(await self._outside_the_pool(Blocking(self.locate)))
        connection = Connection(await connecting.connect(self._kind, self._options | {"context": _ADAPTERS}))
        try:
            await self._run(version.require_current(), connection)
            await self._run(recognise(self._options, connection.raw.info, self._on_copy), connection)
            connection.prepares = bool(await connection.fetch(Query(unless_pooled(connection.raw.info))))
        except BaseException:
            connection.pgconn.finish()
            raise
        return connection

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _raise_unless_worth_repeating(
        self, error: psycopg.Error, used: Connection | None, *, reused: bool, tries: int
    ) -> None:
        fault, most_tries = faults.explained(error, self._options), 1
        if isinstance(fault, faults.Outage):
            if used is not None:
                used.pgconn.finish()
            self.close()  # the idle connections have probably died too
            most_tries = _MOST_TRIES if reused else 1
        elif used is not None and isinstance(error, _OVERTAKEN):
            used.pgconn.finish()  # with its prepared calls
            most_tries = 2
        elif isinstance(error, psycopg.errors.DeadlockDetected) or faults.is_full(error):
            most_tries = _MOST_TRIES
        elif isinstance(error, psycopg.errors.LockNotAvailable):
            most_tries = _LOCK_TRIES
        if tries >= most_tries:
            raise fault from None


def _execute(connection: Connection, request: Query | Together) -> Awaitable[object]:
    return connection.fetch(request) if isinstance(request, Query) else _together(connection, request)


async def _together(connection: Connection, request: Together) -> object:
    await connection.fetch(_BEGIN)
    try:
        rows = [await connection.fetch(query) for query in request.queries]
    except Exception:
        with suppress(psycopg.Error):
            await connection.fetch(Query("ROLLBACK"))
        raise
    await connection.fetch(Query("COMMIT"))
    return rows


def close_idle_connections() -> None:
    """Those of every pool, so that each asks anew where its ledger is."""
    for pool in list(_pools):
        pool.close()


def _after_fork() -> None:
    """The sockets are the parent's, and the threads that were using some are gone."""
    for pool in _pools:
        pool._start_afresh()


_pools: WeakSet[_Pool] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Database(_Pool):
    """Safe to share between threads."""

    _kind = connecting.Blocking

    def run(self, op: Op[T]) -> T:
        return connecting.blocking(self._run(op))

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._capacity = threading.Semaphore(self._size)

    async def _pooled(self, request: Query | Together) -> object:
        with self._capacity:
            return await super()._pooled(request)

    async def _outside_the_pool(self, request: OnCallersConnection | Pause | Blocking) -> Any:
        if isinstance(request, Pause):
            return time.sleep(request.seconds)
        return request.work() if isinstance(request, Blocking) else await execute_on_callers(request, may_wait=False)


class Lasting:
    """A `Locate` for workers that come and go. Their async pools share connections, which stay open until `close`.

    A new connection would compile and plan every routine again, which takes longer than a short worker's work.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self.idle: list[Connection] = []

    def __call__(self) -> str:
        return self.url

    def close(self) -> None:
        while self.idle:
            self.idle.pop().pgconn.finish()


class AsyncDatabase(_Pool):
    """May be used in one event loop after another."""

    _kind = connecting.Async

    def run(self, op: Op[T]) -> Coroutine[Any, Any, T]:
        return self._run(op)

    def close(self) -> None:
        if not isinstance(self.locate, Lasting):
            super().close()

    def _start_afresh(self) -> None:
        super()._start_afresh()
        if isinstance(self.locate, Lasting):
            self._idle = self.locate.idle
        self._loop: asyncio.AbstractEventLoop | None = None
        self._batches = Batches()

    async def _batched(self, request: Batched) -> object:
        return await self._batches.ask(request, self._pooled)

    async def _pooled(self, request: Query | Together) -> Any:
        if (loop := asyncio.get_running_loop()) is not self._loop:  # a semaphore serves one loop only
            self._loop, self._capacity = loop, asyncio.Semaphore(self._size)
        await (capacity := self._capacity).acquire()  # `async with` would add two frames to every enqueue
        try:
            return await super()._pooled(request)
        finally:
            capacity.release()

    async def _outside_the_pool(self, request: OnCallersConnection | Pause | Blocking) -> Any:
        if isinstance(request, Pause):
            return await asyncio.sleep(request.seconds)
        if isinstance(request, Blocking):
            return await asyncio.to_thread(request.work)
        return await execute_on_callers(request, may_wait=True)
