"""Idempotency keys. A key is a call's name and number, and the handler takes it before it makes that call.

So taking a key reserves a number for that branch's next call of that name. The journal starts no call whose number has
turned out to be another than its key's.
"""

import uuid
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from runlane.schemas.errors import InvalidInput
from runlane.schemas.runs import Claim
from runlane.workers.replay.history import History
from runlane.workers.replay.operations import Branch, Operation, Owner, owner

if TYPE_CHECKING:
    from runlane.workers.replay.journal import Journal

_MOST_REPLAYS = 10


class _Reserved(NamedTuple):
    number: int
    origin: str
    key: str


class Keys:
    def __init__(self, claim: Claim, history: History) -> None:
        self._history = history
        self._namespace = uuid.UUID(claim.key_space or claim.task_id)
        if claim.restarts:
            self._namespace = uuid.uuid5(self._namespace, str(claim.restarts))
        self._reserved: dict[tuple[str, Owner], _Reserved] = {}
        self._holders: dict[str, tuple[str, Owner]] = {}
        self.carriers: dict[str, tuple[str, str | None, Owner]] = {}
        """The name, digest and branch of the call that each key belongs to."""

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
        name, carried = operation.key[1], operation.given.keys if operation.given else ()
        carrier = name, operation.digest, owner()
        holders = [self._holders[key] for key in carried if key in self._holders]
        has_own = any(it[0] == name for it in holders)
        if not has_own and any(it and it[0] == name and it != carrier for it in map(self.carriers.get, carried)):
            raise InvalidInput(
                f"This call of {name!r} carries the idempotency key of another. "
                f"Take each key with `ctx.idempotency_key({name!r})` right at its call, or inside its function."
            )
        holders.append((name, owner()))
        above = operation.branch.parent
        while above:
            holders.append((name, above.owner))
            above = above.parent
        if holder := next((it for it in holders if it[0] == name and it in self._reserved), None):
            operation.key_number, operation.call["drawn_at"], key = self._reserved.pop(holder)
            self._history.reserved.remove(("step", name, operation.key_number))
            del self._holders[key]
            self.carriers[key] = carrier


def idempotency_key(journal: "Journal", name: str) -> str:
    """The key of the step or effect of that name that is running, or else of the next one."""
    branch = journal.branches.current()
    parent = branch.within
    around = parent.outwards() if parent else []
    if branch.owner in journal.branches.threads:  # it may be helping with a step, though it does not know which
        around = [it for it in list(journal.open) if it.branch.owner not in journal.branches.threads]
    running = next((it for it in around if _is_called(it, name)), None)
    with journal.lock:
        if running is None:
            key = journal.keys.reserve(parent.path + name if parent else name, branch)
        else:
            key = journal.keys.of(*running.key[1:])
            journal.keys.carriers.setdefault(key, (running.key[1], running.digest, running.branch.owner))
            if "drawn_at" not in running.call and running.key[0] == "step" and running in journal.open:
                running.call["drawn_at"] = running.origin or ""
                journal.send_soon(journal.entry(running, None if running.effect else "unfinished"))
        journal.arguments.keys.add(key)
    return key


def _is_called(operation: Operation, name: str) -> bool:
    """An undo answers to the name of what it undoes, with a key of its own."""
    kind, full_name, _ = operation.key
    if kind == "undo":
        return full_name.rpartition("#")[0] == name
    return full_name == (operation.parent.path if operation.parent else "") + name


async def replay_for_key(journal: "Journal", operation: Operation) -> NoReturn:
    """The handler holds another call's key. The entry tells the next replay which key to give out at that place."""
    call = operation.call
    replays = max(call.get("replays", 0), journal.history.replays_at(operation.key[1], call["drawn_at"]))
    call["replays"] = replays + 1
    if replays >= _MOST_REPLAYS:
        raise InvalidInput(
            f"The calls named {operation.key[1]!r} come in another order in every attempt, so their idempotency "
            "keys cannot be taken beforehand. Sort them, or take each key inside its step."
        )
    journal.halted = True
    await journal.write(journal.entry(operation, "unfinished"))
    await journal.halt(operation)
