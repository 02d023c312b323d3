"""Models, routes, cooldowns and receipts."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0007"
down_revision = "0006"

NAME = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("budget", sa.Column("overdrawn_to", postgresql.JSONB()), schema="runlane")
    op.create_table(
        "model",
        sa.Column("id", NAME, primary_key=True),
        sa.Column("spec", postgresql.JSON(), nullable=False),
        schema="runlane",
    )
    op.create_table(
        "route",
        sa.Column("id", NAME, primary_key=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("spec", postgresql.JSON()),
        sa.Column("models", postgresql.ARRAY(sa.Text()), nullable=False),
        schema="runlane",
    )
    op.create_table(
        "cooldown",
        sa.Column("model", NAME, primary_key=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("until", MOMENT, nullable=False),
        sa.Column("asked_until", MOMENT),
        schema="runlane",
    )
    op.create_table(
        "receipt",
        sa.Column("id", sa.Uuid(), primary_key=True),
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("task_id", sa.Uuid()),
        sa.Column("route", NAME, nullable=False),
        sa.Column("conversation", NAME, nullable=False),
        sa.Column("message", NAME, nullable=False),
        sa.Column("answered", sa.Boolean(), nullable=False),
        sa.Column("unknown_cost", sa.Boolean(), nullable=False),
        sa.Column("record", postgresql.JSONB(), nullable=False),
        sa.Column("standing", postgresql.JSONB(), nullable=False),
        sa.Column("rating", postgresql.JSONB()),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("ended_at", MOMENT),
        schema="runlane",
    )
    op.create_index("receipt_task", "receipt", ["task_id", "position"], schema="runlane")
    op.create_index("receipt_message", "receipt", ["message", "position"], schema="runlane")
    op.create_index(
        "receipt_conversation",
        "receipt",
        ["conversation", "position"],
        schema="runlane",
        postgresql_where=sa.text("answered"),
    )
    op.create_index("receipt_age", "receipt", ["started_at"], schema="runlane")
