"""What a run adds to the ledger besides steps: children, published and emitted events, charges and artifacts."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic

from typing_extensions import TypeVar

from runlane.ledger.events import operations as events
from runlane.ledger.ops import Op, Row
from runlane.ledger.steps import journal as ledger
from runlane.schemas import enqueuing
from runlane.schemas.errors import BudgetExceeded, Conflict, InvalidInput
from runlane.schemas.ids import new_id
from runlane.schemas.options import NewTask, task_row
from runlane.telemetry import conventions
from runlane.workers import waits
from runlane.workers.journal import Journal
from runlane.workers.replay import retries
from runlane.workers.replay.operations import Operation, current_branch

R = TypeVar("R", covariant=True, default=Any)

_RESERVED = {
    "budget": None,
    "asks": False,
    "message": "Model calls have reserved what is left of the budget, and a charge inside one cannot wait for them. "
    "Give them a lower max_tokens, or make this charge outside the call.",
}
_TOP_UP = "top up budget"
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5


class Child(str, Generic[R]):
    """A child task's id. `R` is the type of its result."""

    __slots__ = ()

    @property
    def id(self) -> str:
        return str.__str__(self)


def child_row(journal: Journal, new: NewTask) -> Row:
    if new.tenant != journal.claim.tenant:
        raise InvalidInput("tenant must be the parent's own: a child never crosses tenants.")
    return task_row(new, new_id(), journal.runtime.payloads.limit)


async def _once(journal: Journal, operation: Operation, name: str, write: Callable[[], Op[str]]) -> str:
    """The id of what `write` makes in the ledger, which stores the call's entry with it."""
    stored = await journal.replay(operation)
    if stored and stored.value:
        return str(json.loads(stored.value))
    operation.describe(name)
    await journal.admit(operation)
    await journal.write()
    operation.must_finish = True
    try:
        return await journal.ask(write)
    except Conflict as error:
        await retries.failed(journal, operation, error)
        raise


async def spawn(journal: Journal, operation: Operation, new: NewTask, child: Row) -> Child:
    hooks = journal.runtime.middleware.enqueue

    def write(row: Row) -> "Op[str]":  # quoted, or each spawn would work the type out
        args = yield from journal.runtime.payloads.stow(row["id"], row["args"], comparable="key" in row)
        with conventions.enqueuing([row := row | {"args": args}], "spawn"):
            return (yield from ledger.spawn(journal.claim, operation.key, row, operation.identify({})))

    def enqueue() -> "Op[str]":
        if not hooks:
            return write(child)
        changed = new.spelt_out()  # afresh, since an outage makes this begin again
        return enqueuing.around(hooks, [changed], lambda: write(child_row(journal, changed) | {"id": child["id"]}))

    return Child(await _once(journal, operation, child["name"], enqueue))


async def publish(journal: Journal, operation: Operation, event: Row) -> str:
    def write() -> Op[str]:
        return (yield from events.publish_from_run(journal.claim, operation.key, event, operation.identify({}))).id

    return await _once(journal, operation, event["name"], write)


async def spend(journal: Journal, operation: Operation, charge: dict[str, str]) -> None:
    kind, name, occurrence = operation.key
    if await journal.replay(operation):
        return
    if operation.parent:  # a step that runs again has spent again; one that is replayed never gets here
        operation.key, operation.ordered = (kind, f"{name}@{journal.claim.attempt}", occurrence), False
    await journal.write()
    charging = partial(ledger.spend, journal.claim, operation.key, charge)
    refusal = await until_there_is_room(journal, operation, partial(journal.ask, charging))
    while refusal and refusal["asks"] and not operation.inside_effect():
        verdict = await ask_for_top_up(journal, operation, f"{name}#{occurrence}", refusal, charge)
        if not verdict:
            break
        topped_up = partial(charging, verdict.id, refusal["budget"])
        refusal = await until_there_is_room(journal, operation, partial(journal.ask, topped_up))
    if refusal:
        error = BudgetExceeded(refusal["message"], budget=refusal.get("budget"))
        await retries.failed(journal, operation, error)
        raise error


async def until_there_is_room(journal: Journal, operation: Operation, ask: Callable[[], Awaitable[Any]]) -> Any:
    """While model calls have reserved what a request needs, its reply is `must_wait`. A run asks for one at a time.

    One that may not wait is refused, in the forms of both a spend's reply and a call's.
    """
    if not ((reply := await ask()) and reply.get("must_wait")):
        return reply
    if not operation.may_wait_for_budget():
        return _RESERVED | {"shortfall": _RESERVED}
    pause, token = _SHORTEST_PAUSE, current_branch.set(None)  # these timers are not the handler's
    try:
        async with journal.extras.setdefault("budget line", asyncio.Lock()):
            while (reply := await ask()) and reply.get("must_wait"):
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
        return reply
    finally:
        current_branch.reset(token)


async def emit(journal: Journal, operation: Operation, event: str) -> None:
    stored = await journal.replay(operation)
    if not stored:
        journal.stream.emit(operation.branch, event, None)
        await journal.conclude(operation, "done", value=event)
    elif operation.parent:  # its step runs again, so readers have been told to drop the earlier try
        journal.stream.emit(operation.branch, event, stored.value, is_known=operation.is_named)
        journal.send()


async def artifact(journal: Journal, operation: Operation, name: str, content: bytes, textual: bool) -> None:
    await journal.replay(operation)
    is_stored = partial(ledger.has_artifact, journal.claim, name, content, textual=textual)
    if journal.claim.attempt > 1 and await journal.ask(is_stored):
        return
    payloads = journal.runtime.payloads
    ref = await journal.ask(partial(payloads.put, journal.claim.task_id, content)) if payloads.takes(content) else None
    await journal.ask(partial(ledger.store_artifact, journal.claim, name, content, textual=textual, ref=ref))


async def ask_for_top_up(
    journal: Journal, spending: Operation, place: str, refusal: dict[str, Any], charge: dict[str, str]
) -> waits.Verdict:
    details = {"budget_of_task": refusal["budget"], "granted": refusal["granted"], "charge": charge}
    asking = spending.part("approval", name := f"{place} {_TOP_UP}")
    journal.top_ups[name] += 1
    asking.key = "approval", name, journal.top_ups[name]
    with journal.working(asking):
        return await waits.approval(
            journal, asking, waits.approval_request(_TOP_UP, details, None, 1, journal.claim.created_by), None
        )
