"""Operations, which are the handler's calls on its context, and the branches that make them.

A branch is an asyncio task of the handler's, a thread of a plain handler, or a step's function. Its origin says how far
it has got: the operation that it made last. That tells apart calls which are alike in name and arguments.
"""

import asyncio
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from runlane.schemas.runs import Details, Key, Stored
from runlane.schemas.values import to_json

if TYPE_CHECKING:
    from runlane.workers.replay.arguments import Given
    from runlane.workers.replay.branches import Branches, Timer

Owner = asyncio.Task[Any] | threading.Thread | None

SETTLED = frozenset({"done", "failed", "unknown"})
"""The statuses of the entries that are replayed. A call with any other is made again."""
STEP_KINDS = {"step"}
"""The kinds that run a function of the handler's, which may make calls of its own. Features add theirs."""


class Caller(NamedTuple):
    """A plain handler's thread. It waits for its call on the loop, and meanwhile runs what is posted to it."""

    thread: threading.Thread
    post: Callable[[Callable[[], None]], None]
    handling: BaseException | None
    in_transaction: list[object]
    """The connections that are bound to it, and in a transaction."""
    posted: list[asyncio.Future[Any]]
    """It is idle when these are done."""


caller: ContextVar[Caller | None] = ContextVar("runlane_caller", default=None)
current_branch: "ContextVar[Branch | None]" = ContextVar("runlane_branch", default=None)


@dataclass(slots=True, eq=False, repr=False)
class Branch:
    family: "Branches"
    owner: Owner
    within: "Operation | None"
    parent: "Branch | None" = None
    lineage: str = ""
    """Such as `>2>1`: its place among the branches that were started together, under those that started them."""
    origin: str = ""
    forks: int = 0
    live_forks: int = 0
    calling: int = 0
    """It is inside runlane's own code, whose tasks and timers are not the handler's."""
    library: "Branch | None" = None
    """Set within runlane's own use of a framework, whose calls have names of their own and so need no order."""
    cleans_up: bool = False
    """In a clean-up attempt, it was started from a `finally` block."""
    has_failed: bool = False
    """It is a try of a step's function, which has raised."""
    timers: "tuple[Timer, ...]" = ()
    """Those that it has set since its last call, and not cancelled."""


@dataclass(slots=True, eq=False)
class Operation:
    """One call of a method of `Context`. Most of its attributes keep their defaults."""

    key: Key
    branch: Branch
    parent: "Operation | None"
    call: Details = field(default_factory=dict)  # type: ignore[assignment]
    stored: Stored | None = None
    """What an earlier attempt stored under its key, whatever the status."""
    displaced: Stored | None = None
    """The entry of a call that was made here before, with other arguments."""
    displaced_key: Key | None = None
    given: "Given | None" = None
    digest: str | None = None
    origin: str | None = None
    token: str = ""
    """What it makes of its branch's origin."""
    arrival: float | None = None
    in_order: bool = False
    """Its arrival holds a place in the order, which it must take or give up."""
    is_named: bool = True
    ordered: bool = True
    recorded: bool = True
    """False for one that stores nothing, and so is made afresh in every attempt."""
    is_opened: bool = False
    """It is a wait that the ledger knows of, and whose end the handler has not seen."""
    is_written: bool = False
    """Its entry has all that is known of it."""
    has_begun: bool = False
    effect: bool = False
    """Its intent is stored, and it may be under way."""
    is_act: bool = False
    """It is an effect or a child, which no replay may make twice or pass by."""
    must_finish: bool = False
    """It is at work outside, where leaving off would leave a doubt or something that cannot be undone."""
    reserves: bool = False
    """It is a model call, which holds a part of its budgets while it is under way."""
    key_number: int | None = None
    """The occurrence whose idempotency key the handler took for it."""
    blocked: int = 0
    """How many waits, its own or those inside it, it is held up by."""
    open_inside: int = 0
    makes_calls: bool = False
    started_at: float = 0.0

    @property
    def path(self) -> str:
        """What the names of the calls inside it start with."""
        return path_of(self.key)

    @property
    def is_settled(self) -> bool:
        return self.stored is not None and self.stored.status in SETTLED

    def part(self, kind: str, name: str) -> "Operation":
        """An operation that runlane adds to this one. It is found by its name alone."""
        part = Operation((kind, name, 1), self.branch, self)
        part.started_at, part.ordered = self.started_at, False
        return part

    def identify(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Adds the fields of its entry by which a replay finds it."""
        if self.digest is not None:
            fields["digest"], fields["origin"] = self.digest, self.origin
            if self.call:
                fields["call"] = self.call
        return fields

    def describe(self, function: str) -> None:
        """Adds to its entry what a reviewer is shown of it."""
        self.call["function"] = function
        if self.given:
            self.call["arguments"] = to_json(self.given.shown())
            if self.given.drawn:
                self.call["uuids"] = sorted(self.given.drawn)

    def outwards(self) -> "list[Operation]":
        """Itself, and those that it is inside."""
        return [self, *self.parent.outwards()] if self.parent else [self]

    def may_wait_for_budget(self) -> bool:
        """One inside a model call would wait for that call, which waits for it."""
        return not any(it.reserves for it in self.outwards()[1:])

    def inside_effect(self) -> bool:
        return self.parent is not None and (self.parent.effect or self.parent.inside_effect())


def path_of(key: Key) -> str:
    return f"{key[1]}#{key[2]}/"


def enclosing() -> Operation | None:
    """The step that the calling code is inside."""
    branch = current_branch.get()
    return branch.within if branch else None


def on_loop() -> bool:
    return asyncio._get_running_loop() is not None


def owner() -> Owner:
    if plain := caller.get():
        return plain.thread
    return asyncio.current_task() if on_loop() else threading.current_thread()


def in_flight() -> BaseException | None:
    """The exception whose `except` or `finally` block the calling code is in."""
    return plain.handling if (plain := caller.get()) else sys.exception()
