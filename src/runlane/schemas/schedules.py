"""One entry of the `schedules` section: what runs, when, and what a missed slot means."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, time, timedelta
from enum import StrEnum
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator, model_validator

from runlane.schemas import checks, durations
from runlane.schemas.checks import MAX_NAME
from runlane.schemas.endpoints import Variable
from runlane.schemas.errors import InvalidInput
from runlane.schemas.fields import (
    Arguments,
    Count,
    Cron,
    Duration,
    Flag,
    Interval,
    Moment,
    Name,
    PositiveDuration,
    Priority,
    Queue,
    Zone,
    checked,
    moment,
)
from runlane.schemas.limits import BudgetLimits
from runlane.schemas.redaction import redact
from runlane.schemas.spec import SUBJECT, InvalidAt, Spec, listing, refuse

MAX_ID = MAX_NAME - len("-20261024T080005Z")  # a slot's session is named from the id and the time
FIRST_YEAR, LAST_YEAR = 1970, 8999  # zone rules are unreliable before; after, slot plus interval could leave `datetime`


class Misfire(StrEnum):
    RUN_LATEST = "run_latest"
    RUN_ALL = "run_all"
    SKIP = "skip"
    PROMPT = "prompt"


class Overlap(StrEnum):
    ALLOW = "allow"
    SKIP = "skip"
    QUEUE = "queue"


class RetrySpec(Spec):
    """What is left out is the task's own."""

    attempts: Count | None = None
    delay: Duration | None = None
    max_delay: Duration | None = None


def _expectation(value: object, field: str) -> str:
    text = value.strftime("%H:%M") if isinstance(value, time) else str(value).strip()
    if re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]", text):
        return text.zfill(5)
    if not re.fullmatch(r"[0-9.]+", text):  # 7 is more likely an hour than seconds
        with suppress(InvalidInput):
            return durations.written(durations.duration(value, field, positive=True))
    raise InvalidInput(f'{field} must be a time of day such as "07:00", or a duration such as 2h, not {text!r:.60}.')


def _others(value: object, field: str) -> list[str] | None:
    return sorted(set(checks.names([value] if isinstance(value, str) else value or (), field))) or None


class Schedule(Spec):
    """Exactly one of `cron`, `every` and `at` gives the slots. `start` and `end` are both inclusive."""

    id: Name
    task: Name
    args: Arguments = Field(default_factory=dict)
    args_env: dict[Name, Variable] | None = None
    tenant: Name = "default"
    queue: Queue | None = None
    priority: Priority = 0
    budget: BudgetLimits | None = None
    deadline: PositiveDuration | None = None
    timeout: PositiveDuration | None = None
    retry: RetrySpec | None = None
    goal: dict[str, Any] | None = None
    """The scheduler only stores it. The subclass that reads people's entries checks it."""

    cron: Cron | None = None
    every: Interval | None = None
    at: Moment | None = None
    timezone: Zone = "UTC"
    start: Moment | None = None
    end: Moment | None = None
    jitter: Duration = timedelta(0)

    grace: PositiveDuration = timedelta(seconds=60)
    misfire: Misfire = Misfire.RUN_LATEST
    max_catch_up: Count = 100
    overlap: Overlap = Overlap.ALLOW
    catch_up: Flag = False
    """When it is first stored, the slots since a past `start` or `at` count as missed."""

    calendar: Name | None = None
    on_holiday: Literal["skip", "next", "previous"] | None = None
    after: Annotated[list[str] | None, checked(_others)] = None
    expect_by: Annotated[str, checked(_expectation)] | None = None

    description: Annotated[str, checked(checks.sentence)] | None = None
    owner: Name | None = None
    paused: Flag = False
    renamed_from: Name | None = None

    _instead = {  # noqa: RUF012 - Spec declares it
        **dict.fromkeys(("enabled", "active"), "`paused: true` for a schedule that is off"),
        **dict.fromkeys(("suspend", "disabled"), "`paused`"),
        **dict.fromkeys(("tz", "crontz", "zone"), "`timezone`"),
        **dict.fromkeys(("schedule", "expression"), "`cron`"),
        **dict.fromkeys(("interval", "rate"), "`every`"),
        "name": "`id`",
        "command": "`task`, with the name of what runs",
        "concurrencypolicy": "`overlap`: allow for Allow, and skip for Forbid",
        "startingdeadlineseconds": "`grace`, with `misfire: skip`",
        "activedeadlineseconds": "`timeout`",
    }

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        for key, value in self.args.items():
            if value and value is not True and redact({key: value}) != {key: value}:
                refuse(
                    "looks like a secret, which whoever can view the schedule could read. Put it in a variable of the "
                    "worker's, and name that in args_env. If it is no secret, rename it or pass it that way too",
                    "args",
                    key,
                )
        return self

    @model_validator(mode="before")
    @classmethod
    def _times_in_its_zone(cls, data: Any) -> Any:
        """A fault is left for the field's own check to tell."""
        for key in ("at", "start", "end") if isinstance(data, Mapping) and "timezone" in data else ():
            with suppress(InvalidInput, KeyError):
                zone = ZoneInfo(checks.zone_name(data["timezone"], SUBJECT))
                data = {**data, key: moment(data[key], SUBJECT, zone, end_of_day=key == "end")}
        return data

    @field_validator("id")
    @classmethod
    def _leaves_room_for_the_slot(cls, value: str) -> str:
        if len(value) > MAX_ID:
            raise InvalidInput(
                f"{SUBJECT} has {len(value)} characters; the limit is {MAX_ID}, since each slot's session is named "
                "from it and the time."
            )
        return value

    @field_validator("at", "start", "end")
    @classmethod
    def _within_the_known_years(cls, value: datetime | None) -> datetime | None:
        if value and not FIRST_YEAR <= value.year <= LAST_YEAR:
            raise InvalidInput(f"{SUBJECT} must lie between the years {FIRST_YEAR} and {LAST_YEAR}.")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        triggers = [name for name in ("cron", "every", "at") if getattr(self, name) is not None]
        if not triggers:
            raise InvalidInput("A schedule needs one of cron, every and at.")
        if len(triggers) > 1:
            raise InvalidAt(f"A schedule takes one trigger, and this has {listing(triggers, 'and')}.", triggers[1])
        if self.start and self.end and self.end < self.start:
            raise InvalidAt("end is before start, so it never fires.", "end")
        if self.at and not (self.start or self.at) <= self.at <= (self.end or self.at):
            raise InvalidAt("at lies outside start and end, so it never fires.", "at")
        if self.deadline and self.jitter >= self.deadline:
            raise InvalidAt("jitter must be shorter than deadline, or a task could expire before it starts.", "jitter")
        if self.on_holiday and not self.calendar:
            raise InvalidAt("on_holiday needs a calendar, which says what the holidays are.", "on_holiday")
        if self.calendar and self.at:
            raise InvalidAt("A calendar is for cron and every. Give at the day that you mean.", "calendar")
        if both := self.args.keys() & (self.args_env or {}):
            raise InvalidAt(f"{min(both)!r} is in both args and args_env.", "args_env")
        if self.renamed_from == self.id:
            raise InvalidAt("renamed_from is its own id.", "renamed_from")
        return self
