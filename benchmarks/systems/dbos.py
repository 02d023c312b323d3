"""DBOS. A task is a queued workflow, and a session is a queue partition with a concurrency of 1."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import sqlalchemy
from dbos import DBOS, DBOSClient, EnqueueOptions

from benchmarks.journal import Journal
from benchmarks.plan import Job, Plan

TITLE = "DBOS"
DISTRIBUTION = "dbos"
FEATURES = {"sessions", "steps", "results"}
FAST = False
COMPLETED = "SELECT queue_partition_key FROM dbos.workflow_status WHERE status = 'SUCCESS'"

APPLICATION = "benchmark"
QUEUE = "benchmark"
WORKER_CONCURRENCY = 200
POOL_SIZE = 20
POLLING_SECONDS = 0.01
FASTEST_POLLING_SECONDS = 0.001


async def install(url: str) -> None:
    await asyncio.to_thread(DBOS.migrate, url)


async def _register_queue(url: str, plan: Plan) -> None:
    client = DBOSClient(system_database_url=url, application_name=APPLICATION)
    await client.register_queue_async(
        QUEUE,
        worker_concurrency=WORKER_CONCURRENCY,
        partition_concurrency=1 if plan.sessions else None,
        polling_interval_sec=FASTEST_POLLING_SECONDS if plan.low_latency else POLLING_SECONDS,
    )
    client.destroy()


class Client:
    """Uses the blocking calls: the async ones are the same calls plus a hop to a thread."""

    def __init__(self, client: DBOSClient, engine: sqlalchemy.Engine) -> None:
        self._client = client
        self._engine = engine

    async def enqueue(self, job: Job) -> None:
        self._client.enqueue(_options(job), job.number)

    async def enqueue_many(self, jobs: Sequence[Job]) -> None:
        with self._engine.begin() as transaction:
            for job in jobs:
                self._client.enqueue_in_transaction(transaction, _options(job), job.number)


def _options(job: Job) -> EnqueueOptions:
    options = EnqueueOptions(workflow_name="noted", queue_name=QUEUE)
    if job.session:
        # A partition is ordered by the millisecond of the enqueue and then by id, so the ids must ascend.
        options.update(queue_partition_key=job.session, workflow_id=f"{job.number:09}")
    return options


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    engine = sqlalchemy.create_engine(sqlalchemy.make_url(url).set(drivername="postgresql+psycopg"))
    client = DBOSClient(system_database_engine=engine, application_name=APPLICATION)
    logging.getLogger("dbos").setLevel(logging.ERROR)  # it warns of blocking calls made inside an event loop
    try:
        yield Client(client, engine)
    finally:
        client.destroy()
        engine.dispose()


async def work(url: str, plan: Plan, journal: Journal) -> None:
    await _register_queue(url, plan)
    DBOS(
        config={
            "name": APPLICATION,
            "system_database_url": url,
            "sys_db_pool_size": POOL_SIZE,
            # The defaults, unbounded threads and a ping before each use of a connection, cost throughput.
            "max_executor_threads": POOL_SIZE,
            "db_engine_kwargs": {"pool_pre_ping": False},
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )

    @DBOS.step()
    async def step(number: int, index: int) -> int:
        return await journal.step(number, index)

    @DBOS.workflow(name="noted")
    async def noted(number: int) -> None:
        async with journal.running(number):
            for index in range(plan.steps):
                await step(number, index)

    DBOS.launch()  # called inside the running loop, so that workflows run on uvloop and not on a loop of DBOS's own
    await asyncio.Event().wait()
