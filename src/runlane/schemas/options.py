"""What callers hand to runlane: a task to enqueue, its budget and its retry policy."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Generic, Literal, NamedTuple, ParamSpec, Protocol, TypedDict, TypeVar
from uuid import UUID

from pydantic import BaseModel

from runlane.schemas import checks, values
from runlane.schemas.checks import Duration
from runlane.schemas.errors import InvalidInput
from runlane.schemas.flow import Limit, limits_in
from runlane.schemas.values.packing import pack_arguments

OnFailure = Literal["continue", "hold"]
Arguments = Mapping[str, Any] | BaseModel

P = ParamSpec("P")
C = TypeVar("C", contravariant=True)
Given = TypeVar("Given", covariant=True)
R = TypeVar("R", covariant=True)

DECLARATION = "__runlane_task__"
"""The attribute in which `@app.task` leaves a function's task name and queue."""
PLAIN_FUNCTION = "__runlane_function__"
"""The attribute in which a declared step keeps the function that takes no context."""


class UnnamedTenant(str):
    """The `default` of a task that names no tenant, and so takes that of the handler which enqueues it."""


@dataclass(frozen=True)
class BoundTask(Generic[R]):
    """A task with its arguments, as `with_args` gives it."""

    name: str
    args: Mapping[str, Any]
    queue: str | None
    restore: Callable[[str, str | None], R] = field(repr=False)
    """Makes the handler's result from its stored JSON and types."""


class TaskFunction(Protocol[C, P, Given, R]):
    """A function with `@app.task`. It takes a context `C`, a call gives `Given`, and the task's result is `R`."""

    __name__: str

    def __call__(self, ctx: C, /, *args: P.args, **kwargs: P.kwargs) -> Given: ...

    def with_args(self, /, *args: P.args, **kwargs: P.kwargs) -> BoundTask[R]:
        """The task with these arguments, for `enqueue` or `spawn`. Nothing runs yet."""
        ...


class Returning(Protocol[R]):
    """Any function with `@app.task` whose result is `R`."""

    @property
    def with_args(self) -> Callable[..., BoundTask[R]]: ...


TaskRef = str | Returning[Any]


@dataclass(frozen=True, slots=True)
class Retry:
    """`attempts` counts the first. The wait doubles from `delay` up to `max_delay`, plus up to a quarter at random.

    `on` says which errors are worth another attempt: a class, a tuple of them, or a function of the error.
    """

    attempts: int = 3
    delay: Duration = 1.0
    max_delay: Duration = 3600.0
    on: type[BaseException] | tuple[type[BaseException], ...] | Callable[[Any], object] = BaseException

    def __post_init__(self) -> None:
        checks.integer(self.attempts, "attempts", least=1)
        checks.seconds(self.delay, "delay")
        checks.seconds(self.max_delay, "max_delay")
        if not all(map(_is_error_class, self.on) if isinstance(self.on, tuple) else [callable(self.on)]):
            raise InvalidInput(f"on must be an exception class, a tuple of them or a function, not {self.on!r:.80}.")

    def covers(self, error: BaseException) -> bool:
        if isinstance(self.on, tuple) or _is_error_class(self.on):
            members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
            return isinstance(error, self.on) or (bool(members) and all(map(self.covers, members)))  # type: ignore[arg-type]
        return bool(self.on(error))

    def backoff(self, earlier_failures: int) -> float:
        delay = checks.seconds(self.delay, "delay")
        ceiling = max(checks.seconds(self.max_delay, "max_delay"), delay)
        return min(delay * 2.0 ** min(earlier_failures, 64), ceiling) * random.uniform(1, 1.25)


class CallOptions(NamedTuple):
    """A step's or an effect's own policy, checked. What is None is the task's."""

    retry: Retry | None = None
    seconds: float | None = None
    undo: Callable[..., object] | None = None
    identity: object = None
    limits: tuple[Limit, ...] | None = None
    connection: object = None

    def over(self, others: "CallOptions") -> "CallOptions":
        both = CallOptions(*(other if own is None else own for own, other in zip(self, others, strict=True)))  # type: ignore[arg-type]
        if self.limits is None or others.limits is None:
            return both
        return both._replace(limits=limits_in({*self.limits, *others.limits}))  # no caller gets around a step's own


def call_options(
    retry: Retry | None, timeout: Duration | None, undo: object, identity: object, limits: object, connection: object
) -> CallOptions:
    if undo is not None and not callable(undo):
        raise InvalidInput(f"undo must be a function that takes the result, not a {type(undo).__name__}.")
    seconds = None if timeout is None else checks.seconds(timeout, "timeout", positive=True)
    under = None if limits is None else limits_in(limits, for_step=True)
    return CallOptions(retry_policy(retry), seconds, getattr(undo, PLAIN_FUNCTION, undo), identity, under, connection)


def retry_policy(retry: object) -> Retry | None:
    if retry is not None and not isinstance(retry, Retry):
        raise InvalidInput(f"retry must be a Retry, such as Retry(attempts=5), not {retry!r:.80}.")
    return retry


def _is_error_class(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseException)


@dataclass(frozen=True, slots=True)
class Budget:
    """Covers all of a task's attempts and children. None is unlimited. `on_exhausted="ask"` asks for a top-up."""

    tokens: int | None = None
    tool_calls: int | None = None
    cost: float | Decimal | None = None
    on_exhausted: Literal["fail", "ask"] = "fail"

    def __post_init__(self) -> None:
        self.limits()
        checks.choice(self.on_exhausted, "on_exhausted", among=("fail", "ask"))

    def limits(self) -> dict[str, str]:
        given = {"tokens": self.tokens, "tool_calls": self.tool_calls, "cost": self.cost}
        return {name: f"{checks.amount(limit, name):f}" for name, limit in given.items() if limit is not None}


class TaskOptions(TypedDict, total=False):
    """The options of `NewTask`, for the methods that pass them on."""

    tenant: str
    session: str | UUID | None
    key: str | UUID | None
    queue: str | None
    priority: int
    run_at: datetime | Duration | None
    deadline: datetime | Duration | None
    budget: Budget | None
    on_failure: OnFailure
    created_by: str | None
    tags: Sequence[str]


@dataclass(slots=True)
class NewTask:
    """One task for `enqueue_many`. `run_at` and `deadline` are moments, or durations from now."""

    name: TaskRef | BoundTask[Any]
    args: Arguments | None = None
    _: KW_ONLY
    tenant: str = UnnamedTenant("default")
    session: str | UUID | None = None
    key: str | UUID | None = None
    queue: str | None = None
    priority: int = 0
    run_at: datetime | Duration | None = None
    deadline: datetime | Duration | None = None
    budget: Budget | None = None
    on_failure: OnFailure = "continue"
    created_by: str | None = None
    tags: Sequence[str] = ()

    def spelt_out(self) -> "NewTask":
        """A copy whose name is text, with the args and the queue that came with its function."""
        task, args = self.name, self.args
        if not isinstance(task, BoundTask):
            name, queue = (task, None) if isinstance(task, str) else _declaration(task)
        elif args is None:
            name, queue, args = task.name, task.queue, task.args
        else:
            raise InvalidInput(f"{task.name!r} has its args from `with_args`, so it takes no others.")
        args = dict(args) if isinstance(args, Mapping) else args
        return replace(self, name=name, args=args, queue=queue if self.queue is None else self.queue)


def task_row(task: NewTask, task_id: str, limit: int = values.MAX_BYTES) -> dict[str, Any]:
    """`task`, checked, as `runlane.insert_tasks` reads it. What is left at its default is left out."""
    name, queue = (task.name, None) if isinstance(task.name, str) else _declaration(task.name)
    row: dict[str, Any] = {
        "id": task_id,
        "name": checks.name(name, "name"),
        "tenant": "default" if type(task.tenant) is UnnamedTenant else checks.name(task.tenant, "tenant"),
        "args": "{}",
    }
    if task.args is not None:
        row["args"], types = pack_arguments(task.args, limit)
        if types is not None:
            row["arg_types"] = types
    if task.session is not None:
        row["session"] = checks.name(task.session, "session")
    if task.key is not None:
        row["key"] = checks.name(task.key, "key")
    if task.queue is not None or queue is not None:
        row["queue"] = checks.queue(queue if task.queue is None else task.queue)
    if task.priority != 0:
        row["priority"] = checks.integer(task.priority, "priority", least=-(2**31))
    if task.run_at is not None:
        row |= _when(task.run_at, "run_at")
    if task.deadline is not None:
        row |= _when(task.deadline, "deadline")
    if task.budget is not None:
        if not isinstance(task.budget, Budget):
            raise InvalidInput(f"budget must be a Budget, not {type(task.budget).__name__}.")
        row |= {"budget": task.budget.limits(), "budget_asks": task.budget.on_exhausted == "ask"}
    if holds(task.on_failure):
        row["hold_on_failure"] = True
    if task.created_by is not None:
        row["created_by"] = checks.name(task.created_by, "created_by")
    if task.tags != () and (tags := checks.tags(task.tags)):
        row["tags"] = tags
    return row


def holds(on_failure: object) -> bool:
    if on_failure not in ("continue", "hold"):
        raise InvalidInput(f"on_failure must be 'continue' or 'hold', not {on_failure!r:.80}.")
    return on_failure == "hold"


def _declaration(function: object) -> tuple[str, str | None]:
    try:
        return getattr(function, DECLARATION)  # type: ignore[no-any-return]
    except AttributeError:
        raise InvalidInput(f"name must be text or a function with @app.task, not {function!r:.80}.") from None


def _when(value: object, option: str) -> dict[str, object]:
    """A moment as ISO text, or a duration as seconds, which the database adds to its own clock."""
    if isinstance(value, (timedelta, int, float)):
        return {f"{option}_seconds": checks.seconds(value, option)}
    return {option: checks.moment(value, option).isoformat()}
