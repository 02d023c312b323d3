"""A user's program that runs a worker in its own event loop, and cancels it on SIGTERM."""

import asyncio
import logging
import signal
from contextlib import suppress

from tests.workers.processes.jobs import app, diary


async def main():
    working = asyncio.create_task(app.work(concurrency=20, grace=0))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, working.cancel)
    with suppress(asyncio.CancelledError):
        await working
    diary.note("application went on")


logging.basicConfig(level=logging.INFO)
asyncio.run(main())
