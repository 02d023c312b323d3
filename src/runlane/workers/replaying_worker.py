"""The sandbox's worker, which replays each attempt as it ends, as a crash would make it."""

import asyncio
from contextlib import closing
from contextvars import Context

from runlane.schemas.runs import Outcome
from runlane.workers.dry_run import DryRuntime, Finding, dry_run
from runlane.workers.worker import Worker


class ReplayingWorker(Worker):
    async def _work(self, until_idle: bool, exiting: bool) -> None:
        self.findings: list[tuple[str, Finding]] = []
        with closing(DryRuntime(self._runtime.locate, self._runtime.setup)) as self._dry_runtime:
            self._dry_runtime.resources = self._runtime.resources
            async with asyncio.TaskGroup() as self._replays:
                await super()._work(until_idle, exiting)

    def _finished(self, outcome: Outcome) -> None:
        # With no waits, a suspension is a stop of its own, which the task's state shows.
        if outcome["how"] in ("succeeded", "failed", "restarted", "cleaned_up") or outcome.get("waits"):
            self._replays.create_task(self._replay(outcome), context=Context())
        else:
            super()._finished(outcome)

    async def _replay(self, outcome: Outcome) -> None:
        run = self._runs[outcome["fence"]]
        found = await dry_run(run.claim, run.handler, self._dry_runtime)
        is_news = {"unknown": False, "fails": outcome["how"] != "failed"}
        self.findings += [(run.claim.name, it) for it in found if is_news.get(it.verdict, True)]
        super()._finished(outcome)
