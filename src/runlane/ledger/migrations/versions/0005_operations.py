"""Notify rules, notices and retention."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0005"
down_revision = "0004"

NAME = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "notify_rule",
        sa.Column("id", NAME, nullable=False),
        sa.Column("definition", JSONB(), nullable=False),
        sa.Column("after_seconds", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
        schema="runlane",
    )
    op.create_table(
        "notice",
        sa.Column("task_id", sa.Uuid(), nullable=False),
        sa.Column("rule", NAME, nullable=False),
        sa.Column("unanswered", sa.Uuid()),
        sa.PrimaryKeyConstraint("task_id"),
        schema="runlane",
    )
    op.create_index(
        "notice_reminder",
        "notice",
        ["unanswered"],
        schema="runlane",
        postgresql_where=sa.text("unanswered IS NOT NULL"),
    )
    op.create_table(
        "retention",
        sa.Column("single", sa.Boolean(), nullable=False),
        sa.Column("keep", sa.Interval()),
        sa.Column("due_at", MOMENT, nullable=False),
        sa.Column("stage", NAME),
        sa.Column("position", ARRAY(sa.Text())),
        sa.Column("payloads_due_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("single"),
        schema="runlane",
    )
    op.execute(
        "INSERT INTO runlane.retention (single, keep, due_at, payloads_due_at) VALUES (true, '720 hours', now(), now())"
    )
