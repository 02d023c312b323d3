"""The names of time zones."""

from functools import cache
from zoneinfo import available_timezones

from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput, suggestion

_NOT_PLACES = {"localtime", "posixrules", "Factory"}  # `localtime` would differ from one scheduler's host to the next


def zone_name(value: object, field: str) -> str:
    """The IANA spelling of a zone's name, given in any letter case."""
    key = checks.name(value, field).strip().lower().replace(" ", "_")
    if key == "utc":
        return "UTC"
    names = _names()
    if key in names:
        return names[key]
    cities = (name for name in sorted(names.values()) if name.lower().endswith(f"/{key}"))
    near = next(cities, key.title())
    advice = suggestion(near, names.values()) or " Use a name such as Europe/Berlin or UTC."
    raise InvalidInput(f"{field} {value!r:.80} is not a known time zone.{advice}")


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - _NOT_PLACES}
