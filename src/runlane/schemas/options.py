"""What callers hand to runlane: a task to enqueue, its budget and its retry policy."""

import random
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel

from runlane.schemas import checks, values
from runlane.schemas.checks import Duration
from runlane.schemas.errors import InvalidInput

OnFailure = Literal["continue", "hold"]
TaskRef = str | Callable[..., object]
Arguments = Mapping[str, Any] | BaseModel

DECLARATION = "__runlane_task__"
"""The attribute in which `@app.task` leaves a function's task name and queue."""


@dataclass(frozen=True, slots=True)
class Retry:
    """`attempts` counts the first. The wait doubles from `delay` up to `max_delay`, plus up to a quarter at random."""

    attempts: int = 3
    delay: Duration = 1.0
    max_delay: Duration = 3600.0

    def __post_init__(self) -> None:
        checks.integer(self.attempts, "attempts", least=1)
        checks.seconds(self.delay, "delay")
        checks.seconds(self.max_delay, "max_delay")

    def backoff(self, earlier_failures: int) -> float:
        delay = checks.seconds(self.delay, "delay")
        ceiling = max(checks.seconds(self.max_delay, "max_delay"), delay)
        return min(delay * 2.0 ** min(earlier_failures, 64), ceiling) * random.uniform(1, 1.25)


@dataclass(frozen=True, slots=True)
class Budget:
    """Covers all of a task's attempts and children. None is unlimited. `on_exhausted="ask"` asks for a top-up."""

    tokens: int | None = None
    tool_calls: int | None = None
    cost: float | Decimal | None = None
    on_exhausted: Literal["fail", "ask"] = "fail"

    def __post_init__(self) -> None:
        self.limits()
        if self.on_exhausted not in ("fail", "ask"):
            raise InvalidInput(f"on_exhausted must be 'fail' or 'ask', not {self.on_exhausted!r:.80}.")

    def limits(self) -> dict[str, str]:
        given = {"tokens": self.tokens, "tool_calls": self.tool_calls, "cost": self.cost}
        return {name: f"{checks.amount(limit, name):f}" for name, limit in given.items() if limit is not None}


@dataclass(slots=True)
class NewTask:
    """One task for `enqueue_many`. `run_at` and `deadline` are moments, or durations from now."""

    name: TaskRef
    args: Arguments | None = None
    _: KW_ONLY
    tenant: str = "default"
    session: str | None = None
    key: str | None = None
    queue: str | None = None
    priority: int = 0
    run_at: datetime | Duration | None = None
    deadline: datetime | Duration | None = None
    budget: Budget | None = None
    on_failure: OnFailure = "continue"
    created_by: str | None = None


def task_row(task: NewTask, task_id: str, limit: int = values.MAX_BYTES) -> dict[str, Any]:
    """`task`, checked, as `runlane.insert_tasks` reads it. What is left at its default is left out."""
    name, queue = (task.name, None) if isinstance(task.name, str) else _declaration(task.name)
    row: dict[str, Any] = {
        "id": task_id,
        "name": checks.name(name, "name"),
        "tenant": checks.name(task.tenant, "tenant"),
        "args": "{}" if task.args is None else _arguments(task.args, limit),
    }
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


def _arguments(args: object, limit: int) -> str:
    text = values.encode(dict(args) if isinstance(args, Mapping) else args, "args", limit=limit)
    if not text.startswith("{"):
        raise InvalidInput(f"args must map the handler's parameter names to values, not be a {type(args).__name__}.")
    return text


def _when(value: object, field: str) -> dict[str, object]:
    """A moment as ISO text, or a duration as seconds, which the database adds to its own clock."""
    if isinstance(value, (timedelta, int, float)):
        return {f"{field}_seconds": checks.seconds(value, field)}
    return {field: checks.moment(value, field).isoformat()}
