"""Procrastinate. A session is a lock. It stores neither steps nor results."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import procrastinate
from procrastinate.jobs import Job as Deferred

from benchmarks.journal import Journal
from benchmarks.plan import Job, Plan

TITLE = "Procrastinate"
DISTRIBUTION = "procrastinate"
FEATURES = {"sessions"}
FAST = False
COMPLETED = "SELECT lock FROM procrastinate_jobs WHERE status = 'succeeded'"

CONCURRENCY = 50
POOL_SIZE = 4
POLLING_SECONDS = 0.05  # a released lock sends no notification


def _app(url: str) -> procrastinate.App:
    return procrastinate.App(
        connector=procrastinate.PsycopgConnector(conninfo=url, min_size=POOL_SIZE, max_size=POOL_SIZE)
    )


async def install(url: str) -> None:
    async with _app(url).open_async() as app:
        await app.schema_manager.apply_schema_async()


class Client:
    def __init__(self, app: procrastinate.App) -> None:
        self._jobs = app.job_manager

    async def enqueue(self, job: Job) -> None:
        await self._jobs.defer_job_async(_deferred(job))

    async def enqueue_many(self, jobs: Sequence[Job]) -> None:
        await self._jobs.batch_defer_jobs_async([_deferred(job) for job in jobs])


def _deferred(job: Job) -> Deferred:
    return Deferred(
        task_name="noted", task_kwargs={"number": job.number}, queue="default", lock=job.session, queueing_lock=None
    )


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    async with _app(url).open_async() as app:
        yield Client(app)


async def work(url: str, plan: Plan, journal: Journal) -> None:
    app = _app(url)

    @app.task(name="noted")
    async def noted(number: int) -> None:
        async with journal.running(number):
            pass

    async with app.open_async():
        await app.run_worker_async(
            concurrency=CONCURRENCY, fetch_job_polling_interval=POLLING_SECONDS, install_signal_handlers=False
        )
