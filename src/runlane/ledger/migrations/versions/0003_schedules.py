"""Schedules and their slots."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

NAME = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "schedule",
        sa.Column("id", NAME, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("origin", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("task", NAME, nullable=False),
        sa.Column("queue", NAME),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("budget", sa.Text()),
        sa.Column("args", sa.Text(), nullable=False),
        sa.Column("timing", sa.Text(), nullable=False),
        sa.Column("overlap", NAME, nullable=False),
        sa.Column("anchor", MOMENT, nullable=False),
        sa.Column("changed_at", MOMENT, nullable=False),
        sa.Column("next_slot", MOMENT),
        sa.Column("due_at", MOMENT),
        sa.Column("paused_at", MOMENT),
        sa.Column("removed_at", MOMENT),
        sa.Column("error", sa.Text()),
        sa.Column("pruned_until", MOMENT),
        sa.PrimaryKeyConstraint("id"),
        schema="runlane",
    )
    op.create_table(
        "slot",
        sa.Column("schedule_id", NAME, nullable=False),
        sa.Column("scheduled_fire_time", MOMENT, nullable=False),
        sa.Column("count", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("last_fire_time", MOMENT, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("outcome", NAME, nullable=False),
        sa.Column("policy_applied", NAME, nullable=False),
        sa.Column("missed_reason", NAME),
        sa.Column("recorded_at", MOMENT, nullable=False),
        sa.Column("fired_at", MOMENT),
        sa.Column("task_id", sa.Uuid()),
        sa.Column("session", NAME),
        sa.Column("run_at", MOMENT),
        sa.Column("approval_id", sa.Uuid()),
        sa.Column("proposed_task", sa.JSON()),
        sa.PrimaryKeyConstraint("schedule_id", "scheduled_fire_time", "count"),
        schema="runlane",
    )
    op.create_table(
        "schedule_nudge",
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("schedule_id", NAME, nullable=False),
        sa.PrimaryKeyConstraint("position"),
        schema="runlane",
    )
    of_slot = ["schedule_id", "scheduled_fire_time"]
    for name, table, columns, where in (
        ("schedule_due", "schedule", ["due_at"], "due_at IS NOT NULL"),
        ("schedule_broken", "schedule", ["tenant"], "error IS NOT NULL"),
        ("slot_range", "slot", ["schedule_id", "last_fire_time"], "count > 1"),
        ("slot_approval", "slot", ["approval_id"], "approval_id IS NOT NULL"),
        ("task_slot_held", "task", of_slot, "schedule_id IS NOT NULL AND state = 'scheduled' AND due_at IS NULL"),
        ("task_slot_live", "task", of_slot, "schedule_id IS NOT NULL AND (place IS NOT NULL OR due_at IS NOT NULL)"),
    ):
        op.create_index(name, table, columns, schema="runlane", postgresql_where=sa.text(where))
    op.create_index("slot_age", "slot", ["recorded_at"], schema="runlane")
    for table in ("schedule", "schedule_nudge"):
        op.execute(
            f"ALTER TABLE runlane.{table} SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000,"
            " vacuum_truncate = false)"
        )
