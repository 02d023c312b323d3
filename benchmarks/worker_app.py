"""The app of the workers that the benchmarks start, kept apart so that their memory holds none of the harness."""

import asyncio
import time

from runlane import App, Context

app = App()


@app.task
async def nothing(ctx: Context) -> None:
    pass


@app.task
async def start_time(ctx: Context) -> float:
    return time.monotonic()


@app.task
async def hang_once(ctx: Context) -> float:
    if ctx.attempt == 1:
        await asyncio.Event().wait()
    return time.monotonic()
