"""Reads what the broker delivers. Anyone with access to the topic may have written it."""

from pydantic import ValidationError

from runlane.ledger.channels.channels import PROBE_REASON
from runlane.relay.envelope import Envelope
from runlane.relay.rocketmq import Delivery
from runlane.schemas.values import printable

PROBE = b'{"probe":"runlane doctor"}'

_LARGEST_ENVELOPE = 16 * 2**10
_EXCERPT_BYTES = 1000


def read(body: bytes) -> Envelope | str:
    """The envelope, or else the reason to set the message aside."""
    if body == PROBE:
        return PROBE_REASON
    if len(body) > _LARGEST_ENVELOPE:
        return f"It has {len(body):,} bytes, and an envelope has at most {_LARGEST_ENVELOPE:,}."
    try:
        return Envelope.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        return printable(f"It is not an envelope: {': '.join([*map(str, fault['loc']), fault['msg']])}.", limit=300)


def record(message: Delivery, queue: str, reason: str) -> dict[str, str]:
    """A row for the ledger's list of messages that were set aside."""
    return {
        "message_id": printable(message.message_id, limit=128),
        "queue": queue,
        "channel": printable(message.channel, limit=128),
        "reason": reason,
        "excerpt": printable(message.body[:_EXCERPT_BYTES].decode(errors="replace")),
    }
