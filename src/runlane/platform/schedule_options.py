"""A schedule given in Python, by `@app.schedule` or `set_schedule`."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, TypedDict, cast

from runlane.platform import features
from runlane.schemas.errors import InvalidInput
from runlane.schemas.options import Arguments, Budget, NewTask, TaskRef, task_row

if TYPE_CHECKING:
    from runlane.goals.plans import Plan
    from runlane.schemas.schedules import Schedule

Length = str | float | timedelta


class ScheduleOptions(TypedDict, total=False):
    cron: str
    every: Length
    at: datetime | str
    timezone: str
    start: datetime | str
    end: datetime | str
    jitter: Length
    grace: Length
    misfire: Literal["run_latest", "run_all", "skip", "prompt"]
    max_catch_up: int
    overlap: Literal["allow", "skip", "queue"]
    tenant: str
    queue: str
    priority: int
    budget: Budget | Mapping[str, Any]
    deadline: Length
    goal: Mapping[str, Any]


def schedule_of(id: str | None, task: "TaskRef | Plan", args: Arguments | None, options: ScheduleOptions) -> "Schedule":
    """Without an id, it is named after its task."""
    for feature in features.parts("schedules"):
        task, options = feature.as_task(task, options)
    row = task_row(NewTask(cast(TaskRef, task)), "")
    entry = {"id": row["name"] if id is None else id, "task": row["name"], "args": args, "queue": row.get("queue")}
    entry |= options
    if isinstance(budget := entry.get("budget"), Budget):
        if budget.on_exhausted == "ask":
            raise InvalidInput("A schedule's budget cannot ask for a top-up.")
        entry["budget"] = {"tokens": budget.tokens, "tool_calls": budget.tool_calls, "cost": budget.cost}
    return checked(entry)


def checked(entry: Mapping[str, Any]) -> "Schedule":
    """`entry` is as in the file for `apply`."""
    from runlane.scheduler.timetable import check_fires  # slow to import
    from runlane.schemas.schedules import Schedule

    schedule = features.extended("schedules", Schedule).parse(entry)
    check_fires(schedule, datetime.now(UTC))
    return schedule
