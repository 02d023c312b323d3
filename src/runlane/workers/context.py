"""The core of what an async handler is given: the facts of its run, and its durable operations.

Each method finds its entry when it is called, not when it is awaited, so calls gathered in one place keep their order.
"""

import copy
import json
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, NoReturn, ParamSpec, Self, TypeVar, Unpack, overload

from runlane.ledger.events.operations import event_row
from runlane.schemas import checks, values
from runlane.schemas.checks import Duration
from runlane.schemas.children import ChildOutcome
from runlane.schemas.errors import InvalidInput
from runlane.schemas.events import event_match
from runlane.schemas.flow import Limit
from runlane.schemas.options import (
    Arguments,
    BoundTask,
    CallOptions,
    NewTask,
    Retry,
    Returning,
    TaskOptions,
    TaskRef,
    call_options,
)
from runlane.schemas.periods import Period
from runlane.schemas.values.packing import pack_arguments
from runlane.telemetry import tracing
from runlane.workers import approval_values, cleanup, events, records, spans, steps, waits
from runlane.workers.events import Callback, V
from runlane.workers.journal import Journal
from runlane.workers.records import Child
from runlane.workers.replay import draws, ending, keys
from runlane.workers.replay.arguments import Given
from runlane.workers.replay.operations import STEP_KINDS, Operation, enclosing, on_loop
from runlane.workers.waits import Need, Verdict

P = ParamSpec("P")
T = TypeVar("T")
Pending = Coroutine[Any, Any, T]

_NO_OPTIONS = CallOptions()


class Restart(BaseException):
    """Unwinds a handler that has called `restart`."""


class RunFacts:
    """What both kinds of context do without waiting for the ledger."""

    _options = _NO_OPTIONS

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        claim = journal.claim
        self.task_id: str = claim.task_id
        self.tenant: str = claim.tenant
        self.session: str | None = claim.session
        self.attempt: int = claim.attempt
        self.created_by: str | None = claim.created_by

    @property
    def slot(self) -> Period | None:
        """The slot of the schedule that started this task, or an ancestor of it."""
        return Period.of(facts) if (facts := self._journal.claim.slot) else None

    @property
    def scheduled_fire_time(self) -> datetime | None:
        """`slot.time`."""
        return slot.time if (slot := self.slot) else None

    @property
    def stopping(self) -> bool:
        """True once the run was cancelled, timed out or lost. Long loops in threads should ask this."""
        return self._journal.closed or ending.is_cut_off(self._journal)

    def resource(self, kind: type[T]) -> T:
        """The resource of that type, from those that the app's lifespan has opened."""
        return self._journal.runtime.resources.get(kind)

    def idempotency_key(self, name: str) -> str:
        """A key for outside systems, for the step or effect of that name that is running, or else the next one."""
        return keys.idempotency_key(self._journal, checks.name(name, "name"))

    def now(self) -> datetime:
        """The time, in UTC, at which the task first got here."""
        return draws.now(self._journal)

    def uuid(self) -> uuid.UUID:
        """A new random id, which is the same in every replay."""
        return draws.uuid(self._journal)

    def random(self) -> float:
        """A number from 0 up to 1, which is the same in every replay."""
        return draws.random(self._journal)

    def patched(self, name: str) -> bool:
        """False in a task that passed this place before the code asked here, and else true. The answer stays."""
        return draws.patched(self._journal, checks.name(name, "name"))

    def write(self, text: str, *, draft: bool = False) -> None:
        """Streams a piece of text from inside a step. If this try of the step fails, readers are told to drop it."""
        self._journal.stream.write(self._journal.branches.current(), text, "draft" if draft else "text")

    def options(
        self,
        *,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        undo: Callable[..., object] | None = None,
        identity: object = None,
        limits: Iterable[Limit] | None = None,
        connection: object = None,
    ) -> Self:
        """This context with a policy for one call, as in `ctx.options(timeout=30).step(...)`.

        `undo` gets the result, and the call's arguments too if it needs them. `identity` stands for the arguments when
        a replay looks for the call. With `connection`, a step and its record share one transaction there.
        """
        context = copy.copy(self)
        context._options = call_options(retry, timeout, undo, identity, limits, connection).over(self._options)
        return context

    def restart(self, args: Arguments | None = None) -> NoReturn:
        """Ends this run, and begins the task again with `args` and an empty journal. `finally` blocks run first."""
        if enclosing():
            raise InvalidInput("restart cannot be called inside a step.")
        self._journal.restart = pack_arguments({} if args is None else args, values.MAX_BYTES)
        raise Restart


class Context(RunFacts):
    @overload
    def step(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> Pending[T]: ...
    @overload
    def step(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Pending[T]: ...
    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Pending[Any]:
        """Calls `fn` and stores its result, which later attempts replay. A crash before that calls it again."""
        return self._call(steps.step, name, fn, args, kwargs)

    @overload
    def effect(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> Pending[T]: ...
    @overload
    def effect(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Pending[T]: ...
    def effect(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Pending[Any]:
        """As `step`, but any end other than a return or `NotPerformed` sends the task to a person for review."""
        return self._call(steps.effect, name, fn, args, kwargs)

    def approval(
        self,
        name: str,
        details: object = None,
        *,
        expires: Duration | None = None,
        approvers: Iterable[str] | None = None,
        quorum: int = 1,
        allow_creator: bool = False,
        value: V | Mapping[str, object] | None = None,
        type: type[V] | None = None,
    ) -> Pending[Verdict[V]]:
        """Waits for people to approve exactly these `details`.

        They may edit `value`, which is a model, or fill in one of `type`. The verdict then has that value.
        """
        barred = None if checks.flag(allow_creator, "allow_creator") else self.created_by
        request = waits.approval_request(name := checks.name(name, "name"), details, approvers, quorum, barred)
        if hint := type or (None if value is None else value.__class__):
            request |= approval_values.request(hint, value)
        given = self._journal.arguments.of_value(waits.covered_by(request))
        return self._begin("approval", name, waits.approval, request, _seconds(expires, "expires"), hint, given=given)

    def sleep(self, duration: Duration, *, name: str | None = None) -> Pending[None]:
        """A durable timer."""
        return self._begin("sleep", _optional(name), waits.sleep, checks.seconds(duration, "duration"))

    @overload
    def wait_for(self, name: Callback[T], *, timeout: Duration | None = None) -> Pending[T]: ...
    @overload
    def wait_for(self, name: str, *, type: type[T], timeout: Duration | None = None) -> Pending[T]: ...
    @overload
    def wait_for(self, name: str, *, type: object = Any, timeout: Duration | None = None) -> Pending[Any]: ...
    def wait_for(self, name: str | Callback, *, type: object = Any, timeout: Duration | None = None) -> Pending[Any]:
        """The value of the next signal of that name, or of the callback, even one sent earlier. Raises `TimeoutError`.

        A signal that does not fit `type` is set aside, and the wait goes on.
        """
        seconds = _seconds(timeout, "timeout")
        if isinstance(name, Callback):
            awaits, what = {"signal": f"callback {name.id}", "callback": name.id}, f"call to {name.name!r}"
            given, hint = self._given({"callback": name.id}), name.type if type is Any else type
            return self._begin("signal", name.name, waits.signal, awaits, seconds, hint, what, given=given)
        name = checks.name(name, "name")
        return self._begin("signal", name, waits.signal, {"signal": name}, seconds, type, f"signal {name!r}")

    def wait_for_event(
        self,
        name: str,
        match: Mapping[str, object] | None = None,
        *,
        type: type[V] | None = None,
        timeout: Duration | None = None,
        lookback: Duration | None = None,
    ) -> Pending[V]:
        """The data of the next published event whose fields equal those of `match`. Raises `TimeoutError`.

        It finds those since a minute before the task was created, or since `lookback` before the wait began.
        """
        wanted = {"event": (name := checks.name(name, "name")), "match": event_match(match)}
        awaits, seconds = wanted | {"lookback": _seconds(lookback, "lookback")}, _seconds(timeout, "timeout")
        given, what = self._given(wanted), f"event {name!r}"
        return self._begin("signal", name, waits.signal, awaits, seconds, type or Any, what, given=given)

    def publish(self, name: str, data: object = None, *, key: str | uuid.UUID | None = None) -> Pending[str]:
        """Publishes an event in the task's tenant once, however often this is replayed. Gives the event's id."""
        event = event_row(name, data, key, self.tenant, self.created_by)
        given = self._given({"(key)": event["key"], **json.loads(event["data"])})
        return self._begin("publish", event["name"], records.publish, event, given=given, is_act=True)

    def callback(
        self, name: str, *, type: type[V] | None = None, expires: Duration | None = None
    ) -> Pending[Callback[V]]:
        """Makes a secret URL that takes one call, with no account. It is the same in every replay."""
        name, seconds = checks.name(name, "name"), _seconds(expires, "expires")
        return self._begin("callback", name, events.callback, name, type or Any, seconds)

    @overload
    def spawn(
        self, /, task: BoundTask[T], *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> Pending[Child[T]]: ...
    @overload
    def spawn(
        self,
        /,
        task: Returning[T],
        args: Arguments | None = None,
        *,
        name: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> Pending[Child[T]]: ...
    @overload
    def spawn(
        self, /, task: str, args: Arguments | None = None, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> Pending[Child]: ...
    def spawn(
        self,
        /,
        task: TaskRef | BoundTask[Any],
        args: Arguments | None = None,
        *,
        name: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> Pending[Child]:
        """Enqueues a child once, however often this is replayed. `options` are those of `enqueue`."""
        options.setdefault("tenant", self.tenant)
        new = NewTask(task, args, **options).spelt_out()
        child = records.child_row(self._journal, new)
        place = {f"({it})": child[it] for it in ("session", "key") if child.get(it)}
        given = self._given({"(task)": child["name"], **place, **dict(new.args or {})})
        return self._begin(
            "spawn", _optional(name) or child["name"], records.spawn, new, child, given=given, is_act=True
        )

    @overload
    def join(
        self, children: Iterable[Child[T]], *, need: Need = "all", timeout: Duration | None = None
    ) -> Pending[list[T]]: ...
    @overload
    def join(
        self, children: Iterable[str], *, need: Need = "all", timeout: Duration | None = None
    ) -> Pending[list[Any]]: ...
    def join(
        self, children: Iterable[str], *, need: Need = "all", timeout: Duration | None = None
    ) -> Pending[list[Any]]:
        """The results of the children that succeeded, in the order given. Raises `ChildFailed` or `TimeoutError`."""
        count = waits.needed(need, len(ids := _ids(children)))
        name = waits.digest_of([sorted(ids), count])[:16]
        return self._begin("join", name, waits.join, ids, count, _seconds(timeout, "timeout"))

    def outcomes(self, children: Iterable[str], *, timeout: Duration | None = None) -> Pending[list[ChildOutcome]]:
        """Waits until every child has ended, and gives how, in the order given. Raises `TimeoutError`."""
        name = waits.digest_of([sorted(ids := _ids(children)), None])[:16]
        return self._begin("join", name, waits.outcomes, ids, _seconds(timeout, "timeout"))

    def spend(
        self, *, tokens: int = 0, tool_calls: int = 0, cost: float | Decimal = 0, name: str | None = None
    ) -> Pending[None]:
        """Charges the task's budgets, once. Raises `BudgetExceeded`, and then charges nothing."""
        amounts = {"tokens": tokens, "tool_calls": tool_calls, "cost": cost}
        charge = {measure: f"{checks.amount(amount, measure):f}" for measure, amount in amounts.items()}
        return self._begin("spend", _optional(name), records.spend, charge)

    def emit(self, event: object, *, name: str | None = None) -> Pending[None]:
        """Appends an event to the task's stream, once."""
        return self._begin("emit", _optional(name), records.emit, values.encode(event, "event"))

    def artifact(self, name: str, data: bytes | str) -> Pending[None]:
        """Stores a file under the task. The same name again replaces it."""
        content = values.file_content(data, "data", limit=self._journal.runtime.payloads.limit)
        textual = isinstance(data, str)
        return self._begin(
            "artifact", "", records.artifact, checks.name(name, "name"), content, textual, recorded=False
        )

    def _call(
        self,
        body: Callable[..., Awaitable[Any]],
        name: str,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Pending[Any]:
        if not callable(fn):
            raise InvalidInput(
                f"fn is a {type(fn).__name__}. Pass the function and then its arguments, without calling it."
            )
        options, arguments = self._options, self._journal.arguments
        given = arguments.of(fn, args, kwargs) if options.identity is None else arguments.of_value(options.identity)
        work, is_act = partial(fn, *args, **kwargs), body is steps.effect
        if options.undo:
            if enclosing():
                raise InvalidInput(
                    "A call inside a step cannot have an undo, since no replay gets to it. Give the outer step one."
                )
            cleanup.bound_undo(options.undo, work)  # so that one which does not fit is refused before the call
            options = options._replace(undo=cleanup.with_present_values(options.undo))
        return self._begin("step", checks.name(name, "name"), body, work, options, given=given, is_act=is_act)

    def _given(self, parts: Mapping[str, object]) -> Given | None:
        if self._journal.branches.current().library:
            return None
        return self._journal.arguments.of_value(parts if self._options.identity is None else self._options.identity)

    def _begin(
        self,
        kind: str,
        name: str,
        body: Callable[..., Awaitable[T]],
        *details: object,
        given: Given | None = None,
        is_act: bool = False,
        recorded: bool = True,
    ) -> Pending[T]:
        journal, options = self._journal, self._options
        if not on_loop():  # a lambda that a step called in a thread. Its entry is found when it is awaited
            return later(
                partial(self._begin, kind, name, body, *details, given=given, is_act=is_act, recorded=recorded)
            )
        if options is not _NO_OPTIONS:
            _check_options(options, kind, body)
        operation = journal.begin(kind, name, given, recorded=recorded)
        operation.is_act = is_act
        if journal.claim.traceparent and tracing.is_on():
            body = partial(_traced, body)
        performing = journal.perform(operation, body, details)
        return cleanup.undo_at(journal, operation, performing) if options.undo and journal.claim.ending else performing


async def later(begin: Callable[[], Pending[T]]) -> T:
    """Makes the call only when it is awaited."""
    return await begin()


def _check_options(options: CallOptions, kind: str, body: object) -> None:
    if options.undo and kind != "step":
        raise InvalidInput("Only a step or an effect can have an undo. A child undoes its own work.")
    if options.limits and kind not in STEP_KINDS:
        raise InvalidInput("Only a step, an effect or a routed call takes limits. A child has its own task's.")
    if options.connection is not None and body is not steps.step:
        raise InvalidInput("Only a step can have a connection, since no rollback takes anything else back.")


def _traced(
    body: Callable[..., Awaitable[T]], journal: Journal, operation: Operation, *details: object
) -> Awaitable[T]:
    return spans.step(journal, operation, partial(body, journal, operation, *details), effect=body is steps.effect)


def _ids(children: Iterable[str]) -> list[str]:
    if isinstance(children, str):
        raise InvalidInput("children must be a list of what `spawn` gave.")
    ids = [checks.identifier(child, "child") for child in children]
    if len(set(ids)) < len(ids):
        raise InvalidInput("children names the same child twice.")
    return ids


def _optional(name: str | None) -> str:
    return "" if name is None else checks.name(name, "name")


def _seconds(duration: Duration | None, field: str) -> float | None:
    return None if duration is None else checks.seconds(duration, field)
