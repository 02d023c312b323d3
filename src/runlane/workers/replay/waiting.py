"""Calls that the ledger ends: durable waits, and the back-off before a step's next try."""

import asyncio
from typing import TYPE_CHECKING, NoReturn

from runlane.schemas.runs import Stored, Wait
from runlane.workers.replay import ending
from runlane.workers.replay.operations import Operation

if TYPE_CHECKING:
    from runlane.workers.replay.journal import Journal


async def wait(journal: "Journal", operation: Operation, wait: Wait, *, look_first: bool) -> Stored:
    """Gives the wait's entry if it ends while the run goes on. Otherwise the run is suspended."""
    watcher = journal.watcher
    if journal.is_before_ending and not ending.is_spared(operation):
        await watcher.park(operation, watcher.stood)
    await journal.write()
    operation.is_opened |= look_first or operation.digest is None
    try:
        ended = (await journal.look([wait])).get(operation.key) if look_first else None
        if ended is None:
            watcher.waits[operation] = wait
            ended = await watcher.park(operation, watcher.waiting)
        return ended
    except asyncio.CancelledError:
        await give_up(journal, operation)
        raise
    finally:
        watcher.waits.pop(operation, None)


async def back_off(journal: "Journal", operation: Operation) -> NoReturn:
    """The next try is in another attempt, so the handler's connections are opened afresh for it."""
    kind, name, occurrence = operation.key
    operation.call.setdefault("tries", 0)
    journal.watcher.waits[operation] = {
        "kind": kind,
        "name": name,
        "occurrence": occurrence,
        "seconds": 0,
        "awaits": {},
    }
    try:
        await journal.watcher.park(operation, journal.watcher.waiting)
    finally:
        del journal.watcher.waits[operation]
    raise AssertionError("nothing ends a back-off")


async def give_up(journal: "Journal", operation: Operation) -> None:
    """The handler itself has cancelled a wait, so that must ask nobody and take no signal."""
    if operation.is_opened and not journal.closed:
        operation.is_opened = False
        await journal.watcher.finish_looking()
        await journal.write()
        await journal.abandon(operation.key)
