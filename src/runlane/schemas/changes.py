"""What `apply` did, or would do, to one entry."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from runlane.schemas.records import Record, Utc

WARNING = "Warning: "  # starts a note that is shown even if nothing changed


class Change(Record):
    section: str
    id: str
    action: Literal["create", "update", "remove", "unchanged"]
    differences: dict[str, tuple[Any, Any]] = Field(default_factory=dict)
    """For each key, its old value and its new one. None is a key left out."""
    next_fire_times: list[Utc] = Field(default_factory=list)
    note: str | None = None


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Compared as JSON text, where 1 and true differ."""
    pairs = {key: (old.get(key), new.get(key)) for key in {**new, **old}}
    return {key: pair for key, pair in pairs.items() if json.dumps(pair[0]) != json.dumps(pair[1])}
