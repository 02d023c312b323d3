"""The end of a clean-up attempt: once the handler has been unwound, the undos of what happened run in reverse."""

import asyncio
import logging

from runlane.workers.journal import Journal
from runlane.workers.replay import failures, stops

log = logging.getLogger("runlane.worker")


async def undo(journal: Journal) -> None:
    """One that fails for good keeps no other from running. The task's error then names it."""
    journal.returned, journal.is_before_ending = True, False
    if left_behind := journal.cancel_open():
        await asyncio.wait(left_behind, timeout=1)
    if unmet := journal.history.undos_not_met():  # only the replay of a call gives its undo
        journal.raise_question(stops.diverged(journal, None, unmet))
    for done, run in sorted(journal.undos, key=lambda it: it[0].arrival or 0, reverse=True):
        try:
            await run()
        except Exception as error:
            log.warning(
                "The undo of %r in task %s failed: %r", done.key[1], journal.claim.task_id, failures.summary(error)
            )
