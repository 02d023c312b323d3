"""A cron expression as a set of wall-clock readings, with no zone. cronsim reads the fields and matches the days.

A reading is a count of seconds since a wall clock showed 1970-01-01 00:00:00. Every matching day has the same times
of day, so readings are found and counted by arithmetic, a day at a time, however many each day holds.
"""

import re
from bisect import bisect_left
from datetime import date, datetime
from functools import lru_cache

from cronsim import CronSim, CronSimError

from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput, suggestion

DAY = 86_400
HORIZON_DAYS = 50 * 366  # the rarest day, 29 February on a given weekday, comes at most 40 years apart

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = (  # name, how many values it has, and what it takes
    ("second", 60, "0 to 59"),
    ("minute", 60, "0 to 59"),
    ("hour", 24, "0 to 23"),
    ("day-of-month", 31, "1 to 31, L for the last day, or LW for the last weekday"),
    ("month", 12, "1 to 12, or jan to dec"),
    ("day-of-week", 7, "0 to 7, sun to sat, 5L for the last Friday, or 1#2 for the second Monday"),
)
_UP_TO_SUNDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|[1-6])-sun\b")
_EPOCH_DAY = date(1970, 1, 1).toordinal()
_LAST_DAY = date.max.toordinal() - _EPOCH_DAY
_ANY_TIME = datetime(2000, 1, 1)  # noqa: DTZ001 - cronsim wants a starting point, even to parse


class CronPattern:
    def __init__(self, fields: list[str]) -> None:
        self._parsed = CronSim(" ".join(fields), _ANY_TIME)
        self._hours = sorted(self._parsed.hours)
        self._minutes = sorted(self._parsed.minutes)
        self._seconds = sorted(self._parsed.seconds)
        self._per_hour = len(self._minutes) * len(self._seconds)
        self._per_day = len(self._hours) * self._per_hour
        # Debian's test for a job that must run once on the day of a clock change, rather than follow real time.
        self.fixed_time = not fields[1].startswith("*") and not fields[2].startswith("*")

    def first(self, low: int, high: int) -> int | None:
        """The first matching reading with `low <= reading < high`."""
        first_day, time = divmod(low, DAY)
        passed = self._times_before(time)
        for day in range(first_day, min(high // DAY, _LAST_DAY) + 1):
            if passed < self._per_day and self._matches(day):
                reading = day * DAY + self._time_at(passed)
                return reading if reading < high else None
            passed = 0
        return None

    def count(self, low: int, high: int) -> int:
        """How many readings with `low <= reading < high` match."""
        if low >= high:
            return 0
        (first_day, first_time), (last_day, last_time) = divmod(low, DAY), divmod(high, DAY)
        total = self._per_day * sum(map(self._matches, range(first_day, last_day)))
        total += self._matches(last_day) * self._times_before(last_time)
        return total - self._matches(first_day) * self._times_before(first_time)

    def _matches(self, day: int) -> bool:
        when = date.fromordinal(_EPOCH_DAY + day)
        return when.month in self._parsed.months and self._parsed.match_day(when)

    def _times_before(self, time: int) -> int:
        hour, minute, second = time // 3600, time // 60 % 60, time % 60
        total = bisect_left(self._hours, hour) * self._per_hour
        if hour in self._parsed.hours:
            total += bisect_left(self._minutes, minute) * len(self._seconds)
            if minute in self._parsed.minutes:
                total += bisect_left(self._seconds, second)
        return total

    def _time_at(self, index: int) -> int:
        hour, rest = divmod(index, self._per_hour)
        minute, second = divmod(rest, len(self._seconds))
        return self._hours[hour] * 3600 + self._minutes[minute] * 60 + self._seconds[second]


def expression(value: object, field: str) -> str:
    """A valid expression, in lower case with single spaces, so that retyping one does not count as an edit."""
    text = " ".join(checks.text(value, field, limit=1000).lower().split())
    try:
        pattern(text)
    except InvalidInput as fault:
        raise InvalidInput(f"{field} {text!r:.80} {fault}") from None
    return text


@lru_cache(maxsize=16_384)
def pattern(text: str) -> CronPattern:
    """The pattern of text that `expression` gave."""
    if text.startswith("@") and text not in _ALIASES:
        advice = suggestion(text, _ALIASES) or f" The aliases are {', '.join(_ALIASES)}."
        raise InvalidInput(f"is not a known alias.{advice}")
    fields = _ALIASES.get(text, text).split()
    if len(fields) not in (5, 6):
        raise InvalidInput(
            f"has {len(fields)} field{'' if len(fields) == 1 else 's'}. It needs five "
            "(minute, hour, day-of-month, month, day-of-week), or six with seconds first."
        )
    if len(fields) == 5:
        fields.insert(0, "0")
    fields[5] = _UP_TO_SUNDAY.sub(r"\1-7", fields[5])  # cronsim reads `sun` as 0, which makes `fri-sun` run backwards
    for position, part in enumerate(fields):
        _check_field(position, part)
    try:
        parsed = CronPattern(fields)
    except CronSimError:  # each field is sound, so it is their combination that cronsim refuses
        parsed = None
    if parsed is None or parsed.first(0, HORIZON_DAYS * DAY) is None:
        raise InvalidInput("never fires: no date matches its day and month fields together.")
    return parsed


@lru_cache(maxsize=1024)
def _check_field(position: int, part: str) -> None:
    name, size, takes = _FIELDS[position]
    for step in map(int, re.findall(r"/([0-9]+)", part)):
        if not 1 <= step <= size:  # cron would run `*/90` once an hour, which nobody means
            advice = " For a longer interval, use `every`." if step else ""
            raise InvalidInput(f"has {part!r:.40} in its {name} field, where a step is from 1 to {size}.{advice}")
    try:
        CronSim(" ".join(part if index == position else "*" for index in range(6)), _ANY_TIME)
    except CronSimError:
        advice = ""
        if part == "?":
            advice = " Write * for any value."
        elif (short := re.sub(r"([a-z]{3})[a-z]+", r"\1", part)) != part and position >= 4:
            advice = f" Names have three letters, as in {short!r:.40}."
        elif "-" in part:
            advice = " A range runs from low to high."
        raise InvalidInput(f"has {part!r:.40} in its {name} field, which takes {takes}.{advice}") from None
