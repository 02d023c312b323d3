"""Refuses a step that leaves a write uncommitted. It would be stored as done, and a rollback would then lose it.

Nothing tells whose a connection's writes are. So the steps that share one, of one task or of several, are judged
together, once all have returned or their transaction has ended.
"""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from runlane.ledger.connections.connecting import blocking
from runlane.ledger.connections.drivers import Driver, Write, checked_kind
from runlane.schemas.blocks import block
from runlane.schemas.errors import InvalidInput
from runlane.workers import reach
from runlane.workers.journal import Journal
from runlane.workers.replay.operations import Operation, caller, current_branch

T = TypeVar("T")

_SETTLING_SECONDS = 0.25
"""A transaction that moves on within this time is another's: the handler's waits for the step."""
_WATCH_SECONDS = 0.01
_COMPANY_SECONDS = 30  # the other step may be waiting for this one


@dataclass
class _Shared:
    """What the steps of this process know of one connection."""

    users: dict[Operation, Journal | None] = field(default_factory=dict)
    """The steps at work that can reach it, each with its run, unless runlane has a transaction in it for that step."""
    begun: int = 0
    doomed: Counter[int | None] = field(default_factory=Counter)
    """How many have failed with writes open. A handler may roll those back, with any of the steps beside them.

    A run's fence counts those that doom only its own steps.
    """
    earlier: set[Write] | None = None
    """Its writes when the first of the steps that overlap began."""
    fences: set[int] = field(default_factory=set)
    """Those of two of the runs whose steps these are, which is enough to tell that there are several."""


_connections: WeakValueDictionary[int, _Shared] = WeakValueDictionary()
_lock = threading.Lock()


def _shared(driver: Driver) -> _Shared:
    with _lock:
        return _connections.setdefault(id(driver.connection), _Shared())


@block
def sharing(operation: Operation, driver: Driver, journal: Journal | None = None) -> Iterator[None]:
    (shared := _shared(driver)).users[operation] = journal
    try:
        yield
    finally:
        del shared.users[operation]


class _Check:
    """Of one step and one connection."""

    def __init__(self, journal: Journal, operation: Operation, driver: Driver) -> None:
        self._journal, self._operation, self._driver = journal, operation, driver
        self._shared = _shared(driver)
        self._turn: asyncio.Lock = journal.extras.setdefault(f"connection {id(driver.connection)}", asyncio.Lock())
        self._doomed = self._dooms()
        self.before: set[Write] | None = set()

    async def begin(self) -> None:
        """What the handler had written before the step is the handler's own affair."""
        self._shared.begun += 1
        if is_first := not self._company():
            self._shared.fences = set()
        if len(self._shared.fences) < 2:
            self._shared.fences.add(self._journal.claim.fence)
        self.before = await self._look()
        if is_first:
            self._shared.earlier = self.before

    async def note_failure(self) -> None:
        """Its own run's steps may be waiting for this error, but other tasks' can be waited for."""
        if len(self._shared.fences) > 1:
            await self.is_lost()
        elif self._journal.branches.forks and (earlier := self._shared.earlier) is not None:
            self._shared.doomed[self._journal.claim.fence] += bool((await self._look() or set()) - earlier)

    async def is_lost(self) -> bool:
        before = self._shared.earlier if self.before is None else self.before
        if before is not None and await self._stays_open(before):
            self._shared.doomed[None] += 1
        return self._dooms() > self._doomed

    def _dooms(self) -> int:
        return self._shared.doomed[None] + self._shared.doomed[self._journal.claim.fence]

    async def _stays_open(self, before: set[Write]) -> bool:
        give_up = time.monotonic() + _COMPANY_SECONDS
        last: tuple[int, set[Write]] | None = None  # seen with no other step at work
        transactions: set[str | None] = set()
        while True:
            begun, company = self._shared.begun, self._company()
            if (now := await self._look()) is not None:
                still_open = {it.transaction for it in now - before}
                if not (transactions := still_open & (transactions or still_open)):
                    return False
            elif None in company or self._driver.commits_each():  # whatever it wrote ends with that
                return False
            if company or self._shared.begun > begun:
                last = None
            elif now is None or (last and last[0] == begun):
                return last == (begun, now)
            else:
                last = begun, now
            if transactions and self._has_strangers():
                give_up = time.monotonic() + _COMPANY_SECONDS
            if time.monotonic() > give_up:
                return False
            await asyncio.sleep(_SETTLING_SECONDS if last else _WATCH_SECONDS)

    def _company(self) -> list[Journal | None]:
        own = self._operation.outwards()
        return [run for step, run in self._shared.users.copy().items() if step not in own]

    def _has_strangers(self) -> bool:
        return any(run not in (self._journal, None) for run in self._company())

    async def _look(self) -> set[Write] | None:
        """None if it cannot tell. If the step needs that connection, it will say what is wrong."""

        async def look() -> set[Write] | None:
            async with self._turn:
                with suppress(Exception):
                    if None not in self._company():
                        asking = self._driver.uncommitted()
                        found = await (asking if self._driver.is_async else _in_place(self._journal, asking))
                        return None if None in self._company() else found
            return None

        # A statement that was cancelled would abort the transaction.
        return await (asyncio.shield(asyncio.Task(look())) if self._driver.is_async else look())


async def refusing(
    journal: Journal,
    operation: Operation,
    work: partial[Any],
    found: Sequence[object],
    call: Callable[[], Awaitable[T]],
) -> T:
    """`found` is what `reach` gives for `work`."""
    checks: dict[int, _Check] = {}
    try:
        with ExitStack() as stack:
            for place, driver in (await _drivers(journal, work, found)).items():
                checks[place] = _Check(journal, operation, driver)
                stack.enter_context(sharing(operation, driver, journal))
                await _apart(checks[place].begin())
                if checks[place].before:
                    stack.enter_context(driver.watched())
            result = await call()
    except Exception:
        for check in checks.values():  # it is no longer at work, or two that fail would wait for each other
            await _apart(check.note_failure())
        raise
    for place, driver in (await _drivers(journal, work, reach.connections(work, journal.handler) or ())).items():
        checks.setdefault(place, _Check(journal, operation, driver))  # the step has opened it
    for check in checks.values():
        if await _apart(check.is_lost()):
            raise InvalidInput(
                f"{operation.key[1]!r} wrote in a transaction that is still open, so a rollback would lose the "
                "write and no replay would make it again. Begin and commit the transaction inside the step, or "
                "use `ctx.options(connection=...).step(...)`. If steps share the connection, it may be another's write."
            )
    return result


async def _drivers(journal: Journal, work: partial[Any], found: Sequence[object]) -> dict[int, Driver]:
    is_in_place = caller.get() or iscoroutinefunction(work)  # the step's thread is the handler's

    async def find() -> dict[int, Driver]:
        drivers = {}
        for it in found:
            is_local = is_in_place and isinstance(it, threading.local)
            for connection in reach.in_this_thread(it, journal.handler) if is_local else [it]:
                with suppress(Exception):  # such as a scoped session outside its scope
                    driver = checked_kind(connection)(connection)
                    drivers[id(driver.connection)] = driver
        return drivers

    return await _in_place(journal, find()) if found else {}


async def _apart(work: Awaitable[T]) -> T:
    """Its tasks and timers are not the handler's."""
    token = current_branch.set(None)
    try:
        return await work
    finally:
        current_branch.reset(token)


async def _in_place(journal: Journal, work: Coroutine[Any, Any, T]) -> T:
    """In the handler's thread, to which its connections may be bound."""
    return await (journal.in_thread(lambda: blocking(work)) if caller.get() else work)
