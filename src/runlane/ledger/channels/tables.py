"""What the ledger knows of a broker's channels. The postgres transport writes none of it."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, Text
from sqlalchemy.dialects.postgresql import ARRAY

from runlane.ledger.metadata import Moment, Name, index, required, table
from runlane.ledger.tasks.tables import outbox

# Both are null until a relay takes the row, so the postgres transport stores and indexes nothing for them.
outbox.append_column(Column("publications", Integer))  # since a worker last declined it
outbox.append_column(Column("sending", Boolean))  # true while a relay has it in hand, false after a send that failed
index("outbox_relayed", outbox.c.offered_by, where="publications IS NOT NULL")

channel = table(
    "channel",
    required("tenant", Name, primary_key=True),
    required("session", Name, primary_key=True),  # empty for all of the tenant's tasks that have none
    required("last_message_at", Moment),
    required("messages", BigInteger, default="0"),
    required("republished", BigInteger, default="0"),
    required("redeliveries", BigInteger, default="0"),
    index("channel_recent", "last_message_at"),
)

set_aside = table(
    "set_aside",
    required("message_id", Name, primary_key=True),
    required("received_at", Moment),
    required("reason", Text),
    Column("queue", Name),
    Column("channel", Text),
    required("excerpt", Text),
    index("set_aside_recent", "received_at"),
)

receiver = table(
    "receiver",
    required("worker", Name, primary_key=True),
    required("queues", ARRAY(Text)),  # those on which it is subscribed and has room
    required("dry", ARRAY(Text)),  # those of them on which the broker has nothing for it
    required("ready_until", Moment),
)

relay = table(
    "relay",
    required("id", Name, primary_key=True),
    required("alive_until", Moment),
)

# Relays lock a queue's row while they choose, so that together they keep to one window.
relayed_queue = table(
    "relayed_queue",
    required("name", Name, primary_key=True),
    Column("copied_at", Moment),  # when a row was last published again
)
