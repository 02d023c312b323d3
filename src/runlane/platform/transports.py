"""Chooses the transport that `RUNLANE_TRANSPORT` names. The broker's code is imported only when it is chosen."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from runlane.ledger.connections.database import Locate
from runlane.platform.settings import settings
from runlane.relay.transport import PostgresTransport, Transport
from runlane.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from runlane.relay.rocketmq import Address, Security


def broker() -> "tuple[Address, Security] | None":
    """None on the postgres transport. A wrong setting or a missing extra is refused here, before anything starts."""
    chosen = settings().transport.strip()
    if chosen.lower() in ("", "postgres"):
        return None
    if not chosen.lower().startswith("rocketmq:"):
        raise InvalidInput("RUNLANE_TRANSPORT must be postgres or rocketmq://HOST:PORT/TOPIC.")
    from runlane.relay.rocketmq import Address, Security, protocol

    address, security = Address.parse(chosen), Security.from_environment()
    security.require_safe_for(address.host)
    security.authorities()
    protocol.load()
    return address, security


def worker_transport(locate: Locate) -> Transport:
    if (found := broker()) is None:
        return PostgresTransport(locate)
    from runlane.relay.broker import BrokerTransport

    return BrokerTransport(locate, *found)


def relay_service(locate: Locate) -> Callable[[], Coroutine[Any, Any, None]] | None:
    """A relay to run until cancelled, or None on the postgres transport, which needs none."""
    if (found := broker()) is None:
        return None
    from runlane.relay.publisher import Relay
    from runlane.relay.rocketmq import Producer

    async def relay() -> None:
        async with Producer(*found) as producer:
            await Relay(locate, producer).run()

    return relay
