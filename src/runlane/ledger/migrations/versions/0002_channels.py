"""What the ledger knows of a broker's channels."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0002"
down_revision = "0001"

NAME = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("outbox", sa.Column("publications", sa.Integer()), schema="runlane")
    op.add_column("outbox", sa.Column("sending", sa.Boolean()), schema="runlane")
    op.create_index(
        "outbox_relayed",
        "outbox",
        ["tenant", "name"],
        schema="runlane",
        postgresql_where=sa.text("publications IS NOT NULL"),
    )
    op.create_table(
        "channel",
        sa.Column("tenant", NAME, primary_key=True),
        sa.Column("session", NAME, primary_key=True),
        sa.Column("last_message_at", MOMENT, nullable=False),
        sa.Column("messages", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("republished", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("redeliveries", sa.BigInteger(), server_default="0", nullable=False),
        schema="runlane",
    )
    op.create_index("channel_recent", "channel", ["last_message_at"], schema="runlane")
    op.create_table(
        "set_aside",
        sa.Column("message_id", NAME, primary_key=True),
        sa.Column("received_at", MOMENT, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("queue", NAME),
        sa.Column("channel", sa.Text()),
        sa.Column("excerpt", sa.Text(), nullable=False),
        schema="runlane",
    )
    op.create_index("set_aside_recent", "set_aside", ["received_at"], schema="runlane")
    op.create_table(
        "receiver",
        sa.Column("worker", NAME, primary_key=True),
        sa.Column("queues", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("dry", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("ready_until", MOMENT, nullable=False),
        schema="runlane",
    )
    op.create_table(
        "relay",
        sa.Column("id", NAME, primary_key=True),
        sa.Column("alive_until", MOMENT, nullable=False),
        schema="runlane",
    )
    op.create_table(
        "relayed_queue",
        sa.Column("name", NAME, primary_key=True),
        sa.Column("tenant_served_last", NAME, server_default="", nullable=False),
        schema="runlane",
    )
