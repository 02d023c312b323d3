"""Measure what a task costs, and throughput as the ledger grows, and as tenants and workers are added.

The server is the one in RUNLANE_DATABASE_URL, or else a temporary embedded one. A missed target is only reported.
"""

import os
import statistics
from collections import defaultdict
from collections.abc import Awaitable
from itertools import product

from benchmarks.rig import BATCH, Rig, main, new_rig, spread, verdict
from benchmarks.services import WORKER, machine_seconds, peak_mib, processor_seconds
from runlane import NewTask

WINDOW = 50_000
"""Each rate is taken over this many runs."""
HEAD_START = 20_000
"""Room for what runs while the workers start."""
LARGE, SESSIONS = 1_000_000, 100_000
RATE_TARGET, MEMORY_TARGET_MIB = 0.8, 150e6 / 2**20
TENANTS, TENANTS_WINDOW = 2000, 10_000
SINGLES = 3000


async def rates(rig: Rig, repeats: int) -> list[float]:
    return [await rig.rate(WINDOW) for _ in range(repeats)]


async def small_ledger(server: str, repeats: int, *, sessions: int = 0, workers: int = 1) -> list[float]:
    found = []
    for _ in range(repeats):
        async with new_rig(server) as rig:
            await rig.preload(WINDOW + HEAD_START, sessions=sessions)
            await rig.workers(workers)
            found += await rates(rig, 1)
            await rig.require_no_failure()
    return found


async def cost(server: str, repeats: int) -> None:
    """The database is charged all processor time but the client's and the worker's, so keep the machine quiet."""
    found: dict[str, list[list[float]]] = defaultdict(list)
    stored = []

    async def meters(pid: int) -> list[float]:
        written = await rig.value("SELECT (pg_current_wal_lsn() - '0/0')::float8")
        ours = sum(map(processor_seconds, {pid, os.getpid()}))
        return [1e6 * (machine_seconds() - ours), 1e6 * processor_seconds(pid), written]

    async def charge(label: str, pid: int, work: Awaitable[int]) -> None:
        before, tasks = await meters(pid), await work
        found[label].append([(end - start) / tasks for start, end in zip(before, await meters(pid), strict=True)])

    async def singles() -> int:
        for _ in range(SINGLES):
            await rig.client.enqueue("nothing")
        return SINGLES

    async def batches() -> int:
        await rig.preload(WINDOW + HEAD_START)
        return WINDOW + HEAD_START

    async def runs() -> int:
        first = await rig.claims()
        await rig.until_claimed(first + WINDOW, every=0.1)
        return await rig.claims() - first

    for _ in range(repeats):
        async with new_rig(server) as rig:
            await charge("an enqueue of its own", os.getpid(), singles())
            await charge(f"an enqueue in a batch of {BATCH:,}", os.getpid(), batches())
            (worker,) = await rig.workers()
            await charge("its run, from a backlog", worker.pid, runs())
            await rig.until(
                "SELECT NOT EXISTS (SELECT FROM runlane.outbox) AND NOT EXISTS (SELECT FROM runlane.leased())",
                every=0.2,
            )
            await rig.require_no_failure()
            stored.append(await rig.mib() * 2**20 / await rig.claims())
    print("| For one task | Database, µs | Client or worker, µs | WAL, bytes |\n| --- | ---: | ---: | ---: |")
    for label, samples in found.items():
        print(f"| {label} | {' | '.join(map(spread, zip(*samples, strict=True)))} |")
    print(f"\nA finished task takes {spread(stored)} bytes of tables and indexes, before any vacuum.")


async def size(server: str, repeats: int) -> None:
    def row(label: str, found: list[float], peer: list[float], mib: float) -> None:
        ratio = statistics.median(found) / statistics.median(peer)
        met = ratio >= RATE_TARGET and mib < MEMORY_TARGET_MIB
        print(f"| {label} | {spread(found)} | {ratio:.2f}x | {mib:.0f} | {verdict(met)} |")

    print(f"| Ledger | Tasks/s | Ratio | Worker's peak RSS, MiB | {RATE_TARGET}x, and under 150 MB |")
    print("| --- | ---: | ---: | ---: | ---: |")
    extra = (repeats + 1) * WINDOW
    empty = await small_ledger(server, repeats)
    print(f"| empty | {spread(empty)} | | | |")
    async with new_rig(server) as rig:
        await rig.preload(LARGE + extra)
        (worker,) = await rig.workers()
        row(f"{LARGE:,} queued", await rates(rig, repeats), empty, peak_mib(worker.pid))
        await rig.until_claimed(LARGE, every=0.2)
        row(f"{LARGE:,} finished", await rates(rig, repeats), empty, peak_mib(worker.pid))
        await rig.require_no_failure()
    few = await small_ledger(server, repeats, sessions=1000)
    print(f"| empty, 1,000 sessions | {spread(few)} | | | |")
    async with new_rig(server) as rig:
        await rig.preload(SESSIONS + extra, sessions=SESSIONS)
        (worker,) = await rig.workers()
        row(f"{SESSIONS:,} live sessions", await rates(rig, repeats), few, peak_mib(worker.pid))
        await rig.require_no_failure()


async def workers(server: str, repeats: int) -> None:
    print("| Workers | Tasks/s |\n| ---: | ---: |")
    for count in (1, 2, 4):
        print(f"| {count} | {spread(await small_ledger(server, repeats, workers=count))} |")


async def tenants(server: str, repeats: int) -> None:
    found: dict[int, list[float]] = {1: [], TENANTS: []}
    for _, count in product(range(repeats), found):
        async with new_rig(server) as rig:
            for start in range(0, 2 * TENANTS_WINDOW, BATCH):
                numbers = range(start, start + BATCH)
                await rig.client.enqueue_many(NewTask("nothing", tenant=f"t{n % count}") for n in numbers)
            await rig.start(*WORKER[:-1], "10")
            await rig.until_claimed(TENANTS)
            found[count].append(await rig.rate(TENANTS_WINDOW))
            await rig.require_no_failure()
    ratio = statistics.median(found[TENANTS]) / statistics.median(found[1])
    print(f"| Tenants with work | Tasks/s, at concurrency 10 | Ratio | {RATE_TARGET}x |\n| ---: | ---: | ---: | --- |")
    print(f"| 1 | {spread(found[1])} | | |")
    print(f"| {TENANTS:,} | {spread(found[TENANTS])} | {ratio:.2f}x | {verdict(ratio >= RATE_TARGET)} |")


PARTS = {"cost": cost, "size": size, "tenants": tenants, "workers": workers}

if __name__ == "__main__":
    main("benchmarks.growth", __doc__, PARTS)
