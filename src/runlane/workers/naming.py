"""Gives each of a run's operations a key that is the same in every attempt.

A key is a kind, a name and an occurrence. Occurrences are numbered in the order of the calls, which only repeats on
replay if one call is certain to come after the other. So a name that concurrent branches share is refused.
A branch is an asyncio task, or a thread of a plain handler. Ticks count calls and ends, and order them.
"""

import asyncio
import math
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from runlane.ledger.journal import Key
from runlane.schemas.errors import InvalidInput
from runlane.workers.threads import Job

_LONGEST_NAME = 600  # with its enclosing steps' names; an index entry holds about 2,700 bytes
_ASIDES = ("emit", "spend")


class Caller(NamedTuple):
    """A plain handler's thread. It waits for its call on the loop, and meanwhile runs the jobs posted to it."""

    thread: threading.Thread
    post: Callable[[Job], None]
    handling: BaseException | None
    """The exception of the `except` or `finally` block that the call comes from."""


caller: ContextVar[Caller | None] = ContextVar("runlane_caller", default=None)
enclosing: "ContextVar[Operation | None]" = ContextVar("runlane_enclosing", default=None)
# Kept current in the handler's own context. A task that it starts copies the value, and so knows when it was born.
_latest_tick: ContextVar[int] = ContextVar("runlane_tick", default=0)
_lineage: ContextVar[str] = ContextVar("runlane_lineage", default="")


@dataclass(slots=True, eq=False)
class Branch:
    owner: asyncio.Task[Any] | threading.Thread | None
    born: float
    """The tick of the latest call before it was started."""
    active_until: float = 0
    """The tick at which it last left an operation, and infinity while it is inside one."""
    lineage: str = ""

    def has_ended(self) -> bool:
        return not isinstance(self.owner, asyncio.Task) or self.owner.done()


@dataclass(slots=True, eq=False)
class Operation:
    """One call of a method of `Context`."""

    key: Key
    branch: Branch
    called: int  # the tick
    parent: "Operation | None"
    effect: bool = False
    aside: bool = False
    """It reports on a failure that is being handled, and so is no sign that the handler goes on from it."""
    blocked: int = 0
    """How many waits, its own or those inside it, it is held up by."""
    started_at: float = 0.0
    branch_active_until: float = 0
    """When its branch was last inside an operation before this one was called."""

    @property
    def path(self) -> str:
        return f"{self.key[1]}#{self.key[2]}/"

    def was_active_after(self, other: "Operation") -> bool:
        return self.branch_active_until > other.called

    def inside_effect(self) -> bool:
        return self.parent is not None and (self.parent.effect or self.parent.inside_effect())

    def hold_up(self, change: int) -> None:
        self.blocked += change
        if self.parent:
            self.parent.hold_up(change)


class Names:
    """The keys that one attempt has taken. `root` is the branch of the handler itself."""

    def __init__(self, owner: asyncio.Task[Any] | threading.Thread | None, context: Context) -> None:
        self.root = Branch(owner, math.inf)
        self._context = context
        self._ticks = 0
        self._branches: dict[object, Branch] = {}
        self._latest: dict[tuple[str, str], Operation] = {}
        self._raised: dict[int, tuple[BaseException, Operation]] = {}  # holding the error keeps its id unique
        self._offshoots: Counter[str] = Counter()

    def tick(self) -> int:
        self._ticks += 1
        return self._ticks

    def next(self, kind: str, name: str, *, exclusive: bool = True) -> Operation:
        """`exclusive` is false for kinds whose replay gives no value that could be swapped."""
        parent, branch = enclosing.get(), self._branch()
        handled = self._being_handled(parent) if not name and kind in _ASIDES else None
        if handled:  # numbered apart, or it would stand for the next one once the step runs afresh and succeeds
            name = f"{handled.path}on failure"
        elif parent is not None and len(name := parent.path + name) > _LONGEST_NAME:
            raise InvalidInput(f"The names of nested steps may add up to {_LONGEST_NAME} characters.")
        if parent is None and branch is not self.root:
            lineage = self._lineage_of(branch)
            if lineage and (kind, name) == ("sleep", ""):
                name = f"branch {lineage}"
        earlier = self._latest.get((kind, name))
        if exclusive and earlier and not self._follows(branch, earlier):
            example = 'name=f"item-{item_id}"' if kind in ("spawn", "sleep") else 'f"fetch-{item_id}"'
            raise InvalidInput(
                f"The {kind} name {name!r} is used from concurrent branches, so a replay could swap their results. "
                f"Give each branch a name of its own, such as {example}."
            )
        operation = Operation((kind, name, earlier.key[2] + 1 if earlier else 1), branch, self.tick(), parent)
        operation.aside = handled is not None
        operation.branch_active_until = branch.active_until
        self._latest[kind, name] = operation
        if branch is self.root:
            _latest_tick.set(operation.called)
        else:
            with suppress(RuntimeError):  # entered already, under an eager task factory
                self._context.run(_latest_tick.set, operation.called)
        return operation

    def raised(self, operation: Operation, error: BaseException) -> None:
        self._raised[id(error)] = error, operation

    def current_or_next(self, name: str, is_running: Callable[[Operation], bool]) -> Key:
        """The key of the step of that name that is running, or else of the next one."""
        parent = within = enclosing.get()
        while within is not None:
            if within.key[1] == (within.parent.path if within.parent else "") + name:
                return within.key
            within = within.parent
        name = parent.path + name if parent else name
        earlier = self._latest.get(("step", name))
        if earlier is None:
            return "step", name, 1
        # The branch that started a step and asks again is preparing another; anyone else is helping with this one.
        if is_running(earlier) and earlier.branch.owner is not owner():
            return earlier.key
        return "step", name, earlier.key[2] + 1

    def _branch(self) -> Branch:
        current = owner()
        if current is self.root.owner:
            return self.root
        if current not in self._branches:
            self._branches[current] = Branch(current, _latest_tick.get())
        return self._branches[current]

    def _being_handled(self, parent: Operation | None) -> Operation | None:
        """The operation whose exception the caller is in an `except` or `finally` block for."""
        plain = caller.get()
        _, failed = self._raised.get(id(plain.handling if plain else sys.exception()), (None, None))
        return failed if failed and failed.parent is parent else None

    def _lineage_of(self, branch: Branch) -> str:
        """Such as `2.1`: tasks are numbered by their first calls, under the branch that started them.

        A thread gets none, since threads make their first calls in any order.
        """
        if not branch.lineage and isinstance(branch.owner, asyncio.Task):
            self._offshoots[stem := _lineage.get()] += 1
            branch.lineage = f"{stem}{self._offshoots[stem]}"
            _lineage.set(f"{branch.lineage}.")
        return branch.lineage

    def _follows(self, branch: Branch, earlier: Operation) -> bool:
        """Whether a call from `branch` comes after `earlier` in every attempt."""
        if earlier.branch is branch:
            return True
        return earlier.called <= branch.born and (earlier.branch is self.root or earlier.branch.has_ended())


def on_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def owner() -> asyncio.Task[Any] | threading.Thread | None:
    if plain := caller.get():
        return plain.thread
    return asyncio.current_task() if on_loop() else threading.current_thread()
