"""In a worker: what happens around a handler whose task serves a goal, and the task that runs a plan."""

import inspect
import json
from functools import partial

from runlane.goals import continuation, failures, turn
from runlane.goals import queries as ledger
from runlane.goals.plan_task import run_plan
from runlane.goals.plans import PLAN_TASK
from runlane.routing import charges
from runlane.schemas.options import Retry
from runlane.schemas.values import to_json
from runlane.workers.context import Context
from runlane.workers.handler import Handler
from runlane.workers.journal import Journal
from runlane.workers.middleware import FeatureMiddleware, Proceed, RunCall
from runlane.workers.plugins import Plugin


class ServeGoal(FeatureMiddleware):
    in_dry_runs = True
    precedes_args = True

    def applies(self, journal: Journal) -> bool:
        return journal.claim.goal_id is not None

    async def run(self, call: RunCall, proceed: Proceed) -> None:
        journal, claim = call.journal, call.journal.claim
        facts = await journal.ask(partial(ledger.enter, claim))
        journal.extras[turn.BRIEFING] = turn.Briefing(facts)
        journal.extras[charges.CALL_COUNTER] = partial(turn.count_call, Context(journal))
        if facts["inherits_args"]:
            call.args_json = _taken_by(call.handler, call.args_json)
        try:
            await proceed()
        except Exception as error:
            if facts["role"] == "step":
                await journal.ask(partial(ledger.tell, claim, failure_kind=failures.kind_of(error)))
            raise
        if facts["role"] in ("turn", "evaluation") and not (journal.halted or journal.closed or claim.ending):
            await continuation.advise(journal)


def plugin() -> Plugin:
    return Plugin(handlers=[Handler(run_plan, PLAN_TASK, retry=Retry(attempts=5))], middleware=[ServeGoal()])


def _taken_by(handler: Handler, args: str) -> str:
    """The goal's args go to many handlers, and each is given those that it names."""
    parameters = list(inspect.signature(handler.function).parameters.values())[1:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return args
    names = {parameter.name for parameter in parameters}
    return to_json({name: value for name, value in json.loads(args).items() if name in names})
