"""The seam between a worker and whatever brings it envelopes.

A transport only carries wake-ups. The ledger owns order and truth, so a transport may drop, repeat or reorder.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from runlane.ledger.runs.polls import Claimant


class Delivery(Protocol):
    """One envelope, held for this worker until it is acknowledged."""

    @property
    def task_id(self) -> str: ...

    @property
    def attempt(self) -> int: ...


class Transport(Protocol):
    async def serve(self, claimant: Claimant, wake: Callable[[], None]) -> None:
        """Receives until cancelled, riding out outages, and calls `wake` when there may be something to take."""

    def take(self, room: int) -> Sequence[Delivery] | None:
        """Up to `room` deliveries. None means that the outbox is the channel, and the claim reads it directly."""

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        """Called only once the ledger has committed its answer to each (promise 6). It must not block."""
