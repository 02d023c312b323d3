"""Schedules that are declared in Python, by `@app.schedule` or `set_schedule`."""

import logging
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, Any, Literal, TypedDict, cast

from runlane.ledger.ops import Op
from runlane.ledger.slots import schedules as ledger
from runlane.platform import features
from runlane.schemas.errors import InvalidInput
from runlane.schemas.options import Arguments, Budget, NewTask, Retry, TaskRef, task_row

if TYPE_CHECKING:
    from runlane.goals.plans import Plan
    from runlane.schemas.schedules import Schedule

log = logging.getLogger("runlane.scheduler")

_LEFT_ALONE = (
    "The app's declaration of schedule %r is not stored: a file overrides it, or it was removed. "
    "`runlane schedules resume` brings back one that was removed."
)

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
    timeout: Length
    retry: Retry | Mapping[str, Any]
    goal: Mapping[str, Any]
    args_env: Mapping[str, str]
    catch_up: bool
    calendar: str
    on_holiday: Literal["skip", "next", "previous"]
    after: str | Sequence[str]
    expect_by: str | timedelta | time
    description: str
    owner: str
    paused: bool
    renamed_from: str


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
    if isinstance(retry := entry.get("retry"), Retry):
        if retry.on is not BaseException:
            raise InvalidInput("A schedule's retry takes no `on`. Give that to the task.")
        entry["retry"] = {"attempts": retry.attempts, "delay": retry.delay, "max_delay": retry.max_delay}
    return checked(entry)


def checked(entry: Mapping[str, Any]) -> "Schedule":
    """`entry` is as in the file for `apply`."""
    from runlane.scheduler.timetable import check_fires  # slow to import
    from runlane.schemas.schedules import Schedule

    return check_fires(features.extended("schedules", Schedule).parse(entry))


def store(schedules: Sequence["Schedule"], task_names: Collection[str]) -> Op[None]:
    """Stores an app's schedules, as every worker does at its start.

    It removes nothing: during a rolling deploy, an old worker knows nothing of the new release's schedules.
    """
    declared = {(schedule.tenant, schedule.id) for schedule in schedules}
    if schedules:
        from runlane.scheduler import edits  # slow to import

        changes = yield from edits.change(
            edits.ids_in(schedules), lambda edit: [edit.declare(each) for each in schedules]
        )
        for schedule, change in zip(schedules, changes, strict=True):
            if change is None:
                log.warning(_LEFT_ALONE, schedule.id)
            elif change.action != "unchanged":
                log.info("Schedule %r was %sd.", change.id, change.action)
    for key, row in (yield from ledger.some([], also_from="app")).items():
        if key not in declared and row["task"] in task_names:
            log.warning("The app no longer declares schedule %r. It fires until `runlane schedules remove`.", key.id)
