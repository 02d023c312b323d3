"""PgQueuer on asyncpg. It has neither sessions nor stored steps."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import asyncpg
import pgqueuer

from benchmarks.journal import Journal
from benchmarks.plan import Job, Plan

TITLE = "PgQueuer"
DISTRIBUTION = "pgqueuer"
FEATURES: set[str] = set()
FAST = True
COMPLETED = "SELECT NULL::text FROM pgqueuer_log WHERE status = 'successful'"

BATCH_SIZE = 1000


@asynccontextmanager
async def _queries(url: str) -> AsyncIterator[pgqueuer.Queries]:
    connection = await asyncpg.connect(url)
    try:
        yield pgqueuer.Queries(pgqueuer.AsyncpgDriver(connection))
    finally:
        await connection.close()


async def install(url: str) -> None:
    async with _queries(url) as queries:
        await queries.install()


class Client:
    def __init__(self, queries: pgqueuer.Queries) -> None:
        self._queries = queries

    async def enqueue(self, job: Job) -> None:
        await self._queries.enqueue("noted", b"%d" % job.number)

    async def enqueue_many(self, jobs: Sequence[Job]) -> None:
        await self._queries.enqueue(["noted"] * len(jobs), [b"%d" % job.number for job in jobs], [0] * len(jobs))


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    async with _queries(url) as queries:
        yield Client(queries)


async def work(url: str, plan: Plan, journal: Journal) -> None:
    async with _queries(url) as queries:
        manager = pgqueuer.QueueManager(queries)

        @manager.entrypoint("noted")
        async def noted(job: pgqueuer.Job) -> None:
            async with journal.running(int(job.payload)):
                pass

        await manager.run(batch_size=BATCH_SIZE)
