"""As with a model call: no agent starts on a budget that is spent, and what one reports is charged even past it."""

from decimal import Decimal

from runlane.routing import charges
from runlane.workers import extension
from runlane.workers.context import Context, Pending
from runlane.workers.journal import Journal
from runlane.workers.replay.operations import Operation


def afford(ctx: Context) -> Pending[None]:
    """Raises `BudgetExceeded`. A prompt that has been sent is past this, so its stored result is never held back."""
    return extension.perform(ctx, "budget", "", _afford, recorded=False)


def charge(ctx: Context, *, tokens: int = 0, cost: Decimal = Decimal(0)) -> Pending[str | None]:
    """Says which budget is now overdrawn, if any."""
    used = charges.amounts(tokens, cost)
    return extension.perform(ctx, "spend", f"use@{ctx.attempt}", charges.charge, used, recorded=False)


async def _afford(journal: Journal, operation: Operation) -> None:
    if not any(kind == "step" and name == "prompt" for kind, name, _ in journal.stored):
        await charges.afford(journal, operation, "prompt", "No coding agent was started.")
