"""A routed call as a durable step. Its result, its receipt and its charge are one write, under the run's fence."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from runlane.decisions.service import Decisions
from runlane.ledger import receipts as ledger
from runlane.ledger.faults import Fenced
from runlane.ledger.journal import counting_refusal
from runlane.ledger.ops import Op, Row, T
from runlane.routing import router
from runlane.routing.request import Request
from runlane.schemas import values
from runlane.schemas.errors import BudgetExceeded
from runlane.workers import deciding, hints, naming, records, threads
from runlane.workers.journal import Journal
from runlane.workers.naming import Operation

_NOTHING = {"tokens": "0", "tool_calls": "0", "cost": "0"}
_LAST_WRITE_SECONDS = 5


async def route(journal: Journal, operation: Operation, request: Request) -> Any:
    stored = await journal.replay(operation)
    if stored and stored.value is not None:
        charge = journal.stored.get(("spend", _charge_name(operation), operation.key[2]))
        text, overdrew = stored.value, bool(charge and charge.value and "overdrew" in json.loads(charge.value))
    else:
        await journal.write(operation)
        try:
            routed = await router.route(_Run(journal, operation), request)
        except Exception as error:
            await journal.failed(operation, error)
            raise
        except asyncio.CancelledError:
            journal.given_up(operation)
            raise
        text, overdrew = routed.text or "null", routed.overdrew
    if overdrew:
        await _refuse_overdraft(journal, deciding.part_of(operation, "budget", "overdraft"))
    return hints.step_value(text, request.call)


async def _refuse_overdraft(journal: Journal, check: Operation) -> None:
    """The answer is paid for and stored, so a retry gets it once the budget has room, as when a session is resumed."""
    if await journal.replay(check):
        return
    if bar := await journal.ask(partial(ledger.budget_bar, journal.claim, past=True)):
        error = BudgetExceeded(f"{bar['message']} The model call that overdrew it is recorded and charged.")
        await journal.failed(check, error)
        raise error
    await journal.write(check, journal.entry(check, "done", value="null"))


def _charge_name(operation: Operation) -> str:
    return f"route {operation.key[1]}"


class _Run:
    """The router's host in a task."""

    def __init__(self, journal: Journal, operation: Operation) -> None:
        self._journal = journal
        self._operation = operation
        self.scope = deciding.scope_of(journal.claim)
        self.attempt: int | None = journal.claim.attempt
        self.step: str | None = f"{operation.key[1]}#{operation.key[2]}"

    async def read(self, operation: Callable[[], Op[T]]) -> T:
        return await self._journal.ask(operation)

    async def decisions(self, revision: int) -> Decisions:
        await self._journal.link.decider(self._journal.claim._replace(policies=revision))
        return self._journal.link.decisions

    async def invoke(self, work: Callable[[], Any]) -> Any:
        with self._inside():
            return await threads.apart(work, self._journal.link.threads.start)

    @contextmanager
    def _inside(self) -> Iterator[None]:
        token = naming.enclosing.set(self._operation)
        try:
            yield
        finally:
            naming.enclosing.reset(token)

    async def afford(self, bar: Row) -> None:
        journal, operation = self._journal, self._operation
        if bar["asks"] and not operation.inside_effect():
            verdict = await records.ask_for_top_up(journal, operation, f"route {self.step}", bar, _NOTHING)
            if verdict:
                await journal.ask(partial(ledger.top_up, journal.claim, verdict.id, bar["budget"]))
                return
        raise BudgetExceeded(f"{bar['message']} No model was called.")

    async def count_call(self) -> None:
        if count := self._journal.count_call:
            with self._inside():  # or else the calls that a replay skips would shift its key onto one of theirs
                await count()

    def encode(self, value: object) -> str:
        limit = self._journal.link.payloads.limit
        return values.encode(value, f"The result of route {self._operation.key[1]!r}", limit=limit)

    async def store(self, entry: Row, amounts: Row | None, result: str | None) -> Row:
        journal = self._journal
        if amounts is None:
            reply = await journal.ask(partial(ledger.store, journal.claim, entry))
        else:
            # A call that has been made is recorded even if the run is being stopped.
            writing = asyncio.create_task(self._charge(entry, amounts, result))
            try:
                reply = await asyncio.shield(writing)
            except asyncio.CancelledError:
                try:
                    await asyncio.wait([writing], timeout=_LAST_WRITE_SECONDS)
                finally:
                    writing.cancel()
                raise
        if why := reply.get("fenced") or (reply["cancelled"] and "cancelled"):
            await journal.stop(why)
        return reply

    async def _charge(self, entry: Row, amounts: Row, result: str | None) -> Row:
        journal, operation = self._journal, self._operation
        name, step = _charge_name(operation), None
        if result is None:  # the step may run again, and be charged again
            name += f"@{self.attempt}.{entry['revision']}"
        else:
            step = journal.entry(operation, "done", value=await journal.link.stow(journal.claim.task_id, result))
        entry["charge"] = {"name": name, "occurrence": operation.key[2], "amounts": amounts}
        try:
            store = partial(ledger.store, journal.claim, entry, step)
            return await journal.link.run(lambda: counting_refusal(journal.claim, store()))
        except Fenced as refused:
            return {"fenced": refused.why}
