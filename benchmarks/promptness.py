"""Measure how soon a task starts beside a noisy tenant and after a worker's death, and what an idle worker costs.

The server is the one in RUNLANE_DATABASE_URL, or else a temporary embedded one. A missed target is only reported.
"""

import asyncio
import random
import statistics
import time

from benchmarks.journal import RunFailed
from benchmarks.rig import Rig, main, new_rig, spread, verdict
from benchmarks.services import processor_seconds

DEPTH = 100_000
PROBES = 60
IDLE_SECONDS, IDLE_TARGET = 10, 2.0
RECOVERY_TARGET = 3.0


async def start_delay(rig: Rig) -> float:
    """The median milliseconds from the start of a quiet tenant's enqueue call to the start of its handler."""
    chance, sent = random.Random(0), {}
    for _ in range(PROBES):
        await asyncio.sleep(chance.uniform(0.01, 0.03))
        began = time.monotonic()
        sent[(await rig.client.enqueue("start_time", tenant="quiet")).id] = began
    return statistics.median([1000 * ((await rig.client.wait(id, 60)).result - began) for id, began in sent.items()])


async def noisy_tenant(server: str, repeats: int) -> None:
    idle, busy, batch = [], [], []
    for _ in range(repeats):
        async with new_rig(server) as rig:
            await rig.workers()
            idle.append(await start_delay(rig))
        async with new_rig(server) as rig:
            await rig.preload(2 * DEPTH, tenant="noisy")
            await rig.workers()
            busy.append(await start_delay(rig))
            if await rig.claims() > DEPTH:
                raise RunFailed(f"The noisy tenant's backlog fell below {DEPTH:,} during the measurement.")
            turns = """SELECT 1000 * extract(epoch FROM max(started_at) - min(started_at))::float8
                / (count(DISTINCT started_at) - 1) FROM runlane.task_run"""
            batch.append(await rig.value(turns))
    met = statistics.median(busy) <= statistics.median(idle) + statistics.median(batch)
    print("| Enqueue to start | Median, ms |\n| --- | ---: |")
    print(f"| on an idle system | {spread(idle, 1)} |")
    print(f"| beside a tenant that is {DEPTH:,} deep | {spread(busy, 1)} |")
    print(f"| one batch of that tenant's takes | {spread(batch, 1)} |")
    print(f"\nThe target of no later than idle plus one batch is {verdict(met)}.")


async def recovery(server: str, repeats: int) -> None:
    seconds = []
    for _ in range(repeats):
        async with new_rig(server) as rig:
            (doomed,) = await rig.workers()
            task = await rig.client.enqueue("hang_once")
            await rig.until("SELECT count(*) FROM runlane.task_run")
            await rig.workers()
            killed = time.monotonic()
            doomed.kill()
            seconds.append((await rig.client.wait(task.id, 60)).result - killed)
    print(f"From `kill -9` to the task running again: {spread(seconds, 2)} s.", end=" ")
    print(f"The target of {RECOVERY_TARGET} s is {verdict(statistics.median(seconds) <= RECOVERY_TARGET)}.")


async def idle_worker(server: str, repeats: int) -> None:
    shares = []
    async with new_rig(server) as rig:
        (worker,) = await rig.workers()
        await rig.client.wait((await rig.client.enqueue("nothing")).id, 60)
        for _ in range(repeats):
            before = processor_seconds(worker.pid)
            await asyncio.sleep(IDLE_SECONDS)
            shares.append(100 * (processor_seconds(worker.pid) - before) / IDLE_SECONDS)
    print(f"An idle worker uses {spread(shares, 1)}% of a core.", end=" ")
    print(f"The target of under {IDLE_TARGET}% is {verdict(statistics.median(shares) < IDLE_TARGET)}.")


if __name__ == "__main__":
    main("benchmarks.promptness", __doc__, {"noisy-tenant": noisy_tenant, "recovery": recovery, "idle": idle_worker})
