"""A trigger is a set of instants that can be searched and counted. Every range is `low <= instant < high`.

Triggers keep no position and read no clock, so schedules share them, and a restart cannot shift one.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from calendar import monthrange
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger
from apscheduler.triggers.interval import IntervalTrigger

from runlane.scheduler import clock
from runlane.schemas.cron import DAY, HORIZON_DAYS, pattern
from runlane.schemas.durations import CalendarInterval


class Trigger(ABC):
    days_off: "Trigger | None" = None
    """The slots that a calendar has taken out of this one."""

    @abstractmethod
    def first(self, low: int, high: int) -> int | None: ...

    def each(self, low: int, high: int) -> Iterator[int]:
        while low < high and (slot := self.first(low, high)) is not None:
            yield slot
            low = slot + 1

    def count(self, low: int, high: int) -> int:
        """A trigger that can fire more than once a day counts without visiting its slots."""
        return sum(1 for _ in self.each(low, high))

    def nominal(self, slot: int) -> int:
        """Where the slot lay before any calendar moved it."""
        return slot

    def meant_reading(self, slot: int, reading: int) -> int:
        """Where the clock jumped over its time, that is not the `reading` that it shows at the slot."""
        return reading

    def before(self, slot: int, gap: int = DAY) -> int | None:
        """`gap` is a guess at how far back that is."""
        while (found := self.first(max(slot - gap, 0), slot)) is None:
            if gap >= slot:
                return None
            gap *= 4
        return found if self.first(found + 1, slot) is None else self.start_of_newest(1, found, slot)

    def start_of_newest(self, wanted: int, low: int, high: int) -> int:
        """The oldest of the newest `wanted` slots in the range, or `low` if there are fewer."""
        reach = 1
        while self.count(max(low, high - reach), high) < wanted:
            if high - reach <= low:
                return low
            reach *= 8
        reaches = range(min(reach, high - low))
        return high - bisect_left(reaches, wanted, key=lambda back: self.count(high - back, high))


class Cron(Trigger):
    """Debian's rules. A wildcard job fires whenever the clock shows a matching time: twice in a repeated hour, and
    never in a skipped one. A fixed-time job fires when the clock first reaches or passes its time.
    """

    def __init__(self, expression: str, timezone: str) -> None:
        self._pattern = pattern(expression)
        self._zone = ZoneInfo(timezone)

    def first(self, low: int, high: int) -> int | None:
        for start, end, shift in clock.stretches(self._zone, low, min(high, low + HORIZON_DAYS * DAY)):
            reading = self._pattern.first(self._first_reading(start, shift), end + shift)
            if reading is not None:
                return max(start, reading - shift)
        return None

    def count(self, low: int, high: int) -> int:
        total = 0
        for start, end, shift in clock.stretches(self._zone, low, high):
            reading = self._first_reading(start, shift)
            if reading < start + shift:  # the skipped readings all land on one instant, which is one slot
                total += min(1, self._pattern.count(reading, start + shift + 1))
                reading = start + shift + 1
            total += self._pattern.count(reading, end + shift)
        return total

    def meant_reading(self, slot: int, reading: int) -> int:
        return self._pattern.first(self._first_reading(slot, reading - slot), reading + 1) or reading

    def _first_reading(self, start: int, shift: int) -> int:
        return clock.first_unseen_reading(self._zone, start) if self._pattern.fixed_time else start + shift


class Elapsed(Trigger):
    """Every `period` seconds of real time, `phase` seconds past each multiple of it."""

    def __init__(self, period: int, phase: int) -> None:
        self._period = period
        self._phase = phase
        self._trigger = IntervalTrigger(seconds=period, start_date=clock.moment(self._phase), timezone=UTC)

    def first(self, low: int, high: int) -> int | None:
        slot = clock.floor(self._trigger.get_next_fire_time(None, clock.moment(low)))
        return slot if slot < high else None

    def each(self, low: int, high: int) -> Iterator[int]:
        if low < high and (slot := self.first(low, high)) is not None:
            yield from range(slot, high, self._period)

    def count(self, low: int, high: int) -> int:
        return max(0, (self._phase - low) // self._period - (self._phase - high) // self._period)


class ByDate(Trigger):
    """Every so many days or months before and after `anchor`, at its local time of day.

    APScheduler drops a month that lacks the day, and a day that lacks the time. So it steps through bare dates only,
    by firsts of the month. A short month then gets its last day, and a clock change is met as by a fixed-time cron job.
    """

    def __init__(self, interval: CalendarInterval, anchor: int, timezone: str) -> None:
        self._interval = interval
        self._anchor = anchor
        self._zone = ZoneInfo(timezone)
        reading = anchor + clock.offset(self._zone, anchor)
        self._time = reading % DAY
        self._date = clock.moment(reading - self._time)
        self._trigger = CalendarIntervalTrigger(
            days=interval.days, months=interval.months, start_date=self._date.date(), timezone=UTC
        )

    def first(self, low: int, high: int) -> int | None:
        return next(self.each(low, high), None)

    def each(self, low: int, high: int) -> Iterator[int]:
        period = self._period_containing(clock.moment(low - 2 * DAY))
        while (slot := self._slot_of(period)) < high:
            if slot >= low:
                yield slot
                low = slot + 1
            period = self._trigger.get_next_fire_time(period, period)

    def count(self, low: int, high: int) -> int:
        first, end = (clock.first_unseen_reading(self._zone, instant) for instant in (low, high))
        # Where a zone skips a whole day, two slots can fall on one instant.
        if low >= high or not self._interval.days or (end - first) - (high - low) > DAY // 2:
            return super().count(low, high)
        origin, period = clock.floor(self._date) + self._time, self._interval.days * DAY
        moved = (low <= self._anchor < high) - (first <= origin < end)  # as in `_slot_of`
        return (origin - first) // period - (origin - end) // period + moved

    def meant_reading(self, slot: int, reading: int) -> int:
        return reading - (reading - self._time) % DAY

    def _period_containing(self, when: datetime) -> datetime:
        if days := self._interval.days:
            return self._date + timedelta(days=(when - self._date).days // days * days)
        origin, month = (each.year * 12 + each.month - 1 for each in (self._date, when))
        month -= (month - origin) % self._interval.months
        return datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC)

    def _slot_of(self, day: datetime) -> int:
        if self._interval.months:
            day = day.replace(day=min(self._date.day, monthrange(day.year, day.month)[1]))
        if day == self._date:  # the anchor is a slot even in the second pass of a repeated hour
            return self._anchor
        return clock.first_reaching(self._zone, clock.floor(day) + self._time)
