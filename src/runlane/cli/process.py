"""Runs long-lived services in this process until a signal stops them."""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from runlane.workers import os_signals
from runlane.workers.worker import Worker

log = logging.getLogger("runlane")

Service = Callable[[], Coroutine[Any, Any, None]]

_STUCK_SECONDS = 10.0  # after the grace; a worker whose loop still runs has given up on the ledger long before
_LEFTOVER_SECONDS = 2.0


def run_services(*services: Service, worker: Worker | None = None, grace: float = 0) -> None:
    """`services` run until cancelled. SIGTERM or Ctrl-C gives the worker `grace`, and a second one takes it away.

    The process must exit when this returns. If a handler's leftovers keep it from that, it is ended by force.
    """
    gc.freeze()  # else each full collection walks every library's objects, and stalls all runs meanwhile
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        backstop, failure = _Backstop(runner.get_loop()), None
        try:
            runner.run(_run(services, worker, grace, backstop))
        except BaseException as error:
            failure = _first(error)
        backstop.set(
            _LEFTOVER_SECONDS, "Threads or tasks that would not stop are abandoned.", int(bool(failure)), failure
        )
    if failure:
        raise failure


async def _run(services: tuple[Service, ...], worker: Worker | None, grace: float, backstop: "_Backstop") -> None:
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    graces = iter([grace])

    def stop(seconds: float) -> None:
        if worker:
            worker.stop(seconds)
            log.info("Stopping. Runs get %g s to finish%s.", seconds, ", or until a second signal" if seconds else "")
        stopped.set()

    def on_signal() -> None:
        seconds = next(graces, 0)
        backstop.set(seconds + _STUCK_SECONDS, "The event loop is blocked. Its runs end with their leases.", 1)
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(stop, seconds)

    for number in (signal.SIGINT, signal.SIGTERM):
        os_signals.catch(number, on_signal)
    async with asyncio.TaskGroup() as group:  # a bug in one service stops the process
        running = [group.create_task(service()) for service in services]
        await (worker.run(exiting=True) if worker else stopped.wait())
        for task in running:
            task.cancel()


class _Limit(NamedTuple):
    at: float
    reason: str
    status: int
    failure: BaseException | None


class _Backstop:
    """Ends the process at the earliest limit that was set, if its loop or a thread is still holding it up.

    The ledger takes a worker that has retired for dead, so nothing of it may go on to finish an effect's call.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._limits: SimpleQueue[_Limit] = SimpleQueue()  # safe to use in a signal handler
        threading.Thread(target=self._watch, name="runlane-backstop", daemon=True).start()

    def set(self, seconds: float, reason: str, status: int, failure: BaseException | None = None) -> None:
        self._limits.put(_Limit(time.monotonic() + seconds, reason, status, failure))

    def _watch(self) -> None:
        limit = self._limits.get()
        while (left := limit.at - time.monotonic()) > 0:
            with suppress(Empty):
                limit = min(limit, self._limits.get(timeout=min(left, 3600)), key=lambda each: each.at)
        others = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
        if not self._loop.is_closed() or not all(thread.daemon for thread in others):
            log.warning(limit.reason, exc_info=limit.failure)
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(limit.status)


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.SelectorEventLoop()  # psycopg refuses the default loop there
    import uvloop

    return uvloop.new_event_loop()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
