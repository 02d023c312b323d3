"""What the ledger knows of a broker's channels."""

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from runlane.schemas.records import Utc


@dataclass(frozen=True, config=ConfigDict(defer_build=True))
class Channel:
    tenant: str
    session: str | None
    """None stands for all of the tenant's tasks that have no session, each of which has a channel of its own."""
    last_message_at: Utc
    messages: int
    unacknowledged: int
    republished: int
    """Messages that a relay sent again, because no claim had answered."""
    redeliveries: int
    """Messages that reached a worker after their attempt was claimed."""


@dataclass(frozen=True, config=ConfigDict(defer_build=True))
class SetAside:
    """A malformed or foreign message."""

    message_id: str
    received_at: Utc
    reason: str
    queue: str | None
    channel: str | None
    excerpt: str
