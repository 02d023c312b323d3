"""Runs operations on a few pooled connections, blocking or async.

Connections are made on demand and checked against this release's schema. One that died while idle is replaced and its
statement sent again, so a database restart needs nothing from the caller.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from itertools import count
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.rows import dict_row
from psycopg.types.string import TextLoader

from runlane.ledger import version
from runlane.ledger.connections import callers_connection
from runlane.ledger.connections import errors as faults
from runlane.ledger.connections.address import connection_options, unreachable
from runlane.ledger.ops import Blocking, Borrowed, Op, Pause, Query, Row, T, Together

Locate = Callable[[], str]
"""Gives the database's URL. It is asked for each new connection, and may start the embedded server."""

_DEADLOCK_TRIES = 10
_FROZEN_GUARD = "SET LOCAL idle_in_transaction_session_timeout = '2s'"  # a frozen process must hold no lock
_ADAPTERS = AdaptersMap(psycopg.adapters)
_ADAPTERS.register_loader("uuid", TextLoader)

C = TypeVar("C", psycopg.Connection[Row], psycopg.AsyncConnection[Row])


class _Pool(Generic[C]):
    def __init__(self, locate: Locate, size: int = 8) -> None:
        self.locate = locate
        self._size = size
        self._options: dict[str, Any] = {}
        self._start_afresh()
        _pools.add(self)

    def _start_afresh(self) -> None:
        self._idle: list[C] = []

    def _arguments(self, url: str) -> dict[str, Any]:
        self._options = connection_options(url)
        return {**self._options, "row_factory": dict_row, "context": _ADAPTERS}

    def _take_idle(self) -> C | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _give_back(self, connection: C | None) -> None:
        if connection is None:
            return
        if connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.pgconn.finish()

    def _drop_idle(self) -> None:
        while connection := self._take_idle():
            connection.pgconn.finish()

    def _raise_unless_worth_repeating(self, error: psycopg.Error, used: C | None, *, reused: bool, tries: int) -> None:
        if isinstance(error, psycopg.errors.DeadlockDetected) and tries < _DEADLOCK_TRIES:
            return
        if refused := faults.refusal(error):
            raise refused from None
        if not faults.is_outage(error):
            raise error
        stale = reused and used is not None and used.closed
        if used is not None:
            used.pgconn.finish()
        self._drop_idle()
        if not stale or tries >= _DEADLOCK_TRIES:
            raise unreachable(self._options, error) from None


def _after_fork() -> None:
    """The sockets are the parent's, and the threads that held slots are gone."""
    for pool in _pools:
        pool._start_afresh()


_pools: WeakSet[_Pool[Any]] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Database(_Pool[psycopg.Connection[Row]]):
    """Safe to share between threads."""

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._slots = threading.Semaphore(self._size)

    def run(self, op: Op[T], _on: psycopg.Connection[Row] | None = None) -> T:
        resume: Callable[[Any], object] = op.send
        answer: Any = None
        while True:
            try:
                request = resume(answer)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                resume, answer = op.send, self._answer(request, _on)
            except Exception as error:
                resume, answer = op.throw, error

    def close(self) -> None:
        self._drop_idle()

    def _answer(self, request: Any, on: psycopg.Connection[Row] | None) -> object:
        match request:
            case Query() | Together():
                return _execute(on, request) if on else self._pooled(request)
            case Borrowed():
                return callers_connection.execute(request)
            case Pause():
                time.sleep(request.seconds)
                return None
            case Blocking():
                return request.work()
        raise TypeError(request)

    def _pooled(self, request: Query | Together) -> object:
        with self._slots:
            for tries in count(1):
                connection = self._take_idle()
                reused = connection is not None
                try:
                    connection = connection or self._connect()
                    return _execute(connection, request)
                except psycopg.Error as error:
                    self._raise_unless_worth_repeating(error, connection, reused=reused, tries=tries)
                finally:
                    self._give_back(connection)
        raise AssertionError("unreachable")

    def _connect(self) -> psycopg.Connection[Row]:
        connection = psycopg.Connection[Row].connect(**self._arguments(self.locate()))
        try:
            self.run(version.require_current(), connection)
        except BaseException:
            connection.close()
            raise
        return connection


class AsyncDatabase(_Pool[psycopg.AsyncConnection[Row]]):
    """May be used in one event loop after another."""

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run(self, op: Op[T], _on: psycopg.AsyncConnection[Row] | None = None) -> T:
        resume: Callable[[Any], object] = op.send
        answer: Any = None
        while True:
            try:
                request = resume(answer)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                resume, answer = op.send, await self._answer(request, _on)
            except Exception as error:
                resume, answer = op.throw, error

    def close(self) -> None:
        self._drop_idle()

    async def _answer(self, request: Any, on: psycopg.AsyncConnection[Row] | None) -> object:
        match request:
            case Query() | Together():
                return await (_execute_async(on, request) if on else self._pooled(request))
            case Borrowed():
                return await callers_connection.execute_async(request)
            case Pause():
                await asyncio.sleep(request.seconds)
                return None
            case Blocking():
                return await asyncio.to_thread(request.work)
        raise TypeError(request)

    async def _pooled(self, request: Query | Together) -> object:
        if (loop := asyncio.get_running_loop()) is not self._loop:  # a semaphore serves one loop only
            self._loop, self._slots = loop, asyncio.Semaphore(self._size)
        async with self._slots:
            for tries in count(1):
                connection = self._take_idle()
                reused = connection is not None
                try:
                    connection = connection or await self._connect()
                    return await _execute_async(connection, request)
                except psycopg.Error as error:
                    self._raise_unless_worth_repeating(error, connection, reused=reused, tries=tries)
                finally:
                    self._give_back(connection)
        raise AssertionError("unreachable")

    async def _connect(self) -> psycopg.AsyncConnection[Row]:
        url = await asyncio.to_thread(self.locate)
        connection = await psycopg.AsyncConnection[Row].connect(**self._arguments(url))
        try:
            await self.run(version.require_current(), connection)
        except BaseException:
            await connection.close()
            raise
        return connection


def _execute(connection: psycopg.Connection[Row], request: Query | Together) -> list[Any]:
    if isinstance(request, Query):
        cursor = connection.execute(request.sql, request.params)
        return cursor.fetchall() if cursor.rownumber is not None else []
    with connection.transaction():
        connection.execute(_FROZEN_GUARD)
        return [_execute(connection, query) for query in request.queries]


async def _execute_async(connection: psycopg.AsyncConnection[Row], request: Query | Together) -> list[Any]:
    if isinstance(request, Query):
        cursor = await connection.execute(request.sql, request.params)
        return await cursor.fetchall() if cursor.rownumber is not None else []
    async with connection.transaction():
        await connection.execute(_FROZEN_GUARD)
        return [await _execute_async(connection, query) for query in request.queries]
