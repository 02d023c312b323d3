"""Runs long-lived services in this process until a signal stops them."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from runlane.workers.worker import Worker

Service = Callable[[], Coroutine[Any, Any, None]]


def serve(*services: Service, worker: Worker | None = None, grace: float = 0) -> None:
    """`services` run until cancelled. SIGTERM or Ctrl-C gives the worker `grace`, and a second one takes it away."""
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        try:
            runner.run(_serve(services, worker, grace))
        except BaseExceptionGroup as group:
            raise _first(group) from None


async def _serve(services: tuple[Service, ...], worker: Worker | None, grace: float) -> None:
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()

    def stop() -> None:
        if worker:
            worker.stop(0 if stopped.is_set() else grace)
        stopped.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
    async with asyncio.TaskGroup() as group:  # a bug in one service stops the process
        running = [group.create_task(service()) for service in services]
        await (worker.run(exiting=True) if worker else stopped.wait())
        for task in running:
            task.cancel()


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.SelectorEventLoop()  # psycopg refuses the default loop there
    import uvloop

    return uvloop.new_event_loop()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
