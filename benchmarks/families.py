"""Measure what children, waits and wake-ups cost as they grow, each against its plain case.

The server is the one in RUNLANE_DATABASE_URL, or else a temporary embedded one. A missed target is only reported.
"""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from benchmarks.journal import RunFailed
from benchmarks.rig import Part, Rig, main, new_rig, spread, verdict
from runlane import NewTask

FEW, MANY, JOINS, CROWD = 1000, 10_000, 2000, 2000
ROUNDS = 200, 1300
TARGET = 0.8

Rates = dict[str, list[float]]


@asynccontextmanager
async def timed(rates: Rates, label: str, count: int) -> AsyncIterator[None]:
    began = time.monotonic()
    yield
    rates[label].append(count / (time.monotonic() - began))


async def finished(rig: Rig, name: str, **args: object) -> float:
    task = await rig.client.enqueue(name, args)
    await rig.until("SELECT ended_at IS NOT NULL FROM runlane.task WHERE id = %s", task.id)
    if (task := await rig.client.get(task.id)).state != "succeeded":
        raise RunFailed(f"{name} ended as {task.state}: {task.error}")
    return task.result


async def all_reach(rig: Rig, tasks: list[str], state: str) -> None:
    for ids in (tasks[-1:], tasks):  # looking at them all each time would slow them
        await rig.until("SELECT bool_and(state LIKE %s) FROM runlane.task WHERE id = ANY (%s::uuid[])", state, ids)


async def children(rig: Rig, rates: Rates) -> None:
    for count in (FEW, JOINS, MANY):
        async with timed(rates, f"one join of {count:,} children", count):
            spawning = await finished(rig, "parent", children=count)
    rates[f"{MANY:,} gathered spawns, while the children run"].append(MANY / spawning)
    async with timed(rates, f"{JOINS:,} gathered joins of one child", JOINS):
        await finished(rig, "parent", children=JOINS, apart=True)
    rates[f"{MANY:,} gathered spawns"].append(MANY / await finished(rig, "parent", children=MANY, idle=True))
    async with timed(rates, "enqueue_many, with keys", MANY):  # as wide as a child's row
        await rig.client.enqueue_many(NewTask("unserved", queue="idle", key=str(n)) for n in range(MANY))


async def waits(rig: Rig, rates: Rates) -> None:
    async with timed(rates, "tasks of one step", CROWD):
        await all_reach(rig, await rig.client.enqueue_many([NewTask("one_step")] * CROWD), "succeeded")
    for kind in ("sleep", "signal", "approval"):
        async with timed(rates, f"{kind}: reach the wait", CROWD):
            tasks = await rig.client.enqueue_many([NewTask("waiter", {"kind": kind})] * CROWD)
            await all_reach(rig, tasks, "waiting%")
        asked = await rig.value("SELECT ARRAY(SELECT id::text FROM runlane.approval)")
        async with timed(rates, f"{kind}: wake and finish", CROWD):
            if kind == "sleep":
                await rig.value("SELECT runlane.skip_ahead(3600)")
            elif kind == "signal":
                await asyncio.gather(*(rig.client.signal(task, "go") for task in tasks))
            else:
                await asyncio.gather(*(rig.client.approve(approval, by="benchmark") for approval in asked))
            await all_reach(rig, tasks, "succeeded")


async def loops(rig: Rig, rates: Rates) -> None:
    for rounds in ROUNDS:
        async with timed(rates, f"{rounds:,} rounds of a wait and a step, with restarts", rounds):
            await finished(rig, "loop", rounds=rounds)


def part(measure: Callable[[Rig, Rates], Awaitable[None]], peer_of: Callable[[str], str | None]) -> Part:
    async def run(server: str, repeats: int) -> None:
        rates: Rates = defaultdict(list)
        for _ in range(repeats):
            async with new_rig(server) as rig:
                await rig.workers()
                await finished(rig, "parent", children=100)  # so that the first case does not pay for the plans
                await measure(rig, rates)
        print("| Case | Each second | Against | Ratio |\n| --- | ---: | --- | ---: |")
        for label, found in rates.items():
            told = ""
            if (peer := peer_of(label)) and peer != label:
                ratio = statistics.median(found) / statistics.median(rates[peer])
                told = f"{ratio:.2f}x" + (f", {TARGET}x {verdict(ratio >= TARGET)}" if label == LARGEST else "")
            print(f"| {label} | {spread(found)} | {peer if told else ''} | {told} |")

    return run


LARGEST = f"one join of {MANY:,} children"
PEERS = {
    LARGEST: f"one join of {FEW:,} children",
    f"{JOINS:,} gathered joins of one child": f"one join of {JOINS:,} children",
    f"{MANY:,} gathered spawns": "enqueue_many, with keys",
}
PARTS = {
    "children": part(children, PEERS.get),
    "waits": part(waits, lambda _: "tasks of one step"),
    "loops": part(loops, lambda _: f"{ROUNDS[0]:,} rounds of a wait and a step, with restarts"),
}

if __name__ == "__main__":
    main("benchmarks.families", __doc__, PARTS, repeats=1)
