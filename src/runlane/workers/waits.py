"""The things that a run can wait for: a person, a timer, a signal, its children."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from runlane.schemas import checks, values
from runlane.schemas.errors import ChildFailed, InvalidInput
from runlane.schemas.ids import new_id
from runlane.schemas.runs import Wait
from runlane.workers import inputs
from runlane.workers.journal import Journal
from runlane.workers.naming import Operation

Need = Literal["all", "first"] | int


@dataclass(frozen=True, slots=True)
class Verdict:
    """How an approval ended. It is true only if approved. `by` and `note` are those of the deciding answer."""

    id: str
    approved: bool
    expired: bool
    by: str | None
    note: str | None

    def __bool__(self) -> bool:
        return self.approved


def approval_request(
    name: str, details: object, approvers: Iterable[str] | None, quorum: int, barred: str | None
) -> dict[str, object]:
    if isinstance(approvers, str):
        raise InvalidInput("approvers must be a list of names, not one text.")
    people = None if approvers is None else sorted({checks.name(person, "approvers") for person in approvers})
    checks.integer(quorum, "quorum", least=1)
    if people is not None and quorum > (count := len(set(people) - {barred})):
        besides = " besides the task's creator" if barred in people else ""
        raise InvalidInput(f"quorum is {quorum}, but approvers names {count} distinct people{besides}.")
    text = values.encode(details, "details")
    return {"name": name, "details": text, "approvers": people, "quorum": quorum, "allow_creator": barred is None}


async def approval(journal: Journal, operation: Operation, request: dict[str, Any], expires: float | None) -> Verdict:
    # Who may answer is part of what was asked, so a stricter rule is not met by an older answer.
    digest = digest_of([json.loads(request["details"]), request["approvers"], request["quorum"]])
    stored = await journal.replay(operation)
    answer = json.loads(stored.value) if stored and stored.value else None
    if answer is None or answer["digest"] != digest:
        wait = _wait(operation, expires, {"approval": new_id(), "digest": digest})
        wait["request"] = request
        answer = json.loads(await journal.wait(operation, wait, look_first=False))
    status = answer["status"]
    return Verdict(answer["id"], status == "approved", status == "expired", answer["by"], answer["note"])


async def sleep(journal: Journal, operation: Operation, seconds: float) -> None:
    await _ended(journal, operation, seconds, {}, look_first=seconds == 0)


async def signal(journal: Journal, operation: Operation, name: str, timeout: float | None) -> Any:
    ending = await _ended(journal, operation, timeout, {"signal": name}, look_first=True)
    if "value" not in ending:
        raise TimeoutError(f"No signal {name!r} came in time.")
    return ending["value"]


def needed(need: Need, children: int) -> int:
    if need == "all":
        return children
    if need == "first" or (isinstance(need, int) and not isinstance(need, bool) and need > 0):
        if (count := 1 if need == "first" else need) <= children:
            return count
        raise InvalidInput(f"need is {need!r}, but only {children} children were given.")
    raise InvalidInput(f"need must be 'all', 'first' or a positive whole number, not {need!r:.80}.")


async def join(journal: Journal, operation: Operation, children: Sequence[str], need: int) -> list[Any]:
    ending = await _ended(journal, operation, None, {"children": children, "need": need}, look_first=True)
    if "failed" in ending:
        raise ChildFailed(f"{need} of {len(children)} children had to succeed, but {' '.join(ending['failed'])}")
    results = await journal.ask(partial(inputs.results, ending["succeeded"], journal.link.payloads))
    return [json.loads(results[child]) for child in children if child in results]


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


async def _ended(
    journal: Journal, operation: Operation, seconds: float | None, awaits: dict[str, object], *, look_first: bool
) -> Any:
    """The value that ends the wait. `look_first` is for one that may be over already, and so needs no suspension."""
    stored = await journal.replay(operation)
    if stored and stored.value is not None:
        return json.loads(stored.value)
    return json.loads(await journal.wait(operation, _wait(operation, seconds, awaits), look_first=look_first))


def _wait(operation: Operation, seconds: float | None, awaits: dict[str, object]) -> Wait:
    if operation.inside_effect():
        raise InvalidInput("An effect cannot wait: suspending would leave its outcome unknown. Wait before it.")
    kind, name, occurrence = operation.key
    return {"kind": kind, "name": name, "occurrence": occurrence, "seconds": seconds, "awaits": awaits}
