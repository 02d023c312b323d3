"""Measure a ledger that is kept busy for minutes, with retention on: under an open transaction, and at a steady rate.

Each part is one run, whatever `--repeats` says. The steady one is drawn in docs/reference/soak.svg.
"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import psycopg

from benchmarks.plot import panels
from benchmarks.rig import BATCH, CLAIMS, Rig, main, new_rig, verdict
from benchmarks.services import resident_mib

HELD_MINUTES, HELD_TARGET = 5, 0.7
STEADY_MINUTES, STEADY_SHARE = 30, 0.7
OUTSTANDING = 5 * BATCH
TICK_SECONDS = 0.02
MINUTE, RETENTION = 60, "10s"
PLOT = Path(__file__).parents[1] / "docs" / "reference" / "soak.svg"

_LATEST_DELAYS = """
SELECT array_agg(extract(epoch FROM started_at - created_at)::float8 * 1000)
FROM (SELECT * FROM runlane.task_row ORDER BY id DESC LIMIT 500) latest
"""


@asynccontextmanager
async def busy_ledger(server: str) -> AsyncIterator[tuple[Rig, int]]:
    """With a worker, whose process id it gives, and a scheduler whose retention keeps ten seconds."""
    async with new_rig(server) as rig:
        with tempfile.TemporaryDirectory() as directory:
            (file := Path(directory) / "retention.yaml").write_text(f"retention: {RETENTION}\n")
            await rig.client.apply(file)
        await rig.start("scheduler")
        (worker,) = await rig.workers()
        await top_rate(rig, MINUTE / 4)  # until retention has begun
        yield rig, worker.pid
        await rig.require_no_failure()


async def top_rate(rig: Rig, seconds: float) -> float:
    """The producer keeps pace with the worker."""
    first, began = await rig.claims(), time.monotonic()
    while True:
        await rig.until(f"SELECT last_value - {CLAIMS} < %s FROM runlane.ticket", OUTSTANDING)
        await rig.enqueue(BATCH)
        if time.monotonic() >= began + seconds:
            await rig.until_claimed(first + 1)
            return (await rig.claims() - first) / (time.monotonic() - began)


async def held(server: str, repeats: int) -> None:
    print("| Minute | Transaction | Tasks/s | Size, MiB |\n| ---: | --- | ---: | ---: |")
    rates: dict[bool, list[float]] = {False: [], True: []}
    async with busy_ledger(server) as (rig, _), await psycopg.AsyncConnection.connect(rig.url) as elsewhere:
        await elsewhere.set_isolation_level(psycopg.IsolationLevel.REPEATABLE_READ)
        for minute, is_open in enumerate([False, *[True] * HELD_MINUTES, False], 1):
            await (elsewhere.execute("SELECT 1") if is_open else elsewhere.rollback())
            rates[is_open].append(rate := await top_rate(rig, MINUTE))
            print(f"| {minute} | {'open' if is_open else ''} | {rate:,.0f} | {await rig.mib():,.0f} |", flush=True)
    ratio = rates[True][-1] / rates[False][0]
    print(f"\nIts last minute runs at {ratio:.2f}x the first. {HELD_TARGET}x: {verdict(ratio >= HELD_TARGET)}.")


async def steady(server: str, repeats: int) -> None:
    titles = "Tasks a second", "Enqueue to start, p99, ms", "Tables and indexes, MiB", "Worker's memory, MiB"
    minutes = []
    async with busy_ledger(server) as (rig, worker), asyncio.TaskGroup() as group:
        rate = STEADY_SHARE * await top_rate(rig, MINUTE / 2)
        await rig.until("SELECT NOT EXISTS (SELECT FROM runlane.outbox)")
        print(f"At {rate:,.0f} tasks a second, which is {STEADY_SHARE:.0%} of the top rate.\n")
        print(f"| Minute | {' | '.join(titles)} |\n|{' ---: |' * 5}")
        producer = group.create_task(produce(rig, rate))
        for minute in range(1, STEADY_MINUTES + 1):
            first, began, delays = await rig.claims(), time.monotonic(), []
            while not delays or time.monotonic() < began + MINUTE:
                await asyncio.sleep(MINUTE / 120)
                delays += await rig.value(_LATEST_DELAYS)
            await rig.until_claimed(first + 1)
            done = (await rig.claims() - first) / (time.monotonic() - began)
            minutes.append((done, statistics.quantiles(delays, n=100)[98], await rig.mib(), resident_mib(worker)))
            print(f"| {minute} | {' | '.join(f'{value:,.0f}' for value in minutes[-1])} |", flush=True)
        producer.cancel()
    PLOT.write_text(panels(dict(zip(titles, zip(*minutes, strict=True), strict=True)), "minutes"))


async def produce(rig: Rig, rate: float) -> None:
    """What a slow enqueue holds up goes with the next, so the rate is the same whatever the ledger does."""
    began, sent = time.monotonic(), 0
    while True:
        await asyncio.sleep(TICK_SECONDS)
        due = int((time.monotonic() - began) * rate) - sent
        await rig.enqueue(due)
        sent += due


PARTS = {"held": held, "steady": steady}

if __name__ == "__main__":
    main("benchmarks.soak", __doc__, PARTS)
