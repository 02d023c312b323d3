"""Hears the wake-ups of `runlane.wake_workers()`. They only save time: polling alone is correct."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import psycopg

from runlane.ledger.connections.address import connection_options, unless_pooled
from runlane.ledger.connections.connecting import SILENCE_SECONDS, Async, connect
from runlane.ledger.connections.database import Locate
from runlane.ledger.tasks.bursts import WINDOW_SECONDS
from runlane.schemas.errors import Unavailable

_RECONNECT_SECONDS = 0.5


async def listen(locate: Locate, wake: Callable[[], None]) -> None:
    """Calls `wake` at each wake-up until cancelled, and after each connection, since any before it were missed."""
    while True:
        with suppress(psycopg.Error, Unavailable):  # whoever is woken reports the outage
            options = connection_options(await asyncio.to_thread(locate))
            async with await connect(Async, options) as connection:
                if not (await connection.execute(unless_pooled(connection.info))).rowcount:
                    return  # LISTEN would stay behind on a shared connection
                while True:  # saying it again shows whether the connection still answers
                    await connection.execute("LISTEN runlane")
                    wake()
                    async for wakeup in connection.notifies(timeout=SILENCE_SECONDS / 2):
                        wake()
                        if wakeup.payload == "more":
                            asyncio.get_running_loop().call_later(WINDOW_SECONDS + 0.001, wake)  # uvloop rounds down
        await asyncio.sleep(_RECONNECT_SECONDS)


async def wait(wakeup: asyncio.Event, *, at_most: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(at_most):
            await wakeup.wait()
