"""The `retention` setting."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import PlainValidator

from runlane.schemas import durations
from runlane.schemas.spec import SUBJECT, refuse

Window = timedelta | Literal["forever"]


def _window(value: object) -> Window:
    """A bare number is refused: elsewhere it is seconds, and whoever writes 30 here means days."""
    if isinstance(value, str) and "".join(value.lower().split()) == "forever":
        return "forever"
    if not isinstance(value, str) or not value.strip()[:1].isdigit() or not value.strip()[-1].isalpha():
        refuse(f"must be a time with its unit, such as 30d, or forever, not {value!r:.60}")
    length = durations.duration(value, SUBJECT)
    if length < timedelta(seconds=1):
        refuse("must be at least 1s. To delete nothing, write forever")
    return length


def written(window: Window) -> str:
    if isinstance(window, str):
        return window
    return durations.written(window) if window % timedelta(days=1) else f"{window.days}d"


Retention = Annotated[Window, PlainValidator(_window, json_schema_input_type=str)]
