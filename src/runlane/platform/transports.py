"""Chooses the transport that `RUNLANE_TRANSPORT` names."""

from collections.abc import Callable, Coroutine
from typing import Any

from runlane.ledger.database import Locate
from runlane.platform.settings import settings
from runlane.relay.broker import BrokerTransport
from runlane.relay.postgres import PostgresTransport
from runlane.relay.publisher import Relay
from runlane.relay.rocketmq import Address, Producer, Security, protocol
from runlane.relay.transport import Transport
from runlane.schemas.errors import InvalidInput


def broker() -> tuple[Address, Security] | None:
    """None on the postgres transport. A wrong setting or a missing extra is refused here, before anything starts."""
    chosen = settings().transport.strip()
    if chosen.lower() in ("", "postgres"):
        return None
    if not chosen.lower().startswith("rocketmq:"):
        raise InvalidInput("RUNLANE_TRANSPORT must be postgres or rocketmq://HOST:PORT/TOPIC.")
    address, security = Address.parse(chosen), Security.from_environment()
    security.authorities()
    protocol.load()
    return address, security


def worker_transport(locate: Locate) -> Transport:
    return BrokerTransport(locate, *found) if (found := broker()) else PostgresTransport(locate)


def relay_service(locate: Locate) -> Callable[[], Coroutine[Any, Any, None]] | None:
    """A relay to run until cancelled, or None on the postgres transport, which needs none."""
    if (found := broker()) is None:
        return None

    async def relay() -> None:
        async with Producer(*found) as producer:
            await Relay(locate, producer).run()

    return relay
