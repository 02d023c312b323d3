"""Idempotency keys. A key is a call's name and number, and the handler takes it before it makes that call.

So taking a key reserves a number for that branch's next call of that name. The journal starts no call whose number has
turned out to be another than its key's.
"""

import uuid
from typing import NamedTuple

from runlane.schemas.runs import Claim
from runlane.workers.replay.history import History
from runlane.workers.replay.operations import Branch, Operation, Owner, owner


class _Reserved(NamedTuple):
    number: int
    origin: str
    key: str


class Keys:
    def __init__(self, claim: Claim, history: History) -> None:
        self._history = history
        self._namespace = uuid.UUID(claim.task_id)
        if claim.restarts:
            self._namespace = uuid.uuid5(self._namespace, str(claim.restarts))
        self._reserved: dict[tuple[str, Owner], _Reserved] = {}
        self._holders: dict[str, tuple[str, Owner]] = {}

    def of(self, name: str, number: int) -> str:
        return str(uuid.uuid5(self._namespace, f"{name}#{number}"))

    def reserve(self, name: str, branch: Branch) -> str:
        if (holder := (name, owner())) not in self._reserved:
            number = self._history.next_number(name, branch.origin)
            self._history.reserved.add(("step", name, number))
            self._reserved[holder] = _Reserved(number, branch.origin, key := self.of(name, number))
            self._holders[key] = holder
        return self._reserved[holder].key

    def claim(self, operation: Operation) -> None:
        """Gives a call the reservation whose key it carries, or else its branch's, or that of a branch above it."""
        name = operation.key[1]
        holders = [
            self._holders[key] for key in (operation.given.keys if operation.given else ()) if key in self._holders
        ]
        holders.append((name, owner()))
        above = operation.branch.parent
        while above:
            holders.append((name, above.owner))
            above = above.parent
        if holder := next((it for it in holders if it[0] == name and it in self._reserved), None):
            operation.key_number, operation.call["drawn_at"], key = self._reserved.pop(holder)
            self._history.reserved.remove(("step", name, operation.key_number))
            del self._holders[key]
