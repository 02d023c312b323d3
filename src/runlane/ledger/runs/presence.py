"""Holds the connection by which the ledger knows that a worker's process is there. See `presence.sql`."""

import threading
from collections.abc import Callable
from contextlib import suppress

import psycopg

from runlane.ledger.connections.address import connection_options, unless_pooled
from runlane.ledger.connections.connecting import connect_now
from runlane.ledger.connections.database import Locate
from runlane.schemas.errors import Unavailable

_RECONNECT_SECONDS = 0.1
_STOP_SECONDS = 0.5


def announce(locate: Locate, worker: str, stopping: threading.Event, announced: Callable[[], None]) -> None:
    """Blocks until `stopping`. It needs a thread, so that a blocked event loop cannot keep it from reconnecting."""
    while not stopping.is_set():
        # The sweep reports an outage.
        with suppress(psycopg.Error, Unavailable), connect_now(connection_options(locate())) as connection:
            if not connection.execute(unless_pooled(connection.info)).rowcount:
                return  # a pooler's connections outlive their clients
            connection.execute("SELECT runlane.announce_presence(%s)", [worker])
            announced()
            while not stopping.is_set():
                list(connection.notifies(timeout=_STOP_SECONDS))  # none come, but it raises when the connection closes
                connection.execute("SELECT")  # and this, when it stops answering
        stopping.wait(_RECONNECT_SECONDS)
