"""runlane's floor: its polls, statements and commits, around a handler with no attempt, journal or checks.

A run is one asyncio task, and a step is one entry and one future. No Python in between could be faster than this.
"""

import asyncio
import json
import os
import time

from benchmarks.journal import Journal
from benchmarks.plan import Plan
from benchmarks.systems.runlane import COMPLETED, DISTRIBUTION, FAST, FEATURES, concurrency, connect, install
from runlane import App
from runlane.platform.app import worker_for
from runlane.schemas.runs import Claim
from runlane.workers import worker
from runlane.workers.runtime import Runtime

__all__ = ["COMPLETED", "DISTRIBUTION", "FAST", "FEATURES", "connect", "install"]

TITLE = "runlane's floor"

_DIGEST = "0" * 44


async def work(url: str, plan: Plan, journal: Journal) -> None:
    os.environ["RUNLANE_DATABASE_URL"] = url
    loop = asyncio.get_running_loop()

    class Run:
        def __init__(self, claim: Claim, _: object, report, runtime: Runtime) -> None:
            self.claim, self.started_at = claim, time.monotonic()
            self._task = loop.create_task(self._run(report, runtime))

        async def _run(self, report, runtime: Runtime) -> None:
            id, fence, number = self.claim.task_id, self.claim.fence, json.loads(self.claim.args)["number"]
            async with journal.running(number):
                for index in range(plan.steps):
                    entry = {
                        "id": id,
                        "fence": fence,
                        "kind": "step",
                        "name": f"step-{index}",
                        "occurrence": 1,
                        "status": "done",
                        "value": str(await journal.step(number, index)),
                        "seconds": 0.000001,
                        "digest": _DIGEST,
                        "origin": "step step-0#1",
                        "arrival": index + 1.0,
                    }
                    await runtime.store([entry]).stored(loop)
            report({"id": id, "fence": fence, "how": "succeeded", "result": "null"})

    app = App()
    app.task(name="noted")(lambda ctx, number: None)
    worker.Attempt = Run
    await worker_for(app, concurrency=concurrency(plan)).run()
