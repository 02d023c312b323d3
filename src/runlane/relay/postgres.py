"""The default transport. The outbox is the channel, so taking an envelope and claiming its task are one commit."""

from collections.abc import Callable, Sequence

from runlane.ledger.connections import wakeups
from runlane.ledger.connections.database import Locate
from runlane.ledger.runs.polls import Claimant
from runlane.relay.transport import Delivery


class PostgresTransport:
    def __init__(self, locate: Locate) -> None:
        self._locate = locate

    async def serve(self, claimant: Claimant, wake: Callable[[], None]) -> None:
        await wakeups.listen(self._locate, wake)

    def take(self, room: int) -> None:
        return None

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        """The claim's commit removed the row, and the lease stands in for it from then on."""
