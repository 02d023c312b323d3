"""The background queue of shadow evaluations. It is bounded in length, concurrency and pace, and drops the rest.

A call costs this process CPU time, which a busy worker would otherwise pay for every task. So calls are paced while
the process is busy, and catch up when it is not.
"""

import asyncio
import contextvars
import logging
import time
from collections import deque
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from runlane.decisions.evaluation import Evaluation

log = logging.getLogger("runlane.decisions")

_SIZE_OF_A_CALL = 8192  # redacting this many characters costs about as much as a call, and is paced as one
_LOOK_SECONDS = 0.1


@dataclass(frozen=True)
class ShadowLimits:
    queue: int = 1024
    concurrency: int = 16
    per_second: float = 4.0
    burst: int = 16
    idle_below: float = 0.2  # of a core


class ShadowQueue:
    def __init__(self, limits: ShadowLimits) -> None:
        self._limits = limits
        self._waiting: deque[Evaluation] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._dispatcher: asyncio.Task[None] | None = None
        self._slots = asyncio.Semaphore(limits.concurrency)
        self._allowance = float(limits.burst)
        self._earned_at = time.monotonic()
        self._overflowed = False

    def has_room(self) -> bool:
        if len(self._waiting) < self._limits.queue:
            return True
        self._overflowed = True
        return False

    def put(self, evaluation: Evaluation) -> None:
        self._waiting.append(evaluation)
        if self._dispatcher is None or self._dispatcher.done():
            self._dispatcher = self._start(self._dispatch())

    async def drain(self, timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._tasks and (deadline is None or time.monotonic() < deadline):
            await asyncio.wait(self._tasks, timeout=None if deadline is None else deadline - time.monotonic())

    async def stop(self) -> None:
        while self._waiting:
            self._waiting.popleft().drop()
        await asyncio.sleep(0)  # a call that has not begun could not record that it was cancelled
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # A fresh context: it outlives the run that happened to start it.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _dispatch(self) -> None:
        while self._waiting:
            await self._earn_a_call()
            await self._slots.acquire()
            if not self._waiting:
                self._slots.release()
                return
            evaluation = self._waiting.popleft()
            self._allowance -= 1 + evaluation.state.size // _SIZE_OF_A_CALL
            self._start(self._observe(evaluation))

    async def _observe(self, evaluation: Evaluation) -> None:
        try:
            await evaluation.run()
        except Exception as error:
            log.error("A shadow evaluation raised %s, and counts as dropped.", type(error).__name__)
            evaluation.drop()
        finally:
            self._slots.release()

    async def _earn_a_call(self) -> None:
        limits = self._limits
        while True:
            now = time.monotonic()
            self._allowance = min(limits.burst, self._allowance + (now - self._earned_at) * limits.per_second)
            self._earned_at = now
            if self._allowance >= 1:
                return
            used, self._overflowed = time.process_time(), False
            await asyncio.sleep(_LOOK_SECONDS)
            # On a crowded machine a busy process gets little CPU time, but its queue still overflows.
            if not self._overflowed and time.process_time() - used < limits.idle_below * (time.monotonic() - now):
                self._allowance += limits.burst
