"""Awa, a Rust engine under Python handlers. It has neither sessions nor stored steps, and stores no result."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import awa

from benchmarks.journal import Journal
from benchmarks.plan import Job, Plan

TITLE = "Awa"
DISTRIBUTION = "awa-pg"
FEATURES: set[str] = set()
FAST = True
# Awa truncates finished jobs within seconds, and keeps their count. Its view `terminal_jobs` is slow enough to poll
# that it would be timed too, so this reads the tables under it.
COMPLETED = """
    SELECT NULL::text FROM generate_series(1, (
        (SELECT coalesce(sum(pruned_completed_count), 0) FROM awa.queue_terminal_rollups)
        + (SELECT coalesce(sum(completed_count), 0) FROM awa.receipt_completion_batches)
        + (SELECT count(*) FROM awa.done_entries WHERE state = 'completed'))::bigint)"""

QUEUE = "benchmark"
# A deadline of 0 takes Awa's cheapest claim. More workers, claimers or larger claims were no faster.
SETTINGS = {"name": QUEUE, "max_workers": 1024, "deadline_duration_ms": 0}
POLLING_MS = 50  # a notification wakes it, so polling faster starts no task sooner


@dataclass
class Noted:
    number: int


async def install(url: str) -> None:
    async with awa.AsyncClient(url) as client:
        await client.migrate()
        await client.install_queue_storage()


class Client:
    def __init__(self, client: awa.AsyncClient) -> None:
        self._client = client

    async def enqueue(self, job: Job) -> None:
        await self._client.insert(Noted(job.number), queue=QUEUE)

    async def enqueue_many(self, jobs: Sequence[Job]) -> None:
        await self._client.enqueue_many_copy([Noted(job.number) for job in jobs], queue=QUEUE)


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    async with awa.AsyncClient(url) as client:
        yield Client(client)


async def work(url: str, plan: Plan, journal: Journal) -> None:
    os.environ["AWA_COMPLETION_SHARDS"] = "1"  # the default of four is for more cores
    async with awa.AsyncClient(url) as client:

        @client.task(Noted, queue=QUEUE)
        async def noted(job: awa.Job) -> None:
            async with journal.running(job.args.number):
                pass

        await client.start([SETTINGS], poll_interval_ms=POLLING_MS)
        await asyncio.Event().wait()
