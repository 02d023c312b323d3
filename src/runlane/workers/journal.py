"""One run's journal: replays what earlier attempts stored, stores what is new, and suspends the run when it must wait.

A run is stopped by cancelling it. `CancelledError` passes a handler's `except Exception`, and also
`gather(return_exceptions=True)`, which would hand any other exception to the handler as a result.
"""

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

from runlane.ledger import journal as ledger
from runlane.ledger.faults import Fenced
from runlane.ledger.journal import Key
from runlane.ledger.ops import Op, T
from runlane.schemas.runs import Claim, Ending, Entry, Status, Stored, Wait
from runlane.workers import failures, naming, threads
from runlane.workers.link import Batch, Link
from runlane.workers.naming import Names, Operation

# When only some branches wait, the others may be between two steps. They get this long to start the next.
_LINGER_SECONDS = 0.25
_WATCH_SECONDS = 0.05
# A replay of a step that the handler gave up on lasts this much longer than it did, for the handler to do so again.
_GIVING_UP_SECONDS = 1.0

SEAM = "seam"  # the kind of entry that holds what a decision seam found


class _Unstored(NamedTuple):
    """A failure that the handler may yet catch. It is stored only if the handler goes on to store something else."""

    operation: Operation
    raised: int  # the tick
    entry: Entry


class Journal:
    def __init__(
        self, claim: Claim, link: Link, names: Names, stored: Mapping[Key, Stored], interrupt: Callable[[Ending], None]
    ) -> None:
        self.claim = claim
        self.link = link
        self.names = names
        self.stored = stored
        self.closed = False
        """The run is over, so nothing may start."""
        self.returned = False
        """The handler has ended, and only effects that it left running may go on."""
        self.halted = False
        """An effect's outcome is in doubt, so nothing new may start."""
        self.doubts = {key for key, entry in stored.items() if entry.status == "unknown"}
        """Earlier attempts' effects of unknown outcome. No new effect starts before each is confirmed."""
        self.met_seams = bool(stored) and any(kind == SEAM for kind, _, _ in stored)
        """What a seam found in an earlier attempt binds this one, even if its point is off by now."""
        self.threads: set[asyncio.Future[Any]] = set()
        self.count_call: Callable[[], Awaitable[None]] | None = None
        """Set when the task serves a goal, to be awaited before each model call. It may raise `BudgetExceeded`."""
        self._interrupt = interrupt
        self._open: dict[Operation, asyncio.Task[Any] | None] = {}
        self._waits: dict[asyncio.Future[str], Wait | None] = {}
        self._root_waits = False
        self._watcher: asyncio.Task[None] | None = None
        self._unstored: list[_Unstored] = []
        self._last_write: Batch | None = None

    # An operation's life

    @contextmanager
    def working(self, operation: Operation) -> Iterator[None]:
        if self.closed or (self.returned and not operation.inside_effect()):
            raise asyncio.CancelledError
        self._open[operation] = asyncio.current_task()
        operation.started_at = time.monotonic()
        operation.branch.active_until = math.inf
        try:
            yield
        except Exception as error:
            self.names.raised(operation, error)
            raise
        finally:
            del self._open[operation]
            operation.branch.active_until = self.names.tick()

    def is_running(self, operation: Operation) -> bool:
        return operation in self._open

    async def replay(self, operation: Operation) -> Stored | None:
        """What an earlier attempt stored for it. A stored failure is raised."""
        if self.halted:
            await self.halt(operation)
        stored = self.stored.get(operation.key)
        if stored and stored.status == "failed" and stored.failure:
            if isinstance(seconds := stored.failure.get("given_up_after"), float):
                await asyncio.sleep(seconds + _GIVING_UP_SECONDS)
            raise failures.rebuild(stored.failure)
        return stored

    async def invoke(self, operation: Operation, work: Callable[[], Any]) -> Any:
        """Calls the user's function, sync or async, as part of `operation`."""
        token = naming.enclosing.set(operation)
        try:
            result = work() if inspect.iscoroutinefunction(work) else await self.in_thread(work)
            return await result if inspect.isawaitable(result) else result
        finally:
            naming.enclosing.reset(token)

    def in_thread(self, work: Callable[[], object]) -> asyncio.Future[Any]:
        """A plain handler's steps run in its own thread, where its connections and locks are."""
        job, finished = threads.job_for(work)
        self.threads.add(finished)
        finished.add_done_callback(self.threads.discard)
        plain = naming.caller.get()
        (plain.post if plain else self.link.threads.start)(job)
        return asyncio.shield(finished)

    async def failed(self, operation: Operation, error: Exception) -> None:
        await asyncio.sleep(0)  # lets branches that started with this one show themselves as its siblings
        self._keep_unstored(operation, failures.record(error))

    def given_up(self, operation: Operation) -> None:
        """It was cancelled. If the handler did that, as with `asyncio.timeout`, it must not succeed on replay."""
        if not (self.closed or self.halted):
            error = TimeoutError(f"The handler stopped waiting for {operation.key[1]!r}.")
            lasted = time.monotonic() - operation.started_at
            self._keep_unstored(operation, failures.record(error) | {"given_up_after": lasted})

    def _keep_unstored(self, operation: Operation, failure: dict[str, object]) -> None:
        entry = self.entry(operation, "failed", failure=failure)
        self._unstored.append(_Unstored(operation, self.names.tick(), entry))

    # Writing

    def entry(self, operation: Operation, status: Status, **details: Any) -> Entry:
        kind, name, occurrence = operation.key
        entry: Entry = {
            "id": self.claim.task_id,
            "fence": self.claim.fence,
            "kind": kind,
            "name": name,
            "occurrence": occurrence,
            "status": status,
            "seconds": round(time.monotonic() - operation.started_at, 4),
        }
        if operation.effect:
            entry["effect"] = True
        entry.update(details)  # type: ignore[typeddict-item]
        return entry

    def send(self, *entries: Entry) -> Batch:
        """Starts a write. The run does not settle before it ends."""
        self._last_write = self.link.store(entries)
        return self._last_write

    async def write(self, operation: Operation, *entries: Entry) -> None:
        """Stores entries, together with the failures that the handler caught on its way to `operation`."""
        if self._unstored and not operation.aside:
            entries = (*self._caught_before(operation), *entries)
        if entries and (why := (await self.send(*entries).stored()).get(self.claim.fence)):
            await self.stop(why)

    async def ask(self, request: Callable[[], Op[T]]) -> T:
        """Runs a request to the ledger, through any outage. If its fence is refused, the run is stopped."""
        try:
            return await self.link.run(lambda: ledger.counting_refusal(self.claim, request()))
        except Fenced as refused:
            await self.stop(refused.why)

    def _caught_before(self, operation: Operation) -> list[Entry]:
        """Takes the failures that the handler must have caught to get to `operation`.

        A branch that was already at work beside the one that failed shows nothing by going on.
        """

        def went_on_from(failure: _Unstored) -> bool:
            branch = operation.branch
            is_sibling = branch not in (failure.operation.branch, self.names.root)
            return failure.raised < operation.called and not (
                is_sibling and operation.was_active_after(failure.operation)
            )

        caught = [failure.entry for failure in self._unstored if went_on_from(failure)]
        self._unstored = [failure for failure in self._unstored if not went_on_from(failure)]
        return caught

    async def stop(self, why: Any) -> NoReturn:
        if not self.closed:
            self._interrupt(why)
            await asyncio.Future()  # the interruption cancels this
        raise asyncio.CancelledError

    # Waiting

    async def wait(self, operation: Operation, wait: Wait, *, look_first: bool) -> str:
        """Gives the wait's value if it ends while other steps keep the run going. Otherwise the run is suspended."""
        await self.write(operation)
        try:
            value = await self._look(wait) if look_first else None
            return await self._block(operation, wait) if value is None else value
        except asyncio.CancelledError:
            if not self.closed:  # the handler itself gave up on it
                await self.ask(partial(ledger.abandon_wait, self.claim, operation.key))
            raise

    async def halt(self, operation: Operation) -> NoReturn:
        """Suspends the run with nothing to wake it. The ledger then has its effect reconciled or reviewed."""
        self.halted = True
        await self._block(operation, None)
        raise AssertionError("nothing ends a halt")

    def waits(self) -> list[Wait]:
        return [] if self.halted else [wait for wait in self._waits.values() if wait]

    async def _look(self, wait: Wait) -> str | None:
        return await self.ask(partial(ledger.look_at_wait, self.claim, wait))

    async def _block(self, operation: Operation, wait: Wait | None) -> str:
        ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        by_root = naming.owner() is self.names.root.owner
        self._waits[ended] = wait
        self._root_waits |= by_root
        operation.hold_up(+1)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._suspend_when_idle())
        try:
            return await ended
        finally:
            del self._waits[ended]
            self._root_waits &= not by_root
            operation.hold_up(-1)

    async def _suspend_when_idle(self) -> None:
        """Suspends the run once all that is open waits. While steps keep it going, looks whether a wait has ended."""
        await asyncio.sleep(0)
        busy_at = looked_at = time.monotonic()
        tick = self.names.tick()
        while self._waits and not (self.closed or self.returned):
            now = time.monotonic()
            previous, tick = tick, self.names.tick()
            if tick > previous + 1 or not all(operation.blocked for operation in self._open):
                busy_at = now  # something began or ended since the last round, or is at work
            elif self._root_waits or now - busy_at > _LINGER_SECONDS:
                self._interrupt("suspended")
                return
            if busy_at - looked_at > _LINGER_SECONDS:
                await self._look_at_all()
                busy_at = looked_at = time.monotonic()
            await asyncio.sleep(_WATCH_SECONDS)

    async def _look_at_all(self) -> None:
        for ended, wait in list(self._waits.items()):
            if wait and not ended.done() and (value := await self._look(wait)) is not None and not ended.done():
                ended.set_result(value)

    # Ending

    def is_quiet(self) -> bool:
        """Nothing is left to stop or to wait for."""
        return not (
            self._open or self.threads or self._watcher or (self._last_write and not self._last_write.is_stored)
        )

    async def finish_effects(self) -> None:
        """The handler has ended. Effects that it left running are let finish, or each would need a review."""
        self.returned = True
        while running := {task for operation, task in self._open.items() if operation.effect and not operation.blocked}:
            await asyncio.wait(filter(None, running), timeout=_WATCH_SECONDS)

    def abort(self) -> None:
        self.closed = True
        for task in {*self._open.values(), self._watcher} - {asyncio.current_task()}:
            if task:
                task.cancel()

    async def flush(self) -> None:
        if self._open:
            await asyncio.sleep(0)  # lets an aborted effect record that it never began
        if self._last_write and not self._last_write.is_stored:
            await self._last_write.stored()
