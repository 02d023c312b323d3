"""The workloads. Each makes its runs on one system and gives a value for each of its metrics, in order."""

import random
import statistics
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.plan import Job, Plan
from benchmarks.processes import OURS, System
from benchmarks.run import BATCH, new_run


class Metric(NamedTuple):
    label: str
    higher_is_better: bool


DRAIN = Metric("drain, tasks/s", True)
ORDERED = Metric("ordered, tasks/s", True)
LATENCY_P50 = Metric("latency p50, ms", False)
LATENCY_P99 = Metric("latency p99, ms", False)
SINGLE_ENQUEUES = Metric("single enqueues/s", True)
BATCH_ENQUEUES = Metric("batch enqueue, rows/s", True)
STEPS = Metric("steps/s", True)
HOT_SESSION = Metric("hot session, s", False)
SMALL_BACKLOG = Metric("peak RSS, backlog of 1,000, MiB", False)
LARGE_BACKLOG = Metric("peak RSS, backlog of 200,000, MiB", False)

QUICK_DIVISOR = 20


@dataclass(frozen=True)
class Bench:
    """One system on the server."""

    server: str
    system: System
    quick: bool

    def size(self, full: int, *, if_slow: int | None = None) -> int:
        """Speeds differ twentyfold, so no one size lasts a few seconds on every system."""
        full = full if self.system.fast else if_slow or full
        return full // QUICK_DIVISOR if self.quick else full

    async def seconds_to_drain(self, jobs: Sequence[Job], **plan: int) -> float:
        """Preload the jobs, and time them from the first handler's start to the last committed completion."""
        sessions = any(job.session for job in jobs)
        async with new_run(self.server, self.system, Plan(len(jobs), sessions=sessions, **plan)) as run:
            await run.preload(jobs)
            await run.start_worker()
            ended = await run.last_commit()
            return ended - min((await run.finish()).values())


def independent(count: int) -> list[Job]:
    return [Job(number) for number in range(count)]


async def drain(bench: Bench) -> list[float]:
    jobs = independent(bench.size(30_000, if_slow=1500))
    return [len(jobs) / await bench.seconds_to_drain(jobs)]


async def ordered(bench: Bench) -> list[float]:
    sessions, each = bench.size(200), 100 if bench.system.fast else 8
    jobs = [Job(number, f"session-{number % sessions}") for number in range(sessions * each)]
    return [len(jobs) / await bench.seconds_to_drain(jobs)]


async def latency(bench: Bench) -> list[float]:
    warm_up, *jobs = independent(1 + bench.size(200))
    chance = random.Random(0)
    async with new_run(bench.server, bench.system, Plan(1 + len(jobs), low_latency=True)) as run:
        await run.start_worker()
        await run.enqueue([warm_up])
        await run.committed(1)
        calls = await run.enqueue(jobs, gaps=[chance.uniform(0.02, 0.05) for _ in jobs])
        starts = await run.finish()
    delays = [1000 * (starts[job.number] - began) for job, (began, _) in zip(jobs, calls, strict=True)]
    return [statistics.median(delays), statistics.quantiles(delays, n=100, method="inclusive")[98]]


async def enqueue(bench: Bench) -> list[float]:
    singles, batched = bench.size(2500, if_slow=700), bench.size(20 * BATCH, if_slow=2 * BATCH)
    warm_up, *jobs = independent(1 + singles + batched)
    async with new_run(bench.server, bench.system, Plan(1 + len(jobs))) as run:
        await run.enqueue([warm_up])
        single_calls = await run.enqueue(jobs[:singles])
        batch_calls = await run.enqueue(jobs[singles:], batch=BATCH)
        # The worker comes afterwards, only to prove that what was enqueued runs.
        await run.analyze()
        await run.start_worker()
        await run.finish()
    return [count / (calls[-1][1] - calls[0][0]) for count, calls in [(singles, single_calls), (batched, batch_calls)]]


async def steps(bench: Bench) -> list[float]:
    jobs, each = independent(bench.size(4000, if_slow=240)), 10
    return [len(jobs) * each / await bench.seconds_to_drain(jobs, steps=each)]


async def hot_session(bench: Bench) -> list[float]:
    hot, others = bench.size(2000), bench.size(200)
    jobs = [Job(number, "hot" if number < hot else f"session-{number}") for number in range(hot + others)]
    return [await bench.seconds_to_drain(jobs, first_timed=hot)]


async def memory(bench: Bench) -> list[float]:
    peaks = []
    for backlog in (bench.size(1000), bench.size(200_000)):
        async with new_run(bench.server, bench.system, Plan(backlog)) as run:
            await run.preload(independent(backlog))
            await run.start_worker()
            await run.last_commit()
            peaks.append(run.worker_peak_mib())
            await run.finish()
    return peaks


async def slow_handlers(bench: Bench) -> list[float]:
    """A check with no figure: instant handlers finish in order even where nothing keeps them in it."""
    sessions = "sessions" in bench.system.features
    jobs = [Job(number, f"session-{number // 10}" if sessions else None) for number in range(100)]
    await bench.seconds_to_drain(jobs, slow=True)
    return []


@dataclass(frozen=True)
class Workload:
    name: str
    measure: Callable[[Bench], Awaitable[list[float]]]
    metrics: tuple[Metric, ...] = ()
    needs: str | None = None
    ours_only: bool = False
    once: bool = False
    """Its figures hardly vary, so it is not repeated."""

    def excuse(self, system: System) -> str | None:
        """Why the system sits this workload out, if it does."""
        if self.ours_only and system.name != OURS:
            return "not measured"
        if self.needs and self.needs not in system.features:
            return "cannot"
        return None


SLOW_HANDLERS = Workload("slow-handlers", slow_handlers)
WORKLOADS = [
    Workload("drain", drain, (DRAIN,)),
    Workload("ordered", ordered, (ORDERED,), needs="sessions"),
    Workload("latency", latency, (LATENCY_P50, LATENCY_P99)),
    Workload("enqueue", enqueue, (SINGLE_ENQUEUES, BATCH_ENQUEUES)),
    Workload("steps", steps, (STEPS,), needs="steps"),
    Workload("hot-session", hot_session, (HOT_SESSION,), needs="sessions"),
    Workload("memory", memory, (SMALL_BACKLOG, LARGE_BACKLOG), ours_only=True, once=True),
]
