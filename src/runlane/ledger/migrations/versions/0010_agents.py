"""Declared agents, and the index by which a conversation finds its turns."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "agent",
        sa.Column("id", sa.Text(collation="C"), primary_key=True),
        sa.Column("spec", postgresql.JSON(), nullable=False),
        sa.Column("policy", postgresql.JSON(), nullable=False),
        schema="runlane",
    )
    op.create_index(
        "step_history",
        "step",
        ["tenant", "name", "position"],
        schema="runlane",
        postgresql_where=sa.text("kind = 'history' AND occurrence = 1"),
    )
