"""Chooses the transport that `RUNLANE_TRANSPORT` names."""

from runlane.ledger.database import Locate
from runlane.platform.settings import settings
from runlane.relay.postgres import PostgresTransport
from runlane.relay.transport import Transport
from runlane.schemas.errors import InvalidInput


def worker_transport(locate: Locate) -> Transport:
    if settings().transport != "postgres":
        raise InvalidInput("RUNLANE_TRANSPORT must be postgres.")
    return PostgresTransport(locate)
