"""The background queue of shadow evaluations. It is bounded in length, concurrency and pace, and drops the rest."""

import asyncio
import contextvars
import logging
import math
import time
from collections import deque
from dataclasses import dataclass
from typing import Protocol

log = logging.getLogger("runlane.decisions")

_SIZE_OF_A_CALL = 8192  # redacting this many characters costs about as much as a call, and is paced as one


@dataclass(frozen=True)
class ShadowLimits:
    queue: int = 1024
    concurrency: int = 16
    # A call costs this process CPU time, which a busy worker would otherwise pay for every task.
    per_second: float = 10.0
    burst: int = 50


class Job(Protocol):
    @property
    def size(self) -> int: ...

    async def observe(self) -> None: ...

    def drop(self) -> None: ...


class ShadowQueue:
    def __init__(self, limits: ShadowLimits) -> None:
        self._limits = limits
        self._waiting: deque[Job] = deque()
        self._runners: set[asyncio.Task[None]] = set()
        self._free_at = -math.inf

    @property
    def full(self) -> bool:
        return len(self._waiting) >= self._limits.queue

    def put(self, job: Job) -> None:
        self._waiting.append(job)
        if len(self._runners) < self._limits.concurrency:
            # A fresh context: a runner outlives the task that happened to start it.
            self._runners.add(asyncio.create_task(self._run(), context=contextvars.Context()))

    async def drain(self, timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._runners and (deadline is None or time.monotonic() < deadline):
            await asyncio.wait(self._runners, timeout=None if deadline is None else deadline - time.monotonic())

    async def stop(self) -> None:
        while self._waiting:
            self._waiting.popleft().drop()
        runners, self._runners = self._runners, set()
        for runner in runners:
            runner.cancel()
        await asyncio.gather(*runners, return_exceptions=True)

    async def _run(self) -> None:
        try:
            while self._waiting:
                await asyncio.sleep(self._reserve())
                if self._waiting:
                    job = self._waiting.popleft()
                    self._free_at += job.size // _SIZE_OF_A_CALL / self._limits.per_second
                    try:
                        await job.observe()
                    except Exception as error:
                        log.error("A shadow evaluation raised %s, and counts as dropped.", type(error).__name__)
                        job.drop()
        finally:
            self._runners.discard(asyncio.current_task())

    def _reserve(self) -> float:
        """Seconds until the next call may start."""
        now, step = time.monotonic(), 1 / self._limits.per_second
        self._free_at = max(self._free_at, now - self._limits.burst * step) + step
        return max(0.0, self._free_at - now)
