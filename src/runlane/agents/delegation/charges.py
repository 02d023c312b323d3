"""As with a model call: no agent starts on a budget that is spent, and what one reports is charged even past it."""

from decimal import Decimal
from functools import partial

from runlane.ledger import delegation as ledger
from runlane.ledger import receipts
from runlane.schemas import checks
from runlane.schemas.errors import BudgetExceeded
from runlane.workers import records
from runlane.workers.context import Context, Pending
from runlane.workers.journal import Journal
from runlane.workers.naming import Operation


def afford(ctx: Context) -> Pending[None]:
    """Raises `BudgetExceeded`. A prompt that has been sent is past this, so its stored result is never held back."""
    return ctx._begin("budget", "", _afford)


def charge(ctx: Context, *, tokens: int = 0, cost: Decimal = Decimal(0)) -> Pending[str | None]:
    """Says which budget is now overdrawn, if any."""
    amounts = {"tokens": f"{checks.amount(tokens, 'tokens'):f}", "cost": f"{checks.amount(cost, 'cost'):f}"}
    return ctx._begin("spend", f"use@{ctx.attempt}", _charge, amounts, exclusive=False)


async def _afford(journal: Journal, operation: Operation) -> None:
    if any(kind == "step" and name == "prompt" for kind, name, _ in journal.stored):
        return
    while bar := await journal.ask(partial(receipts.budget_bar, journal.claim, past=False)):
        verdict = bar["asks"] and await records.ask_for_top_up(journal, operation, "prompt", bar, {})
        if not verdict:
            raise BudgetExceeded(f"{bar['message']} No coding agent was started.")
        await journal.ask(partial(receipts.top_up, journal.claim, verdict.id, bar["budget"]))


async def _charge(journal: Journal, operation: Operation, amounts: dict[str, str]) -> str | None:
    return await journal.ask(partial(ledger.charge, journal.claim, operation.key, amounts))
