"""Checks for callers' arguments. Each names the field that it refuses, and `fields` makes pydantic types of them.

They are plain functions because they run on every enqueue and step, and word their refusals for people.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeGuard
from uuid import UUID
from zoneinfo import available_timezones

from runlane.schemas.errors import InvalidInput, NotFound
from runlane.schemas.spec import key_advice, not_among
from runlane.schemas.values import text_fault

Duration = float | timedelta

MAX_NAME = 256
MAX_TAGS = 20
_LONGEST_DURATION = timedelta(days=36_500).total_seconds()
_QUEUE = re.compile(r"[A-Za-z0-9_-]{1,64}")  # a queue is also part of a broker's topic name
_NOT_PLACES = {"localtime", "posixrules", "Factory"}  # `localtime` would differ from one scheduler's host to the next
_OFFSET = re.compile(r"(?:utc|gmt)?_?([-+][0-9]{1,2})(?::00|(?<=[0-9]{2})00)?")
_PLACE = re.compile(r"(Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific)/")


def text(value: object, field: str, *, limit: int) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{field} must be text, not {type(value).__name__}.")
    if len(value) > limit:
        raise InvalidInput(f"{field} has {len(value):,} characters; the limit is {limit:,}.")
    if fault := text_fault(value):
        raise InvalidInput(f"{field} {fault}.")
    return _plain(value)


def _plain(value: str) -> str:
    """A member of an enum equals its value, but may be formatted as its name."""
    return str.__str__(value)


def name(value: object, field: str) -> str:
    if type(value) is str and value.isprintable() and 0 < len(value) <= MAX_NAME:
        return value
    if isinstance(value, UUID) and field in ("key", "session"):
        return str(value)
    if checked := text(value, field, limit=MAX_NAME):
        return checked
    raise InvalidInput(f"{field} is empty.")


def declared_name(value: object, field: str) -> str:
    if (given := name(value, field)).startswith("runlane."):
        raise InvalidInput(f"{field} starts with 'runlane.', which is kept for runlane's own tasks.")
    return given


def sentence(value: object, field: str, *, limit: int = 2000) -> str:
    if (checked := text(value, field, limit=limit)).strip():
        return checked
    raise InvalidInput(f"{field} is empty.")


def note(value: object) -> str | None:
    return None if value is None else text(value, "note", limit=10_000)


def flag(value: object, field: str) -> bool:
    """Strict, since the text "no" is true."""
    if not isinstance(value, bool):
        raise InvalidInput(f"{field} must be True or False, not {value!r:.80}.")
    return value


def choice(value: object, field: str, *, among: Iterable[str]) -> str:
    """The value, if it is one of those words or of an enum's. A refusal suggests the nearest."""
    names = list(map(str, among))
    if isinstance(value, str) and value in names:
        return _plain(value)
    raise InvalidInput(not_among(value, field, names))


def queue(value: object, field: str = "queue") -> str:
    if not isinstance(value, str) or not _QUEUE.fullmatch(value):
        raise InvalidInput(f"{field} must be 1 to 64 letters, digits, '-' or '_', not {value!r:.80}.")
    return _plain(value)


def identifier(value: object, noun: str) -> str:
    """The canonical form of an id. Text that is no id names nothing, so it is `NotFound` like any unknown id."""
    if not isinstance(value, (str, UUID)):
        raise InvalidInput(f"The {noun} id must be text, not {type(value).__name__}.")
    try:
        return str(UUID(str(value).strip()))
    except ValueError:
        raise NotFound(f"There is no {noun} {value!r:.80}.") from None


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def integer(value: object, field: str, *, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise InvalidInput(f"{field} must be a whole number from {least:,} to {most:,}, not {value!r:.80}.")
    return int(value)


def amount(value: object, field: str) -> Decimal:
    """Exact, so that ten charges of 0.1 fit a budget of 1."""
    if is_number(value) or isinstance(value, Decimal):
        exact = Decimal(str(value))
        if exact.is_finite() and 0 <= exact < 10**18:
            return exact
    raise InvalidInput(f"{field} must be a finite number that is not negative, not {value!r:.80}.")


def seconds(value: object, field: str, *, positive: bool = False) -> float:
    count = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(count, bool) or not isinstance(count, (int, float)):
        raise InvalidInput(f"{field} must be seconds or a timedelta, not {type(value).__name__}.")
    if not 0 <= count <= _LONGEST_DURATION or (positive and not count):  # NaN fails the comparison
        least = "more than 0" if positive else "at least 0"
        raise InvalidInput(f"{field} must be {least} seconds and at most 100 years, not {value!r:.80}.")
    return float(count)


def moment(value: object, field: str) -> datetime:
    if not isinstance(value, datetime):
        raise InvalidInput(f"{field} must be a datetime with a time zone, not {type(value).__name__}.")
    if value.utcoffset() is None:
        raise InvalidInput(f"{field} is a naive datetime; give it a time zone.")
    if not 1 < value.year < 9999:
        raise InvalidInput(f"{field} must lie between the years 2 and 9998.")
    return value.astimezone(UTC)


def zone_name(value: object, field: str) -> str:
    """The IANA name of a zone, from that in any letter case, from Windows' name, or from an offset such as UTC+8."""
    key = name(value, field).strip().lower().replace(" ", "_")
    if key in ("utc", "z"):
        return "UTC"
    if key.endswith("_time"):
        from tzlocal.windows_tz import win_tz

        key = next((zone.lower() for it, zone in win_tz.items() if it.lower().replace(" ", "_") == key), key)
    if key in (zones := _zones()):
        return zones[key]
    if offset := _OFFSET.fullmatch(key):
        east = int(offset[1])
        if fixed := zones.get(f"etc/gmt{-east:+}" if east else "utc"):  # IANA's sign is the reverse
            return fixed
    # Names that merely look alike can be hours apart, so only a slip of the finger gets a guess.
    region, _, city = key.rpartition("/")
    places = [zone for zone in sorted(zones.values()) if _PLACE.match(zone) and zone.lower().startswith(region[:3])]
    cities = {zone.lower().rpartition("/")[2]: zone for zone in places}
    near = get_close_matches(city, cities, n=1, cutoff=0.86 if region else 1)
    advice = f"Did you mean {cities[near[0]]!r}?" if near else "Use a name such as Europe/Berlin or UTC."
    raise InvalidInput(f"{field} {value!r:.80} is not a known time zone. {advice}")


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones() - _NOT_PLACES}


def listed(items: Any, field: str) -> list[Any]:
    if isinstance(items, (str, bytes, Mapping)) or not isinstance(items, Iterable):
        raise InvalidInput(f"{field} must be a list, not {items!r:.80}.")
    return list(items)


def names(items: object, field: str) -> tuple[str, ...]:
    return tuple(name(each, field) for each in listed(items, field))


def tags(items: object, field: str = "tags") -> list[str]:
    if len(given := listed(items, field)) > MAX_TAGS:
        raise InvalidInput(f"{field} has {len(given):,} tags; the limit is {MAX_TAGS}.")
    for tag in names(given, f"Each of {field}"):
        if "," in tag or tag != tag.strip() or not tag.isprintable():  # a query parts them with commas
            raise InvalidInput(f"The tag {tag!r:.80} has a comma, a control character or a space at an end.")
    return sorted(set(given))


def keyed(data: object, field: str, *, required: Iterable[str], optional: Iterable[str] = ()) -> dict[str, Any]:
    """A mapping with only known keys, since a misspelt one would otherwise be ignored."""
    known = [*required, *optional]
    if not isinstance(data, Mapping):
        raise InvalidInput(f"{field} must be a mapping with the keys {', '.join(known)}, not {data!r:.80}.")
    for key in data:
        if key not in known:
            raise InvalidInput(f"{field} has the key {key!r:.80}, which is not known.{key_advice(str(key), known)}")
    if missing := [key for key in required if key not in data]:
        raise InvalidInput(f"{field} lacks the key {missing[0]!r}.")
    return dict(data)
