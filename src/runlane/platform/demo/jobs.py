"""The tasks that the demo's workers run."""

import asyncio
import json
import os

from runlane.goals import current_goal
from runlane.platform.app import App
from runlane.workers.context import Context

app = App()


@app.task(name="demo.heartbeat")
async def heartbeat(ctx: Context) -> None:
    """Only its record matters."""


@app.task(name="demo.reply")
async def reply(ctx: Context, message: int, seconds: float = 0) -> int:
    await asyncio.sleep(seconds)
    return message


@app.task(name="demo.report")
async def report(ctx: Context) -> list[str]:
    async def work(slow: bool) -> str:
        await asyncio.sleep(60 if slow else 0)
        return f"made by process {os.getpid()}"

    # The first attempt lingers in its last step, so that it is there to be killed.
    return [await ctx.step(name, work, name == "send" and ctx.attempt == 1) for name in ("fetch", "summarise", "send")]


@app.task(name="demo.refund")
async def refund(ctx: Context, order: int, amount: float) -> dict[str, object]:
    verdict = await ctx.approval("refund", {"order": order, "amount": amount})
    return {"refunded": amount if verdict.approved else 0, "by": verdict.by}


@app.task(name="demo.reconcile")
async def reconcile(ctx: Context) -> None:
    """It claims to be done in every turn, and leaves the total out until it is told to look again."""
    goal = current_goal(ctx)
    statement = {"invoices": 12, "total": 4310.5 if goal.recheck else None}
    await goal.publish("statement", json.dumps(statement), expected_generation=goal.turn - 1)
    await goal.check("totals")
    await goal.complete()
