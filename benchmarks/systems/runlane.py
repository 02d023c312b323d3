"""runlane, through its public interface and on its defaults."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from benchmarks.journal import Journal
from benchmarks.plan import Job, Plan
from runlane import App, AsyncClient, Context, NewTask

TITLE = "runlane"
DISTRIBUTION = "runlane"
FEATURES = {"sessions", "steps", "results"}
FAST = True
COMPLETED = "SELECT session FROM runlane.task WHERE state = 'succeeded'"


def concurrency(plan: Plan) -> int:
    """Larger polls spare the database. With steps the worker's core is the limit, and more runs only slow it."""
    return 500 if plan.steps else 1000


async def install(url: str) -> None:
    from runlane.ledger.migrate import migrate

    migrate(url)  # the command would also connect, and the template's clones would then be held as copies


class Client:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    async def enqueue(self, job: Job) -> None:
        await self._client.enqueue("noted", {"number": job.number}, session=job.session)

    async def enqueue_many(self, jobs: Sequence[Job]) -> None:
        await self._client.enqueue_many([NewTask("noted", {"number": job.number}, session=job.session) for job in jobs])


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    async with AsyncClient(url) as client:
        yield Client(client)


async def work(url: str, plan: Plan, journal: Journal) -> None:
    os.environ["RUNLANE_DATABASE_URL"] = url
    app = App()

    @app.task
    async def noted(ctx: Context, number: int) -> None:
        async with journal.running(number):
            for index in range(plan.steps):
                await ctx.step(f"step-{index}", journal.step, number, index)

    await app.work(concurrency=concurrency(plan))
