"""A race between a timeout and a call ends alike in every attempt, however slow the event loop is in any of them."""

import asyncio
import time

import pytest


@pytest.mark.parametrize(("slow_attempt", "winner"), [(1, "timeout"), (2, "step")])
def test_a_slow_attempt_does_not_change_the_winner(app, box, slow_attempt, winner):
    winners = set()

    @app.task
    async def race(ctx):
        is_slow = ctx.attempt == slow_attempt

        async def work():
            return await asyncio.sleep(3600 if ctx.attempt == slow_attempt else 0, "step")

        async def branch():
            for _ in range(2):  # the timeout comes due before any call is open
                await asyncio.sleep(0)
            return await ctx.step("work", work)

        try:
            async with asyncio.timeout(0.001 if is_slow else 3600):
                time.sleep(0.002)
                winners.update(await asyncio.gather(branch()))
        except TimeoutError:
            winners.add("timeout")
        await ctx.step("next", int)
        await ctx.sleep(60)

    assert box.run(race).state == "succeeded"
    assert winners == {winner}
