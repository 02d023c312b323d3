"""The things that a run can wait for: a person, a timer, a signal, its children."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, cast

from runlane.ledger.steps import journal as ledger
from runlane.schemas import checks, values
from runlane.schemas.children import ChildOutcome
from runlane.schemas.errors import ChildFailed, ChildOverspent, InvalidInput
from runlane.schemas.ids import new_id
from runlane.schemas.runs import Stored, Wait
from runlane.schemas.states import State
from runlane.schemas.values import packing
from runlane.schemas.waits import WaitKind
from runlane.workers import approval_values, inputs
from runlane.workers.events import V
from runlane.workers.journal import Journal
from runlane.workers.replay import arrivals, stops, waiting
from runlane.workers.replay.operations import Operation

_MOST_CHANGES = 1  # of an approval's details, running

Need = Literal["all", "first"] | int

approval_context: ContextVar[dict[str, str] | None] = ContextVar("runlane_approval_context", default=None)
"""What the approvals that are asked for under it show besides their details. A change to it asks nobody anew."""


@dataclass(frozen=True, slots=True)
class Verdict(Generic[V]):
    """How an approval ended. It is true only if approved. `by` and `note` are those of the deciding answer."""

    id: str
    approved: bool
    expired: bool
    by: str | None
    note: str | None
    value: V | None = None
    """If it asked for a value and was approved, that value in its type."""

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


def covered_by(request: dict[str, Any]) -> dict[str, object]:
    """What an answer is an answer to. Who may give it is part of that, so an older one meets no stricter rule."""
    details = json.loads(request["details"])
    parts = (
        {f"details.{name}": part for name, part in details.items()}
        if isinstance(details, dict)
        else {"details": details}
    )
    if "proposed" in request:
        parts["value"] = json.loads(request["proposed"])
    return parts | {rule: request[rule] for rule in ("approvers", "quorum", "allow_creator")}


async def approval(
    journal: Journal, operation: Operation, request: dict[str, Any], expires: float | None, hint: object = None
) -> Verdict:
    """`hint` is the type of the value that it asks for, if any."""
    asked = [json.loads(request["details"]), request["approvers"], request["quorum"]]
    asked += [json.loads(request["proposed"])] if hint else []
    stored = await journal.replay(operation)
    answer = json.loads(stored.value) if stored and stored.value else None
    by_barred = answer and answer["status"] == "approved" and answer["by"] == journal.claim.created_by
    digests = [digest_of([*asked, request["allow_creator"]])]
    earlier = journal.entries.get(operation.key)
    if earlier and earlier.digest is None and not (by_barred and not request["allow_creator"]):
        digests.append(digest_of(asked))  # as revision 0010 made it
    wait = _wait(operation, expires, {"approval": new_id(), "digest": digests[0], "accepts": digests})
    wait["request"] = request | {"context": approval_context.get()}
    if answer is None or answer["digest"] not in digests:
        if changing := next((it for it in operation.outwards() if it.call.get("changes", 0) > _MOST_CHANGES), None):
            await journal.stop(operation, stops.unstable(changing))
        if operation.displaced_key:
            wait["replaces"] = operation.displaced_key[2]
        answer = _value(await waiting.wait(journal, operation, wait, look_first=False))
        if answer["digest"] != digests[0] and answer["by"] == journal.claim.created_by:
            await journal.halt(operation)  # the replay judges that
    value, types = None, stored.types if stored else None
    while hint and answer["status"] == "approved":
        value = await approval_values.judged(journal, operation, answer, types, hint, request["value_schema"])
        if value is not approval_values.REFUSED:
            break
        value, answer = None, _value(await _wait_again(journal, operation, wait, look_first=False))
    status = answer["status"]
    return Verdict(answer["id"], status == "approved", status == "expired", answer["by"], answer["note"], value)


async def sleep(journal: Journal, operation: Operation, seconds: float) -> None:
    await _ended(journal, operation, _wait(operation, seconds, {}), look_first=seconds == 0)


async def signal(
    journal: Journal, operation: Operation, awaits: dict[str, object], timeout: float | None, hint: object, what: str
) -> Any:
    """Also the wait for an event or a callback. `what` names it for people."""
    wait = _wait(operation, timeout, awaits)
    ended = await _ended(journal, operation, wait, look_first=True)
    while "value" in (ending := _value(ended)):
        try:
            return packing.conform(values.to_json(ending["value"]), ended.types, hint, "value")
        except InvalidInput as error:
            if ended.arrival is not None or "signal" not in ended.call:  # the handler has acted on it before
                await journal.stop(operation, stops.stale(operation.key, error))
            reason = values.printable(str(error), 2000)
        await journal.ask(partial(ledger.refuse_signal, journal.claim, operation.key, ended.call["signal"], reason))
        ended = await _wait_again(journal, operation, wait, look_first=True)
    raise TimeoutError(f"No {what} came in time.")


async def _wait_again(journal: Journal, operation: Operation, wait: Wait, *, look_first: bool) -> Stored:
    """After the ledger has opened it again, since what ended it did not fit."""
    arrivals.forgo(journal, operation)
    operation.arrival, operation.is_opened = None, True
    return await waiting.wait(journal, operation, wait, look_first=look_first)


def needed(need: Need, children: int) -> int:
    if need == "all":
        return children
    if need == "first" or (isinstance(need, int) and not isinstance(need, bool) and need > 0):
        if (count := 1 if need == "first" else need) <= children:
            return count
        raise InvalidInput(f"need is {need!r}, but only {children} children were given.")
    raise InvalidInput(f"need must be 'all', 'first' or a positive whole number, not {need!r:.80}.")


async def join(
    journal: Journal, operation: Operation, children: Sequence[str], need: int, timeout: float | None
) -> list[Any]:
    ending = await _children_ended(journal, operation, children, need, timeout)
    if "failed" in ending:
        raise _too_few(f"{need} of {len(children)} children had to succeed, but", ending["failed"])
    results = await _results(journal, operation, ending["succeeded"])
    return [results[child] for child in children if child in results]


async def outcomes(
    journal: Journal, operation: Operation, children: Sequence[str], timeout: float | None
) -> list[ChildOutcome]:
    ending = await _children_ended(journal, operation, children, None, timeout)
    results = await _results(journal, operation, ending["succeeded"])
    ended = {id: ChildOutcome(id, State.SUCCEEDED, result) for id, result in results.items()}
    ended |= {child["id"]: _outcome(child) for child in ending["unsuccessful"]}
    return [ended[child] for child in children]


async def _children_ended(
    journal: Journal, operation: Operation, children: Sequence[str], need: int | None, timeout: float | None
) -> Any:
    wait = _wait(operation, timeout, {"children": children, "need": need})
    if not (ending := _value(await _ended(journal, operation, wait, look_first=True))):
        raise TimeoutError("The children did not end in time. They go on, and can be joined again.")
    return ending


async def _results(journal: Journal, operation: Operation, children: Sequence[str]) -> dict[str, Any]:
    results = await journal.ask(partial(inputs.results, children, journal.runtime.payloads))
    try:
        return {child: packing.unpack(*result) for child, result in results.items()}
    except packing.Stale as error:
        await journal.stop(operation, stops.stale(operation.key, f"It is a child's result. {error}"))


def _outcome(child: dict[str, Any]) -> ChildOutcome:
    return ChildOutcome(child["id"], State(child["state"]), error=child["error"])


def _too_few(opening: str, failed: list[Any]) -> ChildFailed:
    children = [child for child in failed if isinstance(child, dict)]  # revision 0010 stored sentences
    told = [f"{it['name']} ({it['id']}) is {it['state']}: {it['error'] or '':.200}" for it in children[:5]] or failed
    budget = next(filter(None, (child["overspent"] for child in children)), None)
    error = (
        ChildOverspent(f"{opening} {' '.join(told)}", budget=budget)
        if budget
        else ChildFailed(f"{opening} {' '.join(told)}")
    )
    error.failed = list(map(_outcome, children))
    return error


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


async def _ended(journal: Journal, operation: Operation, wait: Wait, *, look_first: bool) -> Stored:
    """`look_first` is for a wait that may be over already, and so needs no suspension."""
    return await journal.replay(operation) or await waiting.wait(journal, operation, wait, look_first=look_first)


def _value(ended: Stored) -> Any:
    return json.loads(ended.value or "null")


def _wait(operation: Operation, seconds: float | None, awaits: dict[str, object]) -> Wait:
    if any(it.effect for it in operation.outwards()[1:]):
        raise InvalidInput(
            "An effect cannot wait, since it would then run again from its start. Wait before it, or if that is safe, "
            "make it a step. For an agent's tool, list it as idempotent."
        )
    kind, name, occurrence = operation.key
    wait: Wait = {"kind": WaitKind(kind), "name": name, "occurrence": occurrence, "seconds": seconds, "awaits": awaits}
    return cast(Wait, operation.identify(dict(wait)))
