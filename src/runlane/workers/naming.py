"""Gives each of a run's operations a key that is the same in every attempt.

A key is a kind, a name and an occurrence. Occurrences are numbered in the order of the calls, which only repeats on
replay if one call is certain to come after the other. So a name that concurrent branches share is refused.
A branch is an asyncio task, or a thread of a plain handler. Ticks count calls and ends, and order them.
"""

import asyncio
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from runlane.ledger.journal import Key
from runlane.schemas.errors import InvalidInput
from runlane.workers.threads import Job

_LONGEST_NAME = 600  # with its enclosing steps' names; an index entry holds about 2,700 bytes


class Caller(NamedTuple):
    """A plain handler's thread. It waits for its call on the loop, and meanwhile runs the jobs posted to it."""

    thread: threading.Thread
    post: Callable[[Job], None]


caller: ContextVar[Caller | None] = ContextVar("runlane_caller", default=None)
enclosing: "ContextVar[Operation | None]" = ContextVar("runlane_enclosing", default=None)
# Kept current in the handler's own context. A task that it starts copies the value, and so knows when it was born.
_latest_tick: ContextVar[int] = ContextVar("runlane_tick", default=0)


@dataclass(slots=True, eq=False)
class Branch:
    owner: asyncio.Task[Any] | threading.Thread | None
    born: float
    active_until: float = 0

    def has_ended(self) -> bool:
        return not isinstance(self.owner, asyncio.Task) or self.owner.done()


@dataclass(slots=True, eq=False)
class Operation:
    key: Key
    branch: Branch
    called: int
    parent: "Operation | None"
    effect: bool = False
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
    def __init__(self, owner: asyncio.Task[Any] | threading.Thread | None, context: Context) -> None:
        self.root = Branch(owner, math.inf)
        self._context = context
        self._ticks = 0
        self._branches: dict[object, Branch] = {}
        self._latest: dict[tuple[str, str], Operation] = {}

    def tick(self) -> int:
        self._ticks += 1
        return self._ticks

    def next(self, kind: str, name: str, *, exclusive: bool = True) -> Operation:
        """`exclusive` is false for kinds whose replay gives no value that could be swapped."""
        parent = enclosing.get()
        if parent is not None and len(name := parent.path + name) > _LONGEST_NAME:
            raise InvalidInput(f"The names of nested steps may add up to {_LONGEST_NAME} characters.")
        branch, earlier = self._branch(), self._latest.get((kind, name))
        if exclusive and earlier and not self._follows(branch, earlier):
            raise InvalidInput(
                f"The {kind} name {name!r} is used from concurrent branches, so a replay could swap their results. "
                'Give each branch a name of its own, such as f"fetch-{item_id}".'
            )
        operation = Operation((kind, name, earlier.key[2] + 1 if earlier else 1), branch, self.tick(), parent)
        operation.branch_active_until = branch.active_until
        self._latest[kind, name] = operation
        if branch is self.root:
            _latest_tick.set(operation.called)
        else:
            with suppress(RuntimeError):  # entered already, under an eager task factory
                self._context.run(_latest_tick.set, operation.called)
        return operation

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

    def _follows(self, branch: Branch, earlier: Operation) -> bool:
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
