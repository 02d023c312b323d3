"""Stands in for a part of an exception that could not be stored, such as an HTTP response.

It answers with what was kept. Any other use calls `on_missing`, since a made-up answer could send the handler down
another branch than the one it took.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any, NoReturn

from runlane.schemas.values import classes

OnMissing = Callable[[str], NoReturn]

HEADERS = ("headers", "hdrs")
_HARMLESS_HEADER = re.compile(r"retry|rate-?limit|request-?id|error|^content-|^(allow|connection|date|etag|server)$")
# Other text may be a secret, and other properties may read from the network.
_HARMLESS = re.compile(
    r"status(_code)?|code|reason(_phrase)?|method|ok|is_(success|redirect|(client_|server_)?error)|headers"
)
_PLAIN = (int, float, Enum)
_USES = """bool str format bytes hash eq ne lt le gt ge len iter next reversed contains getitem setitem delitem call
int float index neg abs round add radd sub rsub mul rmul truediv rtruediv floordiv rfloordiv mod rmod and rand or ror
enter exit aenter aexit aiter await fspath setattr delattr reduce_ex"""


def public_data(value: object) -> dict[str, Any]:
    """What is plain and harmless about `value`: its numbers, flags and enums, and a few well-known names."""
    held, kept = classes.state(value), {}
    for name in public_names(value):
        with suppress(Exception):
            if _HARMLESS.fullmatch(name):
                kept[name] = getattr(value, name)
            elif (item := held.get(name, getattr(type(value), name, ...))) is None or isinstance(item, _PLAIN):
                kept[name] = item
    return kept


def public_names(value: object) -> list[str]:
    with suppress(Exception):
        return [name for name in dir(value) if name.isidentifier() and not name.startswith("_")]
    return []


def harmless(headers: Any) -> list[tuple[str, str | None]]:
    """Every header's name, with None for a value that might be a secret."""
    return [
        (str(name), str(value) if _HARMLESS_HEADER.search(str(name).lower()) else None)
        for name, value in headers.items()
    ]


class StandIn:
    """Its own names are mangled, so that they hide none of the original's."""

    def __init__(
        self, place: str, kind: type | None, names: Iterable[str], kept: Mapping[str, Any], on_missing: OnMissing
    ) -> None:
        vars(self).update(kept, _StandIn__facts=(place, kind, set(names), on_missing))

    __facts: tuple[str, type | None, set[str], OnMissing]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.__facts[1] or StandIn  # for `isinstance`

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not (name.startswith("_") or name in self.__facts[2]):
            raise AttributeError(name)  # as the original did
        self._stop_at(f".{name}")

    def __repr__(self) -> str:
        return f"<{self.__facts[0]}, which was not stored>"

    def _stop_at(self, part: str) -> NoReturn:
        place, _, _, on_missing = self.__facts
        on_missing(f"The handler uses {place}{part}, which could not be stored with the exception.")


for _use in _USES.split():
    setattr(StandIn, f"__{_use}__", lambda self, *_, **__: self._stop_at(""))


class Headers(StandIn):
    """Answers to names in any case."""

    def __init__(self, place: str, pairs: list[Any], absent_is_none: bool, on_missing: OnMissing) -> None:
        names = ("get_all", "get_list", "getall", "getheader", "multi_items", "raw", "values", "copy", "as_string")
        super().__init__(place, None, names, {"_pairs": pairs, "_absent_is_none": absent_is_none}, on_missing)

    def get(self, name: str, default: Any = None) -> Any:
        for other, value in self._pairs:
            if other.lower() == name.lower():
                return self._stop_at(f"[{name!r}]") if value is None else value
        return default

    def keys(self) -> list[str]:
        return [name for name, _ in self._pairs]

    def items(self) -> list[tuple[str, str]]:
        return [(name, self.get(name) if value is None else value) for name, value in self._pairs]

    def __getitem__(self, name: str) -> Any:
        if name not in self and not self._absent_is_none:
            raise KeyError(name)
        return self.get(name)

    def __contains__(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.keys())

    def __bool__(self) -> bool:
        return bool(self._pairs)
