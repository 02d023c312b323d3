"""What is new in an effect's arguments only because its turn is: the ids that were drawn for it, and the clock."""

import re
import time
from collections.abc import Set
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b
from typing import TypedDict
from uuid import UUID

_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,}", re.IGNORECASE)
_CLOCK = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_TIME = re.compile(
    rf"""(?<!\d)(?:
        (?P<day>\d{{4}}[-/]\d\d[-/]\d\d|20\d{{6}})(?:[T\ _-]?(?P<hour>{_CLOCK}|\d\d[-.]?\d\d[-.]?\d\d(?:\.?\d+)?Z?))?
        | (?P<today>{_CLOCK})
        | (?P<seconds>\d{{10}})(?:\.\d+|(?:\d{{3}}){{0,3}})
    )(?!\d)""",
    re.VERBOSE,
)
_DAY, _MINUTE = 86_400, 60
_MOST_TIMES = 1000
_FURTHEST = 400 * _DAY  # a number that is further from now is no time


class Time(TypedDict):
    """As `runlane.follow_the_clock` reads it."""

    digest: str
    ahead: float
    """In seconds, of the clock as the call is made."""
    unit: int
    """A day or a minute if it is a whole one, as the times that people choose are, and else 0."""


class FreshIds:
    """Those of one run. Each is known by eight digits at either end, since it may be cut short or run into a word."""

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._ends: set[str] = set()

    def add(self, ids: Set[str]) -> None:
        for it in map(UUID, ids - self._ids):
            self._ends |= {it.hex[-8:], str(it.int)[-12:]} | ({it.hex[:8]} if it.version != 7 else set())  # a time
        self._ids |= ids

    def __contains__(self, digits: str) -> bool:
        if digits[-12:] in self._ends:
            return True
        return any(digits[at : at + 8] in self._ends for at in range(min(len(digits), 64) - 7))


class Mask:
    """Takes them out of one call's texts, with each time. Only another call's can show that a time is a timestamp."""

    def __init__(self, ids: FreshIds, keys: Set[str], *, makes_ids: bool = False) -> None:
        """The ids that a task makes cannot be told from those that it has read, so then any may be new."""
        self._ids, self._keys, self._makes_ids = ids, keys, makes_ids
        self.has_ids = False
        self.times: list[Time] = []

    def __call__(self, text: str) -> str:
        return _TIME.sub(self._time, _ID.sub(self._id, text))

    def _id(self, found: re.Match[str]) -> str:
        if found[0] in self._keys:  # which no digest counts, so it makes no difference
            return "\0key"
        digits = found[0].replace("-", "").lower()
        if digits not in self._ids and (digits.isdecimal() or not self._makes_ids):
            return found[0]
        self.has_ids = True
        return "\0id"

    def _time(self, found: re.Match[str]) -> str:
        with suppress(ValueError, OverflowError):
            ahead, unit = _reading(found)
            if len(self.times) < _MOST_TIMES and (not found["seconds"] or abs(ahead) < _FURTHEST):
                digest = blake2b(found[0].encode(), digest_size=8).hexdigest()
                self.times.append({"digest": digest, "ahead": ahead, "unit": unit})
                return "\0time"
        return found[0]


def _reading(found: re.Match[str]) -> tuple[float, int]:
    """How far ahead it is, and its unit. One with no zone is local or in UTC, whichever is nearer to now."""
    now = time.time()
    if found["seconds"]:
        seconds, fraction = int(found["seconds"]), found[0][10:].strip(".0")
        return seconds - now, 0 if seconds % _MINUTE or fraction else _MINUTE
    hour = found["hour"] or found["today"]
    if hour and ":" not in hour:
        hour = re.sub(r"[-.]", "", hour)[:6] + "Z" * hour.endswith("Z")
    day = found["day"].replace("/", "-") if found["day"] else datetime.now(UTC).date()
    moment = datetime.fromisoformat(f"{day}T{hour or '00:00'}")
    unit = _DAY if not hour else 0 if moment.second or moment.microsecond else _MINUTE
    readings = moment.timestamp() - now, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now
    return min(readings, key=lambda ahead: abs(ahead + unit / 2)), unit
