"""Checks for the lists and mappings that callers give. Each names the field that it refuses."""

from collections.abc import Iterable, Mapping
from typing import Any

from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput, suggestion


def listed(items: Any, field: str) -> list[Any]:
    if isinstance(items, (str, bytes, Mapping)) or not isinstance(items, Iterable):
        raise InvalidInput(f"{field} must be a list, not {items!r:.80}.")
    return list(items)


def names(items: object, field: str) -> tuple[str, ...]:
    return tuple(checks.name(each, field) for each in listed(items, field))


def keyed(data: object, field: str, *, required: Iterable[str], optional: Iterable[str] = ()) -> dict[str, Any]:
    """A mapping with only known keys, since a misspelt one would otherwise be ignored."""
    known = [*required, *optional]
    if not isinstance(data, Mapping):
        raise InvalidInput(f"{field} must be a mapping with the keys {', '.join(known)}, not {data!r:.80}.")
    for key in data:
        if key not in known:
            advice = suggestion(str(key)[:80], known) or f" The keys are {', '.join(known)}."
            raise InvalidInput(f"{field} has the key {key!r:.80}, which is not known.{advice}")
    if missing := [key for key in required if key not in data]:
        raise InvalidInput(f"{field} lacks the key {missing[0]!r}.")
    return dict(data)
