"""What a delegated task asks of its plan and its budgets."""

from runlane.ledger.goals import as_run
from runlane.ledger.journal import Key
from runlane.ledger.ops import Op, Row, call
from runlane.schemas.runs import Claim
from runlane.schemas.values import to_json


def agent_of_plan(claim: Claim, proposed: str | None = None) -> Op[str | None]:
    """The plan's one coding agent, which is `proposed` if it had none. None for a task that serves no plan."""
    if claim.goal_id is None:
        return None
    bound: str | None = yield from call("agent_of_plan", wanted=claim.goal_id, caller=as_run(claim), proposed=proposed)
    return bound


def charge(claim: Claim, key: Key, amounts: Row) -> Op[str | None]:
    """Says which budget is overdrawn after it, if any."""
    overdraft: str | None = yield from call(
        "charge_agent", of_task=claim.task_id, run=claim.fence, of_name=key[1], number=key[2], charge=to_json(amounts)
    )
    return overdraft
