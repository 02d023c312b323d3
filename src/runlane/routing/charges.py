"""A run's model calls against its budgets, whether they go by a route, to an agent's own model or to a coding agent.

What a call uses is known only afterwards, so it first reserves the most that it may use: see `fit` in charges.sql.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import anyio

from runlane.decisions import durable as deciding
from runlane.ledger.ops import Op, Row, T, call
from runlane.routing import failures, prices
from runlane.routing.demand import Demand
from runlane.routing.specs import ModelSpec
from runlane.schemas import checks
from runlane.schemas.errors import BudgetExceeded
from runlane.schemas.ids import new_id
from runlane.schemas.runs import Stored
from runlane.schemas.values import to_json
from runlane.workers import extension, records
from runlane.workers.context import Context
from runlane.workers.journal import Journal
from runlane.workers.replay import retries
from runlane.workers.replay.operations import Operation, enclosing

_LAST_WRITE_SECONDS = 5
_NO_CALL = "No model was called."
CALL_COUNTER = "routing.call_counter"
"""In a journal's extras: a function to await before each model call, as a goal sets."""

_NOTHING = {"tokens": "0", "tool_calls": "0", "cost": "0"}


async def count_call(journal: Journal) -> None:
    """May raise `BudgetExceeded`."""
    if count := journal.extras.get(CALL_COUNTER):
        await count()


async def afford(journal: Journal, operation: Operation, place: str, consequence: str) -> None:
    """Returns once no budget is spent, or raises `BudgetExceeded`."""
    while shortfall := await _ask(journal, "budget_shortfall", past=False):
        await top_up(journal, operation, place, shortfall | {"consequence": consequence})


async def top_up(journal: Journal, operation: Operation, place: str, shortfall: Row) -> None:
    """Has a person raise the budget, if it is one that asks. Otherwise raises `BudgetExceeded`."""
    budget, may_ask = shortfall["budget"], shortfall["asks"] and not operation.inside_effect()
    verdict = may_ask and await records.ask_for_top_up(journal, operation, place, shortfall, _NOTHING)
    if not verdict:
        raise BudgetExceeded(f"{shortfall['message']} {shortfall.get('consequence', _NO_CALL)}", budget=budget)
    wanted = to_json(shortfall.get("wanted", {}))
    await _ask(journal, "top_up_for_calls", run=journal.claim.fence, top_up=verdict.id, topped=budget, wanted=wanted)


async def charge(journal: Journal, operation: Operation, tokens: int, cost: Decimal) -> str | None:
    """For use that has no receipt. Says which budget is now overdrawn, if any."""
    _, name, number = operation.key
    used = _amounts(tokens, cost)
    overdrawn: str | None = await even_if_stopped(
        _ask(journal, "charge_reported", run=journal.claim.fence, of_name=name, number=number, charge=used)
    )
    return overdrawn


def _amounts(tokens: int, cost: Decimal) -> str:
    return to_json({"tokens": f"{checks.amount(tokens, 'tokens'):f}", "cost": f"{checks.amount(cost, 'cost'):f}"})


def estimate(tokens: int, cost: Decimal | None) -> Row:
    """The charge for a call that was made, and whose use is not known."""
    return {"tokens": tokens, "cost": None if cost is None else f"{cost:f}", "estimated": True}


def estimate_at(spec: ModelSpec, model: str, counts: Mapping[str, int]) -> Row:
    cost = prices.cost(spec, spec.name or model, counts)
    return estimate(counts["input"] + counts["output"], cost) | {"model": model}


@dataclass
class OpenCall:
    used: str | None = None

    def report(self, tokens: int, cost: Decimal | None) -> None:
        self.used = _amounts(tokens, cost or Decimal(0))


@asynccontextmanager
async def open_call(ctx: Context, demand: Demand) -> AsyncIterator[OpenCall]:
    """For a call with no route, inside its step. It starts once its budgets have room, and is charged as it ends.

    One that reports no use pays for its input if it is given up on or loses its worker.
    """
    journal, step, opened = extension.journal_of(ctx), enclosing(), OpenCall()
    named = {"of_task": journal.claim.task_id, "run": journal.claim.fence, "call_id": new_id()}
    is_sent = may_have_run = False
    try:
        await extension.perform(ctx, "budget", "", _begin, demand, named, recorded=False)
        is_sent = True
        if step:
            step.reserves = True
        yield opened
    except BaseException as error:
        may_have_run = is_sent and failures.may_have_run(error)
        raise
    finally:
        if step:
            step.reserves = False
        ending = partial(call, "end_call", is_charged=may_have_run or bool(opened.used), used=opened.used, **named)
        await even_if_stopped(journal.ask(ending))


async def _begin(journal: Journal, operation: Operation, demand: Demand, named: Row) -> None:
    wanted = to_json(demand.row())
    begin = partial(call, "begin_call", estimate=to_json(estimate(*demand.input)), demand=wanted, **named)
    while shortfall := (reply := await reserve(journal, operation, begin)).get("shortfall"):
        await top_up(journal, operation, operation.key[1], demand.refused(shortfall))
    demand.grant(reply["excess"])


def reserve(journal: Journal, operation: Operation, request: Callable[[], Op[Row]]) -> Awaitable[Row]:
    """A request that is given up on must land before the write that ends its reservation."""
    return records.until_there_is_room(journal, operation, lambda: even_if_stopped(journal.ask(request)))


async def even_if_stopped(write: Coroutine[Any, Any, T]) -> T:
    """Records a call that has been made, though the run is being cancelled."""
    writing = asyncio.create_task(write)
    try:
        return await asyncio.shield(writing)
    except asyncio.CancelledError:
        try:
            with anyio.CancelScope(shield=True):  # an agent runs in anyio's scopes, which cancel every later await too
                await asyncio.wait([writing], timeout=_LAST_WRITE_SECONDS)
        finally:
            writing.cancel()
        raise


async def has_cost_budget(journal: Journal) -> bool:
    return "cost" in await _ask(journal, "limited_measures")


def overdrew(stored_charge: Stored | None) -> bool:
    return bool(stored_charge and stored_charge.value and "overdrew" in json.loads(stored_charge.value))


async def refuse_overdraft(journal: Journal, operation: Operation) -> None:
    """The answer is paid for and stored, so a retry gets it once the budget has room, as when a session is resumed."""
    check = deciding.part_of(operation, "budget", "overdraft")
    if await journal.replay(check):
        return
    if shortfall := await _ask(journal, "budget_shortfall", past=True):
        message = f"{shortfall['message']} The model call that overdrew it is recorded and charged."
        await retries.failed(journal, check, error := BudgetExceeded(message, budget=shortfall["budget"]))
        raise error
    await journal.write(journal.entry(check, "done", value="null"))


def _ask(journal: Journal, routine: str, **arguments: object) -> Coroutine[Any, Any, Any]:
    return journal.ask(partial(call, routine, of_task=journal.claim.task_id, **arguments))
