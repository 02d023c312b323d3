"""What an async handler is given: the facts of its run, and its durable operations.

Each method takes its key when it is called, not when it is awaited, so calls gathered in one place keep their order.
"""

import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from runlane.decisions.decision import Ask, Decision, Guard
from runlane.decisions.judge import Criterion, Judgement
from runlane.decisions.questions import Noul, Question
from runlane.routing.request import Call, Options, checked
from runlane.schemas import checks, values
from runlane.schemas.checks import Duration
from runlane.schemas.decisions import Risk
from runlane.schemas.errors import InvalidInput
from runlane.schemas.ids import new_id
from runlane.schemas.options import Arguments, NewTask, TaskRef, task_row
from runlane.telemetry import tracing
from runlane.workers import deciding, naming, records, spans, steps, waits
from runlane.workers.journal import Journal
from runlane.workers.naming import Operation
from runlane.workers.records import Child
from runlane.workers.waits import Need, Verdict

P = ParamSpec("P")
T = TypeVar("T")
Pending = Coroutine[Any, Any, T]


class RunFacts:
    """What both kinds of context know without asking the ledger."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        claim = journal.claim
        self.task_id: str = claim.task_id
        self.tenant: str = claim.tenant
        self.session: str | None = claim.session
        self.attempt: int = claim.attempt
        self.created_by: str | None = claim.created_by

    @property
    def scheduled_fire_time(self) -> datetime | None:
        planned = self._journal.claim.scheduled_fire_time
        return datetime.fromisoformat(planned).astimezone(UTC) if planned else None

    @property
    def stopping(self) -> bool:
        """True once the run was cancelled, timed out or lost. Long loops in threads should ask this."""
        return self._journal.closed

    def idempotency_key(self, name: str) -> str:
        """A key for outside systems, for the step or effect of that name that is running, or else the next one."""
        _, path, occurrence = self._journal.names.current_or_next(checks.name(name, "name"), self._journal.is_running)
        return str(uuid.uuid5(uuid.UUID(self.task_id), f"{path}#{occurrence}"))


class Context(RunFacts):
    @overload
    def step(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> Pending[T]: ...
    @overload
    def step(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Pending[T]: ...
    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Pending[Any]:
        """Calls `fn` and stores its result, which later attempts replay. A crash before that calls it again."""
        return self._begin("step", checks.name(name, "name"), steps.step, _bound(fn, args, kwargs))

    @overload
    def effect(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> Pending[T]: ...
    @overload
    def effect(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Pending[T]: ...
    def effect(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Pending[Any]:
        """As `step`, but any end other than a return or `NotPerformed` sends the task to a person for review."""
        return self._begin("step", checks.name(name, "name"), steps.effect, _bound(fn, args, kwargs))

    def approval(
        self,
        name: str,
        details: object = None,
        *,
        expires: Duration | None = None,
        approvers: Iterable[str] | None = None,
        quorum: int = 1,
        allow_creator: bool = False,
    ) -> Pending[Verdict]:
        """Waits for people to approve exactly these `details`."""
        barred = None if checks.flag(allow_creator, "allow_creator") else self.created_by
        request = waits.approval_request(checks.name(name, "name"), details, approvers, quorum, barred)
        return self._begin("approval", name, waits.approval, request, _seconds(expires, "expires"))

    def sleep(self, duration: Duration, *, name: str | None = None) -> Pending[None]:
        """A durable timer."""
        return self._begin("sleep", _optional(name), waits.sleep, checks.seconds(duration, "duration"))

    def wait_for(self, name: str, *, timeout: Duration | None = None) -> Pending[Any]:
        """The value of the next signal of that name, even one sent earlier. Raises `TimeoutError`."""
        return self._begin("signal", checks.name(name, "name"), waits.signal, name, _seconds(timeout, "timeout"))

    def spawn(
        self, /, task: TaskRef, args: Arguments | None = None, *, name: str | None = None, **options: Any
    ) -> Pending[Child]:
        """Enqueues a child once, however often this is replayed. `options` are those of `enqueue`."""
        if options.setdefault("tenant", self.tenant) != self.tenant:
            raise InvalidInput("tenant must be the parent's own: a child never crosses tenants.")
        child = task_row(NewTask(task, args, **options), new_id(), self._journal.link.payloads.limit)
        return self._begin("spawn", _optional(name) or child["name"], records.spawn, child)

    def join(self, children: Iterable[str], *, need: Need = "all") -> Pending[list[Any]]:
        """The results of the children that succeeded, in the order given. Raises `ChildFailed` if too few can."""
        if isinstance(children, str):
            raise InvalidInput("children must be a list of what `spawn` gave.")
        ids = [checks.identifier(child, "child") for child in children]
        if len(set(ids)) < len(ids):
            raise InvalidInput("children names the same child twice.")
        count = waits.needed(need, len(ids))
        return self._begin("join", waits.digest_of([sorted(ids), count])[:16], waits.join, ids, count, exclusive=False)

    def spend(
        self, *, tokens: int = 0, tool_calls: int = 0, cost: float | Decimal = 0, name: str | None = None
    ) -> Pending[None]:
        """Charges the task's budgets, once. Raises `BudgetExceeded`, and then charges nothing."""
        amounts = {"tokens": tokens, "tool_calls": tool_calls, "cost": cost}
        charge = {measure: f"{checks.amount(amount, measure):f}" for measure, amount in amounts.items()}
        return self._begin("spend", _optional(name), records.spend, charge, exclusive=False)

    def emit(self, event: object, *, name: str | None = None) -> Pending[None]:
        """Appends to the task's progress stream, once."""
        return self._begin("emit", _optional(name), records.emit, values.encode(event, "event"), exclusive=False)

    def artifact(self, name: str, data: bytes | str) -> Pending[None]:
        """Stores a file under the task. The same name again replaces it."""
        content = values.file_content(data, "data", limit=self._journal.link.payloads.limit)
        textual = isinstance(data, str)
        return self._begin(
            "artifact", "", records.artifact, checks.name(name, "name"), content, textual, exclusive=False
        )

    def decide(
        self,
        point: str,
        question: Question,
        state: object,
        *,
        baseline: Any,
        risk: Risk | None = None,
        guard: Guard | None = None,
        name: str | None = None,
    ) -> Pending[Decision]:
        """Answers a question about `state` by the point's policy, which may leave it at `baseline`. It is a step."""
        ask = Ask(question, baseline, guard)
        return self._begin(deciding.KIND, _step_at(point, name), deciding.decide, point, ask, state, risk)

    def decide_many(
        self, point: str, asks: Mapping[str, Ask], state: object, *, risk: Risk | None = None, name: str | None = None
    ) -> Pending[dict[str, Decision]]:
        """Several questions on one state, in one request."""
        return self._begin("decide_many", _step_at(point, name), deciding.decide_many, point, asks, state, risk)

    def judge(
        self,
        point: str,
        criteria: Mapping[str, Criterion | Noul],
        state: object,
        *,
        baseline: bool,
        risk: Risk | None = None,
        name: str | None = None,
    ) -> Pending[Judgement]:
        """Whether `state` meets every criterion."""
        return self._begin("judge", _step_at(point, name), deciding.judge, point, criteria, state, baseline, risk)

    def route(
        self,
        route: str,
        messages: Sequence[object],
        call: Call[T],
        *,
        name: str | None = None,
        **options: Unpack[Options],
    ) -> Pending[T]:
        """Gives `call(model)` for the first of the route's candidates that answers. It is a step, with a receipt."""
        from runlane.workers import routes

        asked = checked(route, messages, call, options)
        return self._begin("route", _optional(name) or route, routes.route, asked)

    def _begin(
        self, kind: str, name: str, body: Callable[..., Awaitable[T]], *details: object, exclusive: bool = True
    ) -> Pending[T]:
        # Off the loop, this is a lambda that a step called in a thread. Its key is taken when it is awaited.
        take_key = partial(self._journal.names.next, kind, name, exclusive=exclusive)
        return self._perform(take_key() if naming.on_loop() else take_key, body, details)

    async def _perform(
        self, key: Operation | Callable[[], Operation], body: Callable[..., Awaitable[T]], details: tuple[object, ...]
    ) -> T:
        operation = key if isinstance(key, Operation) else key()
        with self._journal.working(operation):
            if self._journal.claim.traceparent and tracing.is_on():
                work = partial(body, self._journal, operation, *details)
                return await spans.step(self._journal, operation, work, effect=body is steps.effect)
            return await body(self._journal, operation, *details)


def _bound(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> partial[Any]:
    if not callable(fn):
        raise InvalidInput(
            f"fn is a {type(fn).__name__}. Pass the function and then its arguments, without calling it."
        )
    return partial(fn, *args, **kwargs)


def _optional(name: str | None) -> str:
    return "" if name is None else checks.name(name, "name")


def _step_at(point: str, name: str | None) -> str:
    checks.name(point, "point")
    return _optional(name) or point


def _seconds(duration: Duration | None, field: str) -> float | None:
    return None if duration is None else checks.seconds(duration, field)
