"""The agent's tools and the goal's evaluator. The bank is made up: its refunds are lines of `refunds.txt`."""

import json
from collections import Counter
from pathlib import Path

from runlane import App, Context, NotPerformed
from runlane.goals import current_goal

app = App()

CHARGES = {
    "ch-1": {"order": 1001, "cents": 2500},
    "ch-2": {"order": 1002, "cents": 4000},
    "ch-3": {"order": 1002, "cents": 4000},
    "ch-4": {"order": 1003, "cents": 990},
}
REFUNDS = Path("refunds.txt")


def list_charges() -> list[dict]:
    """List the charges, oldest first, and say of each whether it has been refunded."""
    return [{"id": id, **charge, "refunded": id in refunded()} for id, charge in CHARGES.items()]


def refund(charge_id: str) -> str:
    """Pay a charge back in full."""
    if charge_id not in CHARGES:
        raise NotPerformed(f"There is no charge {charge_id}.")
    with REFUNDS.open("a") as bank:  # like a real one, it would pay twice if it were asked twice
        print(charge_id, file=bank)
    return f"Refunded {CHARGES[charge_id]['cents']} cents of {charge_id}."


def refunded() -> list[str]:
    return REFUNDS.read_text().split() if REFUNDS.exists() else []


@app.task
async def check_with_bank(ctx: Context) -> None:
    """Goes by the bank's records, and not by what the agent says."""
    goal = current_goal(ctx)
    reported = json.loads(await goal.read("report") or "{}").get("total_cents")
    paid_back = await ctx.step("bank", refunded)
    standing = Counter(charge["order"] for charge in CHARGES.values())
    standing.subtract(CHARGES[id]["order"] for id in paid_back)
    wrong = [order for order, charges in standing.items() if charges != 1]
    total = sum(CHARGES[id]["cents"] for id in paid_back)
    evidence = f"The bank paid back {total} cents, and the report says {reported}. Orders not charged once: {wrong}."
    await goal.mark("settled", passed=reported == total and not wrong, evidence=evidence)
