"""Values that are made once and then stay: the time, ids, random numbers, and whether a patch applies.

Each is given at once and stored in the background. Nothing that could depend on it starts before that write has ended.
"""

import json
import random as randomness
import uuid as uuids
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from runlane.schemas.values import to_json
from runlane.workers.replay.journal import Journal
from runlane.workers.replay.operations import Operation

_SOURCE = randomness.SystemRandom()  # a handler may have seeded the shared one


def now(journal: Journal) -> datetime:
    return datetime.fromisoformat(_drawn(journal, "now", lambda: datetime.now(UTC).isoformat()))


def uuid(journal: Journal) -> uuids.UUID:
    operation = journal.begin("uuid", "", moves=False)
    drawn = _kept(journal, operation, lambda: str(uuids.uuid4()))
    journal.drawn_at[drawn] = operation.origin
    journal.arguments.drawn.add(drawn)
    return uuids.UUID(drawn)


def random(journal: Journal) -> float:
    return float(_drawn(journal, "random", _SOURCE.random))


def patched(journal: Journal, name: str) -> bool:
    """False if an earlier attempt passed this place without asking."""
    if name not in journal.patches:
        operation = journal.part("patch", name)
        operation.stored = journal.stored.get(operation.key)
        origin = journal.branches.current().origin
        journal.patches[name] = _kept(journal, operation, lambda: not journal.history.went_on_from(origin))
    return journal.patches[name]


def _drawn(journal: Journal, kind: str, make: Callable[[], object]) -> Any:
    return _kept(journal, journal.begin(kind, "", moves=False), make)


def _kept(journal: Journal, operation: Operation, make: Callable[[], object]) -> Any:
    if operation.stored and operation.stored.value:
        return json.loads(operation.stored.value)
    value = make()
    journal.send_soon(journal.entry(operation, "done", value=to_json(value)))
    return value
