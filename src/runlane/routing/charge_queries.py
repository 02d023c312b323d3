"""Model calls against budgets: the check before one and the charge after it. A route charges with its receipt."""

from runlane.ledger.ops import Op, Row, call
from runlane.schemas.runs import Claim, Key
from runlane.schemas.values import to_json


def budget_bar(claim: Claim, *, past: bool) -> Op[Row | None]:
    """Why no call may start, or with `past`, why the last one overdrew. None if nothing bars it."""
    bar: Row | None = yield from call("budget_bar", of_task=claim.task_id, past=past)
    return bar


def top_up(claim: Claim, approval: str, budget: str) -> Op[None]:
    yield from call("top_up_for_calls", of_task=claim.task_id, run=claim.fence, top_up=approval, topped=budget)


def charge(claim: Claim, key: Key, amounts: Row) -> Op[str | None]:
    """Says which budget is overdrawn after it, if any."""
    overdraft: str | None = yield from call(
        "charge_reported",
        of_task=claim.task_id,
        run=claim.fence,
        of_name=key[1],
        number=key[2],
        charge=to_json(amounts),
    )
    return overdraft


def has_cost_budget(claim: Claim) -> Op[bool]:
    return call("has_cost_budget", of_task=claim.task_id)
