"""The tasks that every transport must carry. `TEST_EXTRA` gives a worker one more."""

import asyncio
import os

from runlane import App, Retry
from tests.support.diary import Diary

app = App()


async def noted(ctx, n=0, gate=None, seconds=0, secret=None):
    diary = Diary()
    diary.note("start", ctx, n=n, tenant=ctx.tenant)
    if gate:
        await diary.pass_gate(gate)
    await asyncio.sleep(seconds)
    diary.note("end", ctx, n=n)
    return n


app.task(noted)
app.task(name="single", concurrency=1)(noted)
if extra := os.environ.get("TEST_EXTRA"):
    app.task(name=extra)(noted)


@app.task
async def asks(ctx):
    answer = await ctx.approval("go on")
    await noted(ctx)
    return answer.approved


@app.task(retry=Retry(attempts=2, delay=0.01))
async def fails(ctx):
    await noted(ctx)
    raise RuntimeError("as planned")
