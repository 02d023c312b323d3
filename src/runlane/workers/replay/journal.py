"""One run's journal: it replays what earlier attempts stored, and says what is new.

The rule is that a handler's calls do what they would do in one plain run, or the task stops and says why.
A run is stopped by cancelling it. `CancelledError` passes a handler's `except Exception`, and also
`gather(return_exceptions=True)`, which would hand any other exception to the handler as a result.
"""

import asyncio
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NoReturn, TypeVar, cast

from runlane.schemas.errors import InvalidInput
from runlane.schemas.packing import Stale
from runlane.schemas.runs import Claim, Ending, Entry, Key, Status, Stored, Wait
from runlane.workers.replay import failures, stops
from runlane.workers.replay.arguments import Arguments, Given
from runlane.workers.replay.branches import Branches, Timer
from runlane.workers.replay.history import ANY_ARGUMENTS, History
from runlane.workers.replay.keys import Keys
from runlane.workers.replay.operations import SETTLED, WAITS, Branch, Operation, on_loop
from runlane.workers.replay.order import Order
from runlane.workers.replay.raised import Raised
from runlane.workers.replay.watcher import Watcher

T = TypeVar("T")

MOST_ENTRIES = 100_000

_LONGEST_NAME = 600  # with its enclosing steps' names; an index entry holds about 2,700 bytes
_MOST_REPLAYS = 10
_ENDING = ("ending", "", 1)


class Journal(ABC):
    """It does no I/O. A subclass supplies that, in the abstract methods."""

    closed = False
    """The run is over, so nothing may start."""
    returned = False
    """The handler has ended. Only its undos, and effects that it left running, may go on."""
    is_draining = False
    halted = False
    """A person has to answer something, so nothing new may start."""
    has_cleanup = False
    """The handler used its context as it was being unwound."""
    is_cancel_due = False
    """A plain handler's thread is to get the task's end at its next call."""
    has_unsent = False
    """Something that a step's work may depend on is still on its way to the ledger."""
    _watcher: Watcher | None = None
    _keys: Keys | None = None

    def __init__(
        self, claim: Claim, entries: Mapping[Key, Stored], arguments: Arguments, interrupt: Callable[[Ending], None]
    ) -> None:
        self.claim = claim
        self.arguments = arguments
        self.history = History(entries)
        self.order = Order(self.history.arrivals.values())
        self.branches = Branches(self._follow_timer, self._on_timer_due)
        self.stored = {key: entry for key, entry in entries.items() if entry.status in SETTLED}
        self.doubts = {key for key, entry in self.stored.items() if entry.status == "unknown"}
        """Earlier attempts' effects of unknown outcome. No new effect starts before each is confirmed."""
        self.is_before_ending = claim.ending is not None
        """A clean-up attempt is replaying, and has yet to get to where the task stood."""
        self.patches: dict[str, bool] = {}
        self._interrupt = interrupt
        self._open: dict[Operation, asyncio.Task[Any] | None] = {}
        self._fired: list[Entry] = []
        self.length = len(entries)
        self._lock = threading.RLock()  # threads take keys and draw values without going through the loop
        self._began_at = time.monotonic()
        self._loop = asyncio.get_running_loop()

    @abstractmethod
    def send(self, *entries: Entry) -> None:
        """Starts a write. Writes are stored in their order, and the run does not settle before they are."""

    @abstractmethod
    async def flush(self) -> None:
        """Waits for all that has been sent. If the run's fence is refused, the run is stopped."""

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

    @cached_property
    def raised(self) -> Raised:
        return Raised()

    @property
    def keys(self) -> Keys:
        if self._keys is None:
            self._keys = Keys(self.claim, self.history)
        return self._keys

    @property
    def open_count(self) -> int:
        return len(self._open)

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def is_running(self, operation: Operation) -> bool:
        return operation in self._open

    # Making a call

    def begin(
        self, kind: str, name: str, given: Given | None = None, *, recorded: bool = True, moves: bool = True
    ) -> Operation:
        """Finds the call's key. `moves` is false for one that a deploy may add without changing what follows."""
        branch = self.branches.current()
        parent = branch.within
        if self.closed and recorded and moves:
            self.note_late_call(branch)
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
        if branch.library or not recorded:
            operation.ordered, operation.recorded, operation.origin = False, recorded, None
        with self._lock:
            if self._keys and kind == "step":
                self._keys.claim(operation)
            self.history.match(operation)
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

    def idempotency_key(self, name: str) -> str:
        branch = self.branches.current()
        parent = branch.within
        around = parent.outwards() if parent else []
        if branch.owner in self.branches.threads:  # it may be helping with a step, though it does not know which
            around = [it for it in list(self._open) if it.branch.owner not in self.branches.threads]
        running = next((it for it in around if it.key[1] == (it.parent.path if it.parent else "") + name), None)
        with self._lock:
            if running is None:
                key = self.keys.reserve(parent.path + name if parent else name, branch)
            else:
                key = self.keys.of(*running.key[1:])
                if "drawn_at" not in running.call and running.key[0] == "step" and running in self._open:
                    running.call["drawn_at"] = running.origin or ""
                    self.send_soon(self.entry(running, None if running.effect else "unfinished"))
            self.arguments.keys.add(key)
        return key

    async def perform(self, operation: Operation, body: Callable[..., Awaitable[T]], details: Sequence[object]) -> T:
        """Runs `body` for the operation, and gives its result or its error when their turn has come."""
        runner = self._enter(operation)
        try:
            if (self.history.entries or self.is_before_ending) and not operation.is_settled and operation.recorded:
                await self._hold(operation)
            try:
                result = await body(self, operation, *details)
            except Exception as error:
                self.raised.note(operation, error)
                if operation.ordered and not self._arrive(operation):
                    await self._take_turn(operation)
                raise
            if operation.ordered and not self._arrive(operation):
                await self._take_turn(operation)
            return result
        except asyncio.CancelledError:
            await self._give_up(operation)
            raise
        finally:
            self._leave(operation, runner)

    def part(self, kind: str, name: str) -> Operation:
        """An operation that runlane adds to the run. It is found by its name alone."""
        part = Operation((kind, name, 1), self.branches.root, None)
        part.ordered = False
        return part

    @contextmanager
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
        self._open[operation] = asyncio.current_task()
        operation.started_at = time.monotonic()
        if stored := operation.stored:
            operation.is_opened = operation.key[0] in WAITS and stored.arrival is None
        operation.in_order = operation.arrival is not None
        if parent:
            parent.open_inside += 1
            if parent.stored is None and parent.recorded and operation.ordered and not parent.effect:
                self._keep_place(parent)
        runner = self.branches.current()
        runner.calling += 1
        self.branches.changes += 1
        return runner

    def _keep_place(self, step: Operation) -> None:
        """Stores that a step has begun, so that the calls inside it are under the same number in every attempt."""
        if not step.has_begun and step.digest is not None and step in self._open:
            step.has_begun = True
            self.send(self.entry(step, "unfinished"))

    def _leave(self, operation: Operation, runner: Branch) -> None:
        del self._open[operation]
        runner.calling -= 1
        self.branches.changes += 1
        if operation.parent:
            operation.parent.open_inside -= 1
        if watcher := self._watcher:
            watcher.active_at = time.monotonic()
            watcher.blocked -= bool(operation.blocked)  # it has left behind a branch that waits
        if operation.in_order and not self.closed:
            self.forgo_turn(operation)

    def _is_alone(self, operation: Operation) -> bool:
        """Nothing else is going on, so there is no order to keep."""
        branches = self.branches
        if branches.forks or branches.timers or branches.threads:
            return False
        return len(self._open) == (len(operation.outwards()) if operation.parent else 1)

    async def _hold(self, operation: Operation) -> None:
        """New work waits until the stored results are out, since one of them may make it needless."""
        stored, displaced, parent = operation.stored, operation.displaced, operation.parent
        goes_on = (stored and stored.status == "unfinished" and not stored.failure) or (
            displaced and displaced.status == "done" and operation.key[0] in ("step", "route")
        )
        is_nested = parent is not None and parent.stored is None  # in a step that is new itself
        if self.is_before_ending:
            if not self._leads_to_ending(operation, bool(goes_on)):
                await self.watcher.park(operation, self.watcher.stood)
        elif self.order.is_replaying and operation.ordered and not (goes_on or is_nested or self._is_alone(operation)):
            await self.watcher.park(operation, self.watcher.new_work)

    def _leads_to_ending(self, operation: Operation, goes_on: bool) -> bool:
        """Whether a clean-up attempt has to make this call to get to where the task stood, or to learn what to undo."""
        if operation.is_act or operation.key[0] in WAITS:
            return False
        if stored := operation.stored:
            inside = (name.startswith(operation.path) for _, name, _ in self.history.entries)
            return goes_on and ("undo" in stored.call or any(inside))
        if operation.parent and operation.parent.stored is None:
            return True
        return goes_on or (operation.key[0] == "step" and bool(self.history.unmet or self.undos_not_met()))

    def _arrive(self, operation: Operation) -> bool:
        """Numbers a result, if that is needed. Says whether it may be given out at once."""
        alone = self._is_alone(operation)
        if operation.arrival is None:
            if operation.key[0] not in WAITS and (alone or operation.is_settled):
                return self._seen(operation)
            operation.arrival = self.order.number()
        if alone and not self.order.has_ready:
            self.order.passed(operation.arrival)
            return self._seen(operation)
        return False

    async def _take_turn(self, operation: Operation) -> None:
        assert operation.arrival is not None
        operation.in_order = False
        await self.watcher.turn(operation, operation.arrival)
        self._seen(operation)

    def _seen(self, operation: Operation) -> bool:
        """Adds to the operation's entry whatever was not known when that was written."""
        operation.in_order = operation.is_opened = False
        if not operation.is_written:
            stored = operation.stored
            if stored is None or stored.digest == ANY_ARGUMENTS:
                if stored or operation.arrival is not None:
                    self._send(self.entry(operation, None))
            elif stored.arrival is None and operation.arrival is not None:
                self._send(self._place_of(operation.key, arrival=operation.arrival))
        return True

    async def _give_up(self, operation: Operation) -> None:
        """The handler itself has cancelled a wait, so that must ask nobody and take no signal."""
        if operation.is_opened and not self.closed:
            operation.is_opened = False
            await self.watcher.finish_looking()
            await self.write()
            await self.abandon(operation.key)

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
            return True
        return not operation.stored and bool(self.history.keyed.get(operation.key[:2]))

    def obstacles(self, operation: Operation) -> list[Key]:
        return list({*(self.unmet() if operation.is_act else ()), *self.history.keyed.get(operation.key[:2], ())})

    def unmet(self) -> list[Key]:
        return [key for keys in self.history.unmet.values() for key in keys]

    def undos_not_met(self) -> list[Key]:
        taken = self.history.taken
        return [
            key
            for key, entry in self.stored.items()
            if "undo" in entry.call and entry.status == "done" and key not in taken and not entry.excused
        ]

    async def admit(self, operation: Operation) -> None:
        """Returns once a call that has no result may start: it is not backing off, and is no other call."""
        if operation.stored and operation.stored.status == "waiting":
            await self.back_off(operation)
        if operation.is_act and self.doubts:
            await self.halt(operation)
        if self.is_obstructed(operation):
            await self.watcher.park(operation, self.watcher.gated)
            await self.replay(operation)  # another branch may have halted the run meanwhile
        if operation.key_number not in (None, operation.key[2]):
            # The handler holds another call's key. The entry tells the next replay which key to give out at that place.
            replays = operation.call["replays"] = operation.call.get("replays", 0) + 1
            if replays > _MOST_REPLAYS:
                raise InvalidInput(
                    f"The calls named {operation.key[1]!r} come in another order in every attempt, so their idempotency "
                    "keys cannot be taken beforehand. Sort them, or take each key inside its step."
                )
            self.halted = True
            await self.write(self.entry(operation, "unfinished"))
            await self.halt(operation)
        if self.has_unsent:
            await self.write()

    # Writing

    def entry(self, operation: Operation, status: Status | None, **details: Any) -> Entry:
        entry = self._place_of(operation.key, **details, **operation.identity())
        if status:
            entry["status"] = status
            if operation.started_at:
                entry["seconds"] = round(time.monotonic() - operation.started_at, 4)
            if operation.effect:
                entry["effect"] = True
        if operation.arrival is not None and status in ("done", "failed", None):
            entry["arrival"] = operation.arrival
        return entry

    def _place_of(self, key: Key, **details: Any) -> Entry:
        details["id"], details["fence"] = self.claim.task_id, self.claim.fence
        details["kind"], details["name"], details["occurrence"] = key
        return cast(Entry, details)

    def _send(self, *entries: Entry) -> None:
        if self._fired:
            entries, self._fired = (*self._fired, *entries), []
        if entries:
            self.send(*entries)

    def send_soon(self, entry: Entry) -> None:
        """From any thread."""
        if not self.closed:
            self.has_unsent = True
            if asyncio._get_running_loop() is self._loop:
                self._send(entry)
            else:
                self._loop.call_soon_threadsafe(self._send, entry)

    def write(self, *entries: Entry) -> Awaitable[None]:
        """Stores entries, after all that came before them."""
        self.has_unsent = False
        self._send(*entries)
        return self.flush()

    def conclude(self, operation: Operation, status: Status, **details: Any) -> Awaitable[None]:
        """Stores an operation's result or its last failure, with its place in the order."""
        if operation.ordered and operation.arrival is None:
            operation.arrival, operation.in_order = self.order.number(), True
        operation.is_written = True
        return self.write(self.entry(operation, status, **details))

    # Timers

    def _follow_timer(self, timer: Timer) -> None:
        if self.history.entries:
            self.watcher.follow(timer)

    def _on_timer_due(self, timer: Timer) -> None:
        within = timer.branch.within
        if self.closed or not (within.open_inside if within else self._open):
            timer.fire()
        else:
            self.watcher.take_turn(timer)

    def note_timer(self, key: Key, arrival: float) -> None:
        """It is stored with the next entry. So if the handler fails on a timeout, its retry has its time again."""
        if (stored := self.stored.get(key)) is None:
            self._fired.append(self._place_of(key, status="done", value="null", arrival=arrival))
        elif stored.arrival is None:
            self._fired.append(self._place_of(key, arrival=arrival))

    def is_due(self, key: Key) -> bool:
        entry = self.history.entries.get(key)
        return entry is not None and entry.due_in is not None and entry.due_in <= time.monotonic() - self._began_at

    # Waiting

    async def wait(self, operation: Operation, wait: Wait, *, look_first: bool) -> Stored:
        """Gives the wait's entry if it ends while the run goes on. Otherwise the run is suspended."""
        if self.is_before_ending:
            await self.watcher.park(operation, self.watcher.stood)
        await self.write()
        operation.is_opened |= look_first or operation.digest is None
        try:
            ended = (await self.look([wait])).get(operation.key) if look_first else None
            if ended is None:
                self.watcher.waits[operation] = wait
                ended = await self.watcher.park(operation, self.watcher.waiting)
            return ended
        except asyncio.CancelledError:
            await self._give_up(operation)
            raise
        finally:
            if self._watcher:
                self._watcher.waits.pop(operation, None)

    def forgo_turn(self, operation: Operation) -> None:
        """Gives up the operation's place in the order, so that it holds no other result up."""
        if operation.in_order and operation.arrival is not None:
            self.order.put(operation.arrival, _nothing)
            self.watcher.wake()
        operation.in_order = False

    async def back_off(self, operation: Operation) -> NoReturn:
        """The next try is in another attempt, so the handler's connections are opened afresh for it."""
        kind, name, occurrence = operation.key
        operation.call.setdefault("tries", 0)
        self.watcher.waits[operation] = {
            "kind": kind,
            "name": name,
            "occurrence": occurrence,
            "seconds": 0,
            "awaits": {},
        }
        try:
            await self.watcher.park(operation, self.watcher.waiting)
        finally:
            del self.watcher.waits[operation]
        raise AssertionError("nothing ends a back-off")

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
                self._place_of(key, status="unknown", failure={"summary": question.message}, call=question.details)
            )
        self.halted = True

    async def stop(self, operation: Operation, question: stops.Question) -> NoReturn:
        self.raise_question(question)
        await self.halt(operation)

    def stop_now(self, question: stops.Question) -> NoReturn:
        self.raise_question(question)
        raise asyncio.CancelledError

    def suspend(self) -> None:
        self._send()
        self._interrupt("suspended")

    def waits(self) -> list[Wait]:
        watcher = self._watcher
        return [*watcher.waits.values(), *watcher.timer_waits()] if watcher and not self.halted else []

    @property
    def cut(self) -> str | None:
        return self._watcher.cut if self._watcher else None

    # Ending

    @property
    def has_caught_up(self) -> bool:
        return not self.history.is_ahead or self.order.head == self.history.arrivals.get(_ENDING, -1)

    def deliver_ending(self) -> bool:
        """Gives a clean-up attempt's handler the task's end, where it stands."""
        self.is_before_ending = False
        if (arrival := self.history.arrivals.get(_ENDING)) is None:
            self._send(self._place_of(_ENDING, status="done", value="null", arrival=(arrival := self.order.number())))
        self.order.passed(arrival)
        if isinstance(root := self.branches.root.owner, asyncio.Task):
            root.cancel()
        else:
            self.is_cancel_due = not self.watcher.stood
        return True

    def close(self) -> None:
        self.closed = True
        self.branches.is_open = False

    def is_quiet(self) -> bool:
        """Nothing is left to stop or to wait for."""
        return not (self._open or self._watcher)

    async def finish_effects(self) -> None:
        """The handler has ended. What it left running outside is let finish, or each would need a review."""
        self.returned = self.is_draining = True
        self.is_before_ending = False
        while running := {task for it, task in self._open.items() if it.must_finish and not it.blocked}:
            await asyncio.wait(filter(None, running), timeout=0.05)
        self.is_draining = False

    def release(self) -> None:
        """Breaks the cycles that it is in, so that the run's values go now and not with the cycle collector."""
        self.branches.release()
        self._watcher = None
        self.__dict__.pop("raised", None)

    def cancel_open(self) -> set[asyncio.Task[Any]]:
        tasks = {task for task in self._open.values() if task and task is not asyncio.current_task()}
        for task in tasks:
            task.cancel()
        return tasks

    def abort(self) -> None:
        self.close()
        self.cancel_open()
        if self._watcher:
            self._watcher.close()


def _nothing() -> None:
    pass
