"""Turns users' values into the JSON text that the ledger stores, or says where they cannot be.

Values are checked here, before they join a batch, so that one bad value fails only its own task.
"""

import dataclasses
import json
import math
import re
from collections import deque
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel
from pydantic_core import to_jsonable_python

from runlane.schemas.errors import InvalidInput

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 64

UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_LARGEST_INTEGER = 10**4000  # Python refuses to read back integers past 4,300 digits
_WRITTEN_AS_TEXT = (date, time, timedelta, Decimal, UUID, PurePath)

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def encode(value: object, field: str, *, limit: int = MAX_BYTES) -> str:
    """The JSON text of `value`. Raises `InvalidInput` with the place of whatever cannot be stored."""
    if value is None:
        return "null"
    try:
        text = to_json(_Walk(limit).plain(value, 0))
        if len(text) * 4 > limit and len(text.encode()) > limit:
            raise _TooLarge
    except _TooLarge:
        raise InvalidInput(f"{field} is larger than {limit // 2**20} MiB as JSON.") from None
    except _Refused as refusal:
        place = "".join(f"[{part!r:.40}]" for part in refusal.path[::-1][:8])
        raise InvalidInput(f"{field}{place} {refusal}.") from None
    return text


def file_content(data: object, field: str, *, limit: int = MAX_BYTES) -> bytes:
    """The bytes of an artifact. Text is stored as UTF-8."""
    if not isinstance(data, (str, bytes, bytearray, memoryview)):
        raise InvalidInput(f"{field} must be bytes or text, not {type(data).__name__}.")
    try:
        content = data.encode() if isinstance(data, str) else bytes(data)
    except UnicodeEncodeError:
        raise InvalidInput(f"{field} contains a lone surrogate.") from None
    if len(content) > limit:
        raise InvalidInput(f"{field} is larger than {limit // 2**20} MiB.")
    return content


def printable(text: str, limit: int = 20_000) -> str:
    """`text` made safe to store, for messages that must be recorded whatever they hold."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return UNSTORABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def text_fault(text: str) -> str | None:
    """Why PostgreSQL cannot store `text`, if it cannot."""
    if "\x00" in text:
        return "contains a NUL character"
    if not text.isascii() and UNSTORABLE.search(text):
        return "contains a lone surrogate"
    return None


class _TooLarge(Exception):
    pass


class _Refused(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[object] = []


class _Walk:
    """Counts a lower bound of the size as it goes, so that a huge value is refused before it is written out."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.models = 0

    def plain(self, value: Any, depth: int) -> Any:
        if isinstance(value, Enum):
            return self.plain(value.value, depth)
        if isinstance(value, str):
            self._use(len(value))
            if fault := text_fault(value):
                raise _Refused(fault)
        elif isinstance(value, int):
            if abs(value) >= _LARGEST_INTEGER:
                raise _Refused("has more than 4,000 digits")
        elif isinstance(value, float):
            if not math.isfinite(value):
                raise _Refused(f"is {json.dumps(value)}, which JSON cannot hold")
        elif isinstance(value, (dict, list, tuple)):
            return self._container(value, depth + 1)
        elif isinstance(value, BaseModel):
            self.models += 1
            members = self.plain(value.model_dump(by_alias=True, round_trip=True), depth)
            self.models -= 1
            return members
        elif value is not None:
            return self.plain(_converted(value, in_model=self.models > 0), depth)
        return value

    def _container(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _Refused(f"is nested more than {MAX_DEPTH} deep")
        self._use(2 * len(value))
        place: object = None
        try:
            if isinstance(value, dict):
                members: dict[str, Any] = {}
                for place, item in value.items():
                    key = self._key(place)
                    if key in members:
                        raise _Refused("repeats a key once keys are text")
                    members[key] = self.plain(item, depth)
                return members
            items = []
            for place, item in enumerate(value):  # noqa: B007 - the handler below reads `place`
                items.append(self.plain(item, depth))
            return items
        except _Refused as refusal:
            refusal.path.append(place)
            raise

    def _key(self, key: object) -> str:
        plain = self.plain(key, 0)
        if isinstance(plain, bool) or not isinstance(plain, (str, int)):
            raise _Refused("has a key that is neither text nor an integer")
        return plain if isinstance(plain, str) else str(plain)

    def _use(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise _TooLarge


def _converted(value: Any, *, in_model: bool) -> Any:
    """A model's own types will read its fields back, so inside one more types have a faithful JSON form."""
    if in_model and isinstance(value, (set, frozenset, deque)):
        return list(value)
    if in_model and isinstance(value, (AnyUrl, IPv4Address, IPv6Address, IPv4Network, IPv6Network)):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise _Refused("is a naive datetime; give it a time zone")
    if isinstance(value, Decimal) and not value.is_finite():
        raise _Refused(f"is {value}, which JSON cannot hold")
    if isinstance(value, _WRITTEN_AS_TEXT):
        return to_jsonable_python(value)
    raise _Refused(f"is of type {type(value).__name__}, which is not JSON")
