"""Time tasks under a named limit with 10,000 keys, as ratios to the same tasks with no limit.

The server is the one in RUNLANE_DATABASE_URL, or else a temporary embedded one. The cases take turns in each repeat.
"""

from collections import defaultdict

from benchmarks.features import against, table
from benchmarks.journal import RunFailed
from benchmarks.rig import BATCH, Rig, main, new_rig
from runlane import NewTask

KEYS = 10_000


async def microseconds_each(rig: Rig, name: str, keys: list[int]) -> float:
    """From the end of a pause to the last task's end, so that the enqueues are not timed."""
    await rig.client.pause_tasks(name=name)
    ids = []
    for start in range(0, len(keys), BATCH):
        ids += await rig.client.enqueue_many(NewTask(name, {"value": key}) for key in keys[start : start + BATCH])
    await rig.client.resume_tasks(name=name)
    ours = "FROM runlane.task WHERE id >= %s"
    await rig.until(f"SELECT NOT EXISTS (SELECT {ours} AND ended_at IS NULL)", min(ids), every=0.1)
    if await rig.value(f"SELECT count(*) {ours} AND state <> 'succeeded'", min(ids)):
        raise RunFailed(f"A task named {name} did not succeed.")
    took = await rig.value(f"SELECT extract(epoch FROM max(ended_at) - min(started_at))::float8 {ours}", min(ids))
    return 1e6 * took / len(keys)


async def park(rig: Rig, keys: int) -> None:
    """Leaves a task waiting for each key, in a tenant whose limit lets nothing start."""
    await rig.client.set_limit("each", concurrency=0, for_tenant="parked")
    for start in range(0, keys, BATCH):
        numbers = range(start, min(start + BATCH, keys))
        await rig.client.enqueue_many(NewTask("keyed", {"value": key}, tenant="parked") for key in numbers)
    await rig.until("SELECT count(*) = %s FROM runlane.task WHERE state = 'waiting'", keys, every=0.1)


async def many_keys(server: str, repeats: int) -> None:
    once, twice = list(range(KEYS)), [n // 2 for n in range(2 * KEYS)]
    found = defaultdict(list)
    for _ in range(repeats):
        async with new_rig(server) as rig:
            await rig.workers()
            await microseconds_each(rig, "keyed", once[:100])
            found["no limit"].append(await microseconds_each(rig, "given", once))
            found[f"{KEYS:,} keys, one task each"].append(await microseconds_each(rig, "keyed", once))
            found[f"{KEYS:,} keys, two tasks each"].append(await microseconds_each(rig, "keyed", twice))
            await park(rig, KEYS)
            found[f"no limit, beside {KEYS:,} full keys"].append(await microseconds_each(rig, "given", once))
            found[f"{KEYS:,} keys, beside {KEYS:,} full ones"].append(await microseconds_each(rig, "keyed", once))
    table("Under `concurrency=1` | µs each | Ratio", {it: against(found[it], found["no limit"]) for it in found})


PARTS = {"keys": many_keys}

if __name__ == "__main__":
    main("benchmarks.limits", __doc__, PARTS)
