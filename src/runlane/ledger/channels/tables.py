"""What the ledger knows of a broker's channels. The postgres transport writes none of it."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import ARRAY

from runlane.ledger.metadata import Moment, Name, metadata, required
from runlane.ledger.tasks.tables import outbox

# Both are null until a relay takes the row, so the postgres transport stores and indexes nothing for them.
outbox.append_column(Column("publications", Integer))  # since a worker last declined it
outbox.append_column(Column("sending", Boolean))  # true while a relay has it in hand, false after a send that failed
Index("outbox_relayed", outbox.c.tenant, outbox.c.name, postgresql_where=sql("publications IS NOT NULL"))

channel = Table(
    "channel",
    metadata,
    required("tenant", Name, primary_key=True),
    required("session", Name, primary_key=True),  # empty for all of the tenant's tasks that have none
    required("last_message_at", Moment),
    required("messages", BigInteger, default="0"),
    required("republished", BigInteger, default="0"),
    required("redeliveries", BigInteger, default="0"),
    Index("channel_recent", "last_message_at"),
)

set_aside = Table(
    "set_aside",
    metadata,
    required("message_id", Name, primary_key=True),
    required("received_at", Moment),
    required("reason", Text),
    Column("queue", Name),
    Column("channel", Text),
    required("excerpt", Text),
    Index("set_aside_recent", "received_at"),
)

receiver = Table(
    "receiver",
    metadata,
    required("worker", Name, primary_key=True),
    required("queues", ARRAY(Text)),  # those on which it is subscribed and has room
    required("dry", ARRAY(Text)),  # those of them on which the broker has nothing for it
    required("ready_until", Moment),
)

relay = Table(
    "relay",
    metadata,
    required("id", Name, primary_key=True),
    required("alive_until", Moment),
)

# Relays lock a queue's row while they choose, so that together they keep to one window.
relayed_queue = Table(
    "relayed_queue",
    metadata,
    required("name", Name, primary_key=True),
    required("tenant_served_last", Name, default=""),
)
