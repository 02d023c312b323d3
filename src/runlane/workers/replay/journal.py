"""One run's journal: it replays what earlier attempts stored, and says what is new.

The rule is that a handler's calls do what they would do in one plain run, or the task stops and says why.
A run is stopped by cancelling it. `CancelledError` passes a handler's `except Exception`, and also
`gather(return_exceptions=True)`, which would hand any other exception to the handler as a result.

A call goes through `begin`, which finds its entry in the `History`, and then `perform`, which runs its body and
gives its result in order. The body asks `replay` for a stored result, or else `admit` for leave to start, and ends
with `conclude`. Whatever has to wait is parked with the `Watcher`, which a run without waits,
branches or a past never needs.
"""

import asyncio
import sys
import threading
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from runlane.schemas.blocks import block
from runlane.schemas.errors import InvalidInput
from runlane.schemas.runs import Claim, Ending, Key, Stored, Wait
from runlane.schemas.values.packing import Stale
from runlane.schemas.waits import WAITS
from runlane.workers.replay import arrivals, ending, failures, stops, timers, waiting
from runlane.workers.replay.arguments import Arguments, Given
from runlane.workers.replay.branches import Branches, Timer
from runlane.workers.replay.cleanup_code import is_cleanup_code
from runlane.workers.replay.history import History
from runlane.workers.replay.keys import Keys, replay_for_key
from runlane.workers.replay.lazy import lazy
from runlane.workers.replay.operations import SETTLED, Branch, Operation, in_flight, on_loop
from runlane.workers.replay.order import Order
from runlane.workers.replay.raised import Raised
from runlane.workers.replay.watcher import Watcher
from runlane.workers.replay.writer import Writer

T = TypeVar("T")

MOST_ENTRIES = 100_000

_LONGEST_NAME = 600  # with its enclosing steps' names; an index entry holds about 2,700 bytes


class Journal(Writer):
    """It does no I/O. A subclass supplies that, in the abstract methods."""

    __slots__ = (
        *("_interrupt", "_keys", "_raised", "_watcher", "began_at", "branches", "entries", "halted"),
        *("is_before_ending", "length", "open", "returned", "stored", "survivors"),
    )

    arguments: lazy[Arguments]
    is_draining = False
    has_cleanup = False
    """The handler used its context as it was being unwound."""
    is_undoing = False
    """The replay stands still meanwhile."""
    idlers: Sequence[asyncio.Task[Any]] = ()
    """Those of the `survivors` that were waiting for something other than a call."""

    def __init__(self, claim: Claim, entries: Mapping[Key, Stored], interrupt: Callable[[Ending], None]) -> None:
        super().__init__(claim)
        self.entries = entries
        self.branches = Branches(asyncio.current_task(self._loop), self._follow_timer, self._on_timer_due)
        self.stored = entries and {key: entry for key, entry in entries.items() if entry.status in SETTLED}
        self.is_before_ending = self.branches.is_cleanup = claim.ending is not None
        """A clean-up attempt is replaying, and has yet to get to where the task stood."""
        self.open: dict[Operation, asyncio.Task[Any] | None] = {}
        """The operations under way, with the tasks that await them."""
        self.length = len(entries)
        self.began_at = time.monotonic()
        self.returned = False
        """The handler has ended. Only its undos, and effects that it left running, may go on."""
        self.halted = False
        """A person has to answer something, so nothing new may start."""
        self.survivors: Container[object] = ()
        """The tasks and threads from before a clean-up attempt's ending. They may only unwind."""
        self._interrupt = interrupt
        self._watcher: Watcher | None = None
        self._keys: Keys | None = None
        self._raised: Raised | None = None

    @abstractmethod
    async def look(self, waits: Sequence[Wait]) -> dict[Key, Stored]:
        """Opens those of the waits that are new, and gives those that have ended."""

    @abstractmethod
    async def abandon(self, key: Key) -> None:
        """Drops a wait."""

    @property
    def watcher(self) -> Watcher:
        if self._watcher is None:
            self._watcher = Watcher(self)
        return self._watcher

    @lazy
    def history(self) -> History:
        return History(self.entries)

    @lazy
    def order(self) -> Order:
        return Order(self.history.arrivals.values())

    @lazy
    def lock(self) -> threading.RLock:
        """Threads take keys and draw values without going through the loop."""
        return threading.RLock()

    @lazy
    def doubts(self) -> set[Key]:
        """Earlier attempts' effects of unknown outcome. No new effect starts before each is confirmed."""
        return {key for key, entry in self.stored.items() if entry.status == "unknown"}

    @lazy
    def patches(self) -> dict[str, bool]:
        return {}

    @lazy
    def drawn_at(self) -> dict[str, str | None]:
        """The origin of each id that has been drawn."""
        return {}

    @property
    def raised(self) -> Raised:
        if self._raised is None:
            self._raised = Raised()
        return self._raised

    @property
    def keys(self) -> Keys:
        if self._keys is None:
            self._keys = Keys(self.claim, self.history)
        return self._keys

    # Making a call

    def begin(
        self, kind: str, name: str, given: Given | None = None, *, recorded: bool = True, moves: bool = True
    ) -> Operation:
        """Finds the call's key. `moves` is false for one that a deploy may add without changing what follows."""
        branch = self.branches.current()
        parent = branch.within
        if self.closed and recorded and moves:
            self.note_late_call(branch)
        if self.survivors and recorded and moves and ending.is_cut_off(self):
            raise asyncio.CancelledError
        operation = Operation((kind, parent.path + name if parent else name, 0), branch, parent)
        if parent and len(operation.key[1]) > _LONGEST_NAME:
            raise InvalidInput(f"The names of nested steps may add up to {_LONGEST_NAME} characters.")
        operation.digest, operation.origin = "", branch.origin
        if not name:
            operation.is_named, operation.digest = False, branch.lineage
            if parent and kind == "uuid":  # a step that is tried again with other arguments gets other ids
                operation.digest = operation.origin = f"{(parent.digest or '')[:8]} {branch.lineage}"
        elif given:
            operation.given, operation.digest = given, "" if branch.library else given.digest
        if branch.library or not recorded or (parent and parent.outwards()[-1].key[0] == "undo"):
            operation.ordered, operation.recorded, operation.origin = False, recorded, None
        if branch.library and branch.library in self.branches.checkpointed:
            if recorded and name not in self.branches.checkpointed[branch.library]:
                raise InvalidInput("A graph cannot use its task's context, since a replay skips its finished nodes.")
            operation.call["checkpointed"] = True
        with self.lock:
            if self._keys and kind == "step":
                self._keys.claim(operation)
            self.history.match(operation)
        if error := in_flight():
            self.raised.note_handling(operation, error)
        if (self.is_before_ending or (error and kind == "step")) and not operation.is_settled and is_cleanup_code():
            operation.call["cleans_up"] = True
        if operation.stored is None and recorded:
            self.length += 1
            if self.length > MOST_ENTRIES and not self.claim.ending:
                raise InvalidInput(
                    f"A task's journal may hold {MOST_ENTRIES:,} entries. "
                    "Call `ctx.restart(args)` now and then to go on with an empty one."
                )
        if operation.ordered and moves:
            for timer in branch.timers:
                if timer.is_pending:
                    timer.cover(operation)
                    self._follow_timer(timer)
            branch.origin, branch.timers = operation.token, ()
        return operation

    def note_late_call(self, branch: Branch) -> None:
        """A call from a `finally` block shows that the task would have cleaning up to do if it ended here."""
        within = branch.within
        unwinding = on_loop() or sys.exception() is not None  # a thread's next call is how it learns that it is stopped
        self.has_cleanup |= unwinding and not (within and (within.effect or within.inside_effect()))

    async def perform(self, operation: Operation, body: Callable[..., Awaitable[T]], details: Sequence[object]) -> T:
        """Runs `body` for the operation, and gives its result or its error in their order."""
        runner = self._enter(operation)
        try:
            if (self.entries or self.is_before_ending) and not operation.is_settled and operation.recorded:
                await arrivals.wait_to_start(self, operation)
            try:
                result = await body(self, operation, *details)
            except Exception as error:
                self.raised.note(operation, error)
                if operation.ordered and not arrivals.arrive(self, operation):
                    await arrivals.take(self, operation)
                raise
            if operation.ordered and not arrivals.arrive(self, operation):
                await arrivals.take(self, operation)
            return result
        except asyncio.CancelledError:
            await waiting.give_up(self, operation)
            raise
        finally:
            self._leave(operation, runner)

    def part(self, kind: str, name: str) -> Operation:
        """An operation that runlane adds to the run. It is found by its name alone."""
        part = Operation((kind, name, 1), self.branches.root, None)
        part.ordered = False
        return part

    @block
    def working(self, part: Operation) -> Iterator[None]:
        """For an operation that runlane adds to one of the handler's."""
        runner = self._enter(part)
        try:
            yield
        finally:
            self._leave(part, runner)

    def _enter(self, operation: Operation) -> Branch:
        parent = operation.parent
        if self.closed or (self.returned and not any(it.effect or it.key[0] == "undo" for it in operation.outwards())):
            raise asyncio.CancelledError
        self.open[operation] = asyncio.current_task(self._loop)
        operation.started_at = time.monotonic()
        if stored := operation.stored:
            operation.is_opened = operation.key[0] in WAITS and stored.arrival is None
        operation.in_order = operation.arrival is not None
        if parent:
            parent.open_inside += 1
            parent.makes_calls |= operation.ordered
            needs_place = operation.ordered or "checkpointed" in operation.call
            if parent.stored is None and parent.recorded and needs_place and not parent.effect:
                self._keep_place(parent)
        runner = self.branches.current()
        runner.calling += 1
        self.branches.changes += 1
        return runner

    def _keep_place(self, step: Operation) -> None:
        """Stores that a step has begun, so that the calls inside it are under the same number in every attempt."""
        if not step.has_begun and step.digest is not None and step in self.open:
            step.has_begun = True
            self.send(self.entry(step, "unfinished"))

    def _leave(self, operation: Operation, runner: Branch) -> None:
        del self.open[operation]
        runner.calling -= 1
        self.branches.changes += 1
        if operation.parent:
            operation.parent.open_inside -= 1
        if watcher := self._watcher:
            watcher.active_at = time.monotonic()
            watcher.blocked -= bool(operation.blocked)  # it has left behind a branch that waits
        if operation.in_order and not self.closed:
            arrivals.forgo(self, operation)

    # Replaying

    async def replay(self, operation: Operation, near: Callable[[], Iterable[type]] = tuple) -> Stored | None:
        """What an earlier attempt stored for it, if that stands. A stored failure is raised.

        `near` gives the classes among which that failure's is looked for first.
        """
        if self.halted:
            await self.halt(operation)
        stored = self.stored.get(operation.key)
        if stored and stored.failure and stored.status != "unknown" and stored.value is None:
            try:
                error = failures.rebuild(
                    stored.failure, lambda why: self.stop_now(stops.stale(operation.key, why)), near()
                )
            except Stale as stale:
                await self.stop(operation, stops.stale(operation.key, stale))
            if "given_up_after" in stored.failure:  # by revision 0010, which stored no order: it lost a race
                await asyncio.sleep(stored.failure["given_up_after"] + 1)
            self.raised.note(operation, error, stored.failure)
            raise error
        return stored

    def is_obstructed(self, operation: Operation) -> bool:
        """Whether the replay has to meet stored calls before this one may start."""
        if operation.is_act and operation.key[0] != "undo" and self.history.unmet:
            return not self.history.may_redo(operation)
        return not operation.stored and bool(self.history.keyed.get(operation.key[:2]))

    async def admit(self, operation: Operation) -> None:
        """Returns once a call that has no result may start: it is not backing off, and is no other call."""
        if operation.stored and operation.stored.status == "waiting":
            await waiting.back_off(self, operation)
        if operation.is_act and self.doubts:
            await self.halt(operation)
        if self.is_obstructed(operation):
            await self.watcher.park(operation, self.watcher.obstructed)
            await self.replay(operation)  # another branch may have halted the run meanwhile
        if operation.key_number not in (None, operation.key[2]):
            await replay_for_key(self, operation)
        if self.has_unsent:
            await self.write()

    # Timers

    def _follow_timer(self, timer: Timer) -> None:
        if self.entries:
            self.watcher.timers.follow(timer)

    def _on_timer_due(self, timer: Timer) -> None:
        if self.closed or not timers.may_race(self, timer):
            timer.fire()
        else:
            self.watcher.timers.on_due(timer)

    # Stopping

    async def halt(self, operation: Operation) -> NoReturn:
        """Suspends the run with nothing to wake it. The ledger then has it reviewed, or else replayed at once."""
        self.halted = True
        await self.watcher.park(operation, self.watcher.waiting)
        raise AssertionError("nothing ends a halt")

    def raise_question(self, question: stops.Question) -> None:
        """Halts the run for a reviewer. An effect in doubt is asked about first, since its answer may settle this."""
        if not self.halted and not self.doubts:
            key = "stop", question.reason, self.claim.attempt
            self.send_soon(
                self.entry_at(key, status="unknown", failure={"summary": question.message}, call=question.details)
            )
        self.halted = True

    async def stop(self, operation: Operation, question: stops.Question) -> NoReturn:
        self.raise_question(question)
        await self.halt(operation)

    def stop_now(self, question: stops.Question) -> NoReturn:
        self.raise_question(question)
        raise asyncio.CancelledError

    def suspend(self) -> None:
        self.send_now()
        self._interrupt("suspended")

    def give_up_if_failed(self, watching: asyncio.Task[None]) -> None:
        """With no watcher the run would hang until its timeout. The loop logs the error."""
        if not watching.cancelled() and (error := watching.exception()):
            self._interrupt("lost")
            raise error

    def waits(self) -> list[Wait]:
        watcher = self._watcher
        return [*watcher.waits.values(), *watcher.timers.waits()] if watcher and not self.halted else []

    @property
    def cut(self) -> str | None:
        return self._watcher.cut if self._watcher else None

    # Ending

    def close(self) -> None:
        self.closed = True
        self.branches.is_open = False

    async def finish_effects(self) -> None:
        """The handler has ended. What it left running outside is let finish, or each would need a review."""
        self.returned = self.is_draining = True
        self.is_before_ending = False
        while running := {task for it, task in self.open.items() if it.must_finish and not it.blocked}:
            await asyncio.wait(filter(None, running), timeout=0.05)
        self.is_draining = False

    def release(self) -> None:
        """Breaks the cycles that it is in, so that the run's values go now and not with the cycle collector."""
        self.branches.release()
        self._watcher = self._raised = None

    def cancel_open(self) -> set[asyncio.Task[Any]]:
        tasks = {task for task in self.open.values() if task and task is not asyncio.current_task()}
        for task in tasks:
            task.cancel()
        return tasks

    def abort(self) -> None:
        self.close()
        self.cancel_open()
        if self._watcher:
            self._watcher.close()
