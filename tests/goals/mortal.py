"""Runs one worker after another. The Nth is killed in the goal's Nth turn, at the Nth of `POINTS`."""

import asyncio
import os
import signal

import psycopg

from runlane import App, Retry
from runlane.goals import current_goal
from runlane.ledger.runs import polls
from tests.goals.support import GOOD

POINTS = [
    *(("job", point) for point in ("entered", "published", "checked", "asked", "settling", "settled")),
    *(("judge", point) for point in ("entered", "marked", "settling", "settled")),
]

app = App()
doom = {}


def reach(point):
    if doom["at"] == (*doom.get("in", ()), point):
        os.kill(os.getpid(), signal.SIGKILL)


def enter(ctx, name):
    goal = current_goal(ctx)
    doom["in"] = goal.turn, name
    reach("entered")
    return goal


@app.task(retry=Retry(delay=0))
async def job(ctx):
    goal = enter(ctx, "job")
    await goal.publish("report", GOOD, expected_generation=goal.turn - 1)
    reach("published")
    await goal.check("totals")
    reach("checked")
    await goal.complete()
    reach("asked")
    return {"turn": goal.turn, "recovered": goal.recovered}


@app.task(retry=Retry(delay=0))
async def judge(ctx):
    goal = enter(ctx, "judge")
    await goal.mark("adds-up", passed=goal.turn == len(POINTS), evidence="Summed.")
    reach("marked")
    return {"turn": goal.turn, "recovered": goal.recovered}


def mortal_poll(claimant, outcomes, *more, real=polls.poll, **options):
    if outcomes:
        reach("settling")
    reply = yield from real(claimant, outcomes, *more, **options)
    if outcomes:
        reach("settled")
    return reply


if __name__ == "__main__":
    polls.poll = mortal_poll
    for turn, place in enumerate(POINTS, 1):
        doom["at"] = turn, *place
        if not (worker := os.fork()):  # which spares each worker its imports
            signal.alarm(150)  # so that none outlives a test that failed
            asyncio.run(app.work())
        assert os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) == -signal.SIGKILL, place
        with psycopg.connect(os.environ["RUNLANE_DATABASE_URL"]) as connection:
            connection.execute("UPDATE runlane.task_row SET lease_until = clock_timestamp() WHERE fence IS NOT NULL")
