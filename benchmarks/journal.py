"""What handlers note as they run, and the check that every task ran once and in order.

Notes go to a file, so that they add nothing to the worker's memory. Times come from the monotonic clock, which all
processes on one machine share.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.plan import Job, Plan

# Unequal, so that a task started too early overtakes the one before it.
SLOW_SECONDS = (0.12, 0.06, 0.02)


class RunFailed(Exception):
    """The run gives no figure."""


class Journal:
    def __init__(self, path: Path, plan: Plan, on_last_timed_task: Callable[[], None]) -> None:
        self._file = path.open("w")
        self._plan = plan
        self._timed_left = plan.tasks - plan.first_timed
        self._on_last_timed_task = on_last_timed_task

    @asynccontextmanager
    async def running(self, number: int) -> AsyncIterator[None]:
        self._note(number, "start")
        if self._plan.slow:
            await asyncio.sleep(SLOW_SECONDS[number % len(SLOW_SECONDS)])
        yield
        self._note(number, "end")
        if number >= self._plan.first_timed:
            self._timed_left -= 1
            if self._timed_left == 0:
                self._on_last_timed_task()

    async def step(self, number: int, index: int) -> int:
        self._note(number, f"step-{index}")
        return index

    def close(self) -> None:
        self._file.close()

    def _note(self, number: int, event: str) -> None:
        self._file.write(f"{number} {event} {time.monotonic_ns()}\n")


def checked_starts(path: Path, jobs: Sequence[Job], plan: Plan) -> dict[int, float]:
    """Give the moment each task started, provided each ran once, whole, and after the end of its predecessor."""
    events: dict[int, list[str]] = defaultdict(list)
    starts: dict[int, int] = {}
    ends: dict[int, int] = {}
    for line in path.read_text().splitlines():
        number, event, moment = line.split()
        events[int(number)].append(event)
        starts.setdefault(int(number), int(moment))
        ends[int(number)] = int(moment)

    if strangers := events.keys() - {job.number for job in jobs}:
        raise RunFailed(f"task {min(strangers)} ran but was never enqueued")
    once = ["start", *(f"step-{index}" for index in range(plan.steps)), "end"]
    latest: dict[str, int] = {}
    last_untimed = max((number for number in events if number < plan.first_timed), default=-1)
    for number, session in jobs:
        if last_untimed <= number < plan.first_timed and events[number] in ([], ["start"]):
            continue  # the run ended first
        if events[number] != once:
            raise RunFailed(f"task {number} did not run exactly once: it noted {events[number]}")
        if session is None:
            continue
        if session in latest and starts[number] < ends[latest[session]]:
            raise RunFailed(f"in session {session}, task {number} started before task {latest[session]} had ended")
        latest[session] = number
    return {number: moment / 1e9 for number, moment in starts.items()}
