"""Renews a worker's leases from a thread and a connection of their own.

So a handler that blocks the event loop keeps its lease, and a frozen process loses it.
"""

import logging
import threading
import time
from collections.abc import Callable
from types import TracebackType

from runlane.ledger.connections.database import Database, Locate
from runlane.ledger.runs import polls, presence
from runlane.ledger.runs.polls import Claimant
from runlane.schemas.errors import DatabaseRefused, Unavailable

log = logging.getLogger("runlane.worker")

_RETRY_SECONDS = 0.2


class LeaseRenewer:
    def __init__(
        self,
        locate: Locate,
        claimant: Claimant,
        known: Callable[[], set[int]],
        renewed: Callable[[set[int], set[int]], None],
        overtime: Callable[[], list[int] | None],
    ) -> None:
        """`renewed` is called, from the thread, with the fences known before a renewal and those that it kept."""
        self._database = Database(locate, size=1)
        self._claimant = claimant
        self._known = known
        self._renewed = renewed
        self._overtime = overtime
        self._stopping = threading.Event()
        self._due = threading.Event()
        self.renewed_at = time.monotonic()
        """No lease is older than this, by this process's clock."""
        self._silence_ended_at = 0.0
        """When a renewal last came more than a lease after the one before."""

    def may_have_lapsed(self, since: float) -> bool:
        """Whether a lease that was granted no earlier than `since` can have run out, renewals and all."""
        a_lease_ago = time.monotonic() - self._claimant.lease
        return since < a_lease_ago and (self.renewed_at < a_lease_ago or self._silence_ended_at > since)

    def __enter__(self) -> "LeaseRenewer":
        threading.Thread(target=self._renew_until_stopped, name="runlane-leases", daemon=True).start()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._stopping.set()
        self._due.set()

    def announce_presence(self) -> None:
        """Lets the ledger notice this process's death at once. After a reconnection, renews to learn of losses."""
        arguments = (self._database.locate, self._claimant.id, self._stopping, self._due.set)
        threading.Thread(target=presence.announce, args=arguments, name="runlane-presence", daemon=True).start()

    def _renew_until_stopped(self) -> None:
        pause = interval = self._claimant.lease / 4
        was_refused = False
        while True:
            if self._due.wait(pause):
                self._due.clear()
            if self._stopping.is_set():
                break
            began, known = time.monotonic(), self._known()
            try:
                held = self._database.run(polls.renew(self._claimant, self._overtime()))
            except Exception as error:
                if not isinstance(error, Unavailable):  # the sweep reports an outage
                    log.exception("Leases could not be renewed.")
                elif isinstance(error, DatabaseRefused) and not was_refused:
                    log.error("Leases could not be renewed. %s", error)
                    was_refused = True
                pause = min(_RETRY_SECONDS, interval)
                continue
            if (now := time.monotonic()) - self.renewed_at > self._claimant.lease:
                self._silence_ended_at = now
            self.renewed_at, pause, was_refused = began, interval, False
            if not self._stopping.is_set():
                self._renewed(known, held)
        self._database.close()
