"""Absurd. It has stored steps but no sessions, and one client has one connection, so the worker runs several."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import absurdctl
from absurd_sdk import AsyncAbsurd, AsyncTaskContext
from psycopg import AsyncConnection

from benchmarks.journal import Journal
from benchmarks.plan import Job, Plan

TITLE = "Absurd"
DISTRIBUTION = "absurd-sdk"
FEATURES = {"steps", "results"}
FAST = False
COMPLETED = "SELECT NULL::text FROM absurd.t_benchmark WHERE state = 'completed'"

QUEUE = "benchmark"
CLIENTS = 8
CONCURRENCY = 20
POLLING_SECONDS = 0.05
FASTEST_POLLING_SECONDS = 0.001


async def install(url: str) -> None:
    async with await AsyncConnection.connect(url, autocommit=True) as connection:
        await connection.execute(absurdctl.BUNDLED_SCHEMA_SQL)  # what `absurdctl init` gives to psql
        await AsyncAbsurd(connection, QUEUE).create_queue()


class Client:
    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection
        self._absurd = AsyncAbsurd(connection, QUEUE)

    async def enqueue(self, job: Job) -> None:
        await self._absurd.spawn("noted", job.number, queue=QUEUE)

    async def enqueue_many(self, jobs: Sequence[Job]) -> None:
        async with self._connection.transaction():
            for job in jobs:
                await self.enqueue(job)


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    async with await AsyncConnection.connect(url, autocommit=True) as connection:
        yield Client(connection)


async def work(url: str, plan: Plan, journal: Journal) -> None:
    async def noted(number: int, ctx: AsyncTaskContext) -> None:
        async with journal.running(number):
            for index in range(plan.steps):
                await ctx.step(f"step-{index}", lambda index=index: journal.step(number, index))

    # Eight clients that each poll every millisecond crowd one another out, and triple the latency.
    clients, polling = (1, FASTEST_POLLING_SECONDS) if plan.low_latency else (CLIENTS, POLLING_SECONDS)
    async with asyncio.TaskGroup() as workers:
        for number in range(clients):
            client = AsyncAbsurd(url, QUEUE)
            client.register_task("noted")(noted)
            workers.create_task(client.start_worker(f"worker-{number}", concurrency=CONCURRENCY, poll_interval=polling))
