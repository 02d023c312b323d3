"""The built-in task that runs a goal's plan. It keeps nothing of its own: each round starts from the stored tree."""

import asyncio
from functools import partial

from runlane.goals import queries as ledger
from runlane.goals.advance import Advance
from runlane.goals.models import PlanNode
from runlane.goals.turn import CurrentGoal, current_goal
from runlane.schemas.errors import InvalidInput
from runlane.schemas.values import printable
from runlane.workers import extension, inputs
from runlane.workers.context import Context

_SIGNAL = "a step to end"  # as `runlane.tell_plan` sends it


async def run_plan(ctx: Context) -> None:
    goal = current_goal(ctx)
    for _ in range(sum(key[0] == "signal" for key in extension.journal_of(ctx).stored)):
        await ctx.wait_for(_SIGNAL)  # replayed, so that the next wait is a new one
    while (root := await _advance(ctx, goal)).state not in ("succeeded", "failed"):
        await ctx.wait_for(_SIGNAL)
    if root.state == "succeeded":
        await goal.complete()
    else:
        await goal.concede(printable(f"Plan {root.name!r} failed. {root.error}", 4000))


async def _advance(ctx: Context, current: CurrentGoal) -> PlanNode:
    journal = extension.journal_of(ctx)
    goal, ended = await journal.ask(partial(ledger.load_plan, journal.claim))
    if goal.plan is None or goal.task_id != ctx.task_id:
        raise InvalidInput("This task runs only as the turn of a goal that has a plan.")
    waited_for = (node.task_id or "" for node in goal.plan.walk() if node.state == "replanning")
    planners = [id for id in waited_for if id in ended and ended[id]["state"] == "succeeded"]
    proposals = await journal.ask(partial(inputs.results, planners, journal.runtime.payloads)) if planners else {}
    refused = goal.planner and goal.recheck and goal.plan.state == "succeeded"
    objections = (await current.snapshot()).objections if refused and goal.plan.succeeded_in_turn != goal.turns else []

    advance = Advance(goal, ended, {planner: result.text for planner, result in proposals.items()})
    await asyncio.to_thread(advance.run, objections)  # users' reasoners and strategies may block
    if advance.root != goal.plan:
        tree = advance.root.model_dump_json(exclude_defaults=True)
        await journal.ask(partial(ledger.store_plan, journal.claim, tree, [*advance.starts.values()], advance.cancels))
    return advance.root
