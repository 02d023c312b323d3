"""What happens around a handler when its task serves a goal. For any other task none of this runs."""

import inspect
import json
from functools import partial
from typing import Any

from runlane.goals import continuation, failures, turn
from runlane.goals import queries as ledger
from runlane.goals.plan_task import run_plan
from runlane.goals.plans import PLAN_TASK
from runlane.schemas.options import Retry
from runlane.schemas.values import to_json
from runlane.workers.context import Context
from runlane.workers.handler import Call, Handler
from runlane.workers.journal import Journal


async def serve(handler: Handler, journal: Journal, args: str, call: Call) -> Any:
    facts = await journal.ask(partial(ledger.enter, journal.claim))
    turn.briefings[journal] = turn.Briefing(facts)
    journal.count_call = partial(turn.count_call, Context(journal))
    try:
        returned = await call(_taken_by(handler, args) if facts["inherits_args"] else args)
    except Exception as error:
        if facts["role"] == "step":
            await journal.ask(partial(ledger.tell, journal.claim, failure_kind=failures.kind_of(error)))
        raise
    if facts["role"] in ("turn", "evaluation") and not (journal.halted or journal.closed or journal.claim.ending):
        await continuation.advise(journal)
    return returned


PLAN_HANDLER = Handler(run_plan, PLAN_TASK, retry=Retry(attempts=5), for_goal=serve)


def _taken_by(handler: Handler, args: str) -> str:
    """The goal's args go to many handlers, and each is given those that it names."""
    parameters = list(inspect.signature(handler.function).parameters.values())[1:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return args
    names = {parameter.name for parameter in parameters}
    return to_json({name: value for name, value in json.loads(args).items() if name in names})
