"""One run: a fresh database, one client process, one worker process, and the check of what ran."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from benchmarks.database import fresh_database
from benchmarks.journal import RunFailed, checked_starts
from benchmarks.plan import Job, Plan
from benchmarks.processes import Child, System, started
from benchmarks.services import peak_mib

BATCH = 1000
RUN_SECONDS = 300


class Run:
    def __init__(self, server: str, system: System, plan: Plan, stack: AsyncExitStack) -> None:
        self._server = server
        self._system = system
        self._plan = plan
        self._stack = stack
        self._jobs: list[Job] = []
        self._children: dict[str, Child] = {}

    async def open(self) -> None:
        self._journal = Path(self._stack.enter_context(tempfile.TemporaryDirectory())) / "journal"
        database = fresh_database(self._server, self._system.template)
        self._url, self._connection = await self._stack.enter_async_context(database)
        client = await self._start("client")
        await client.receive()

    async def enqueue(
        self, jobs: Sequence[Job], *, batch: int | None = None, gaps: Sequence[float] = ()
    ) -> list[tuple[float, float]]:
        """Enqueue singly or in batches, pausing for `gaps` before the calls. Give each call's beginning and end."""
        self._jobs += jobs
        await self._children["client"].send({"jobs": jobs, "batch": batch, "gaps": gaps})
        return await self._children["client"].receive()

    async def preload(self, jobs: Sequence[Job]) -> None:
        await self.enqueue(jobs, batch=BATCH)
        await self.analyze()

    async def analyze(self) -> None:
        await self._connection.execute("ANALYZE")

    async def start_worker(self) -> None:
        await self._start("worker")

    async def last_commit(self) -> float:
        """Give the moment at which another connection first sees every timed task's completion.

        The systems' own timestamps are taken before their commits, each at a different point, so none is used.
        Polling starts only when the last timed handler has returned, and so takes no processor time from the run.
        """
        await self._children["worker"].receive()
        await self.committed(self._plan.tasks - self._plan.first_timed, every=0.001)
        return time.monotonic()

    async def committed(self, tasks: int, *, every: float = 0.2) -> int:
        """Wait for that many completions of timed tasks, and give the number seen."""
        untimed = list({job.session for job in self._jobs[: self._plan.first_timed]})
        query = (
            f"SELECT count(*) FROM ({self._system.completed}) AS completed (session)"
            " WHERE session IS NULL OR session <> ALL(%s::text[])"
        )
        while True:
            (count,) = await (await self._connection.execute(query, [untimed])).fetchone()
            if count >= tasks:
                return count
            self._children["worker"].require_alive()
            await asyncio.sleep(every)

    def worker_peak_mib(self) -> float:
        return peak_mib(self._children["worker"].pid)

    async def finish(self) -> dict[int, float]:
        """Let the timed tasks complete, stop the worker and check its journal. Give the moment each task started."""
        timed = len(self._jobs) - self._plan.first_timed
        if (count := await self.committed(timed)) != timed:
            raise RunFailed(f"{count} completions were committed for {timed} tasks")
        await self._children["worker"].stop()
        return checked_starts(self._journal, self._jobs, self._plan)

    def logs(self) -> str:
        return "".join(child.log_tail() for child in self._children.values())

    async def _start(self, role: str) -> Child:
        child = self._children[role] = await self._stack.enter_async_context(started(self._system.name, role))
        await child.send({"url": self._url, "plan": self._plan, "journal": str(self._journal)})
        return child


@asynccontextmanager
async def new_run(server: str, system: System, plan: Plan) -> AsyncIterator[Run]:
    async with AsyncExitStack() as stack:
        run = Run(server, system, plan, stack)
        try:
            async with asyncio.timeout(RUN_SECONDS):
                await run.open()
                yield run
        except TimeoutError:
            raise RunFailed(f"it did not finish in {RUN_SECONDS} s\n{run.logs()}") from None
