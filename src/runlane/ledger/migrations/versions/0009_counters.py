"""Counters, and the age of envelopes."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0009"
down_revision = "0008"

NAME = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    offered_at = sa.Column("offered_at", MOMENT, nullable=False, server_default=sa.text("clock_timestamp()"))
    op.add_column("outbox", offered_at, schema="runlane")
    op.create_table(
        "counter",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("labels", ARRAY(sa.Text()), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("raised_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="runlane",
    )
    op.create_index("counter_series", "counter", ["tenant", "name", "labels"], schema="runlane")
