"""Goals, their tasks and their evidence."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0006"
down_revision = "0005"

NAME = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("task", sa.Column("goal_id", sa.Uuid()), schema="runlane")
    op.add_column("schedule", sa.Column("goal", sa.Text()), schema="runlane")
    op.create_table(
        "goal",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("session", NAME, nullable=False),
        sa.Column("owner", sa.Text()),
        sa.Column("status", NAME, nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("criteria", sa.JSON(), nullable=False),
        sa.Column("evaluator", NAME),
        sa.Column("max_turns", sa.Integer()),
        sa.Column("max_calls", sa.Integer()),
        sa.Column("cooldown", sa.Double(), nullable=False),
        sa.Column("task", NAME, nullable=False),
        sa.Column("args", sa.JSON(), nullable=False),
        sa.Column("queue", NAME),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("deadline", MOMENT),
        sa.Column("budgets", ARRAY(sa.Uuid())),
        sa.Column("plan", sa.JSON()),
        sa.Column("planner", NAME),
        sa.Column("reasoner", NAME),
        sa.Column("max_adaptations", sa.Integer()),
        sa.Column("schedule_id", NAME),
        sa.Column("scheduled_fire_time", MOMENT),
        sa.Column("turns", sa.Integer(), server_default="0", nullable=False),
        sa.Column("calls", sa.Integer(), server_default="0", nullable=False),
        sa.Column("current_task", sa.Uuid()),
        sa.Column("last_turn", sa.Uuid()),
        sa.Column("asked", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("interrupted", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("failures", sa.Integer(), server_default="0", nullable=False),
        sa.Column("reevaluations", sa.Integer(), server_default="0", nullable=False),
        sa.Column("recheck", ARRAY(sa.Text()), server_default="{}", nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("ended_at", MOMENT),
        sa.PrimaryKeyConstraint("id"),
        schema="runlane",
    )
    op.create_table(
        "goal_task",
        sa.Column("task_id", sa.Uuid(), nullable=False),
        sa.Column("goal_id", sa.Uuid(), nullable=False),
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("role", NAME, nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("inherits_args", sa.Boolean(), nullable=False),
        sa.Column("revision", sa.BigInteger()),
        sa.Column("critique", sa.JSON()),
        sa.Column("asked", sa.JSON()),
        sa.Column("concession", sa.Text()),
        sa.Column("advice", sa.JSON()),
        sa.Column("failure_kind", NAME),
        sa.PrimaryKeyConstraint("task_id"),
        schema="runlane",
    )
    op.create_table(
        "goal_event",
        sa.Column("goal_id", sa.Uuid(), nullable=False),
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("details", JSONB(), nullable=False),
        sa.Column("request", sa.Uuid()),
        sa.PrimaryKeyConstraint("goal_id", "position"),
        schema="runlane",
    )
    op.create_table(
        "goal_mark",
        sa.Column("goal_id", sa.Uuid(), nullable=False),
        sa.Column("criterion", NAME, nullable=False),
        sa.Column("evaluation", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("task_id", sa.Uuid(), nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("passed", sa.Boolean(), nullable=False),
        sa.Column("evidence", sa.Text(), nullable=False),
        sa.Column("marked_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("goal_id", "criterion", "evaluation"),
        schema="runlane",
    )
    op.create_table(
        "goal_requirement",
        sa.Column("goal_id", sa.Uuid(), nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("slot", NAME, nullable=False),
        sa.Column("fields", ARRAY(sa.Text()), nullable=False),
        sa.PrimaryKeyConstraint("goal_id", "key"),
        schema="runlane",
    )
    op.create_table(
        "goal_version",
        sa.Column("goal_id", sa.Uuid(), nullable=False),
        sa.Column("slot", NAME, nullable=False),
        sa.Column("generation", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.Column("task_id", sa.Uuid()),
        sa.Column("account", sa.Text()),
        sa.Column("published_at", MOMENT, nullable=False),
        sa.Column("expires_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("goal_id", "slot", "generation"),
        schema="runlane",
    )
    op.create_table(
        "goal_check",
        sa.Column("goal_id", sa.Uuid(), nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("goal_revision", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("version_id", sa.Uuid(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("missing", ARRAY(sa.Text()), nullable=False),
        sa.Column("checked_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("goal_id", "key"),
        schema="runlane",
    )
    for name, table, columns, where in (
        ("task_goal", "task", ["goal_id"], "goal_id IS NOT NULL AND (ended_at IS NULL OR state = 'cancelled')"),
        ("goal_age", "goal", ["ended_at"], "ended_at IS NOT NULL"),
        (
            "goal_slot_live",
            "goal",
            ["schedule_id", "scheduled_fire_time"],
            "schedule_id IS NOT NULL AND ended_at IS NULL",
        ),
        ("goal_status", "goal", ["status", "id"], None),
        ("goal_tenant", "goal", ["tenant", "id"], None),
        ("goal_task_goal", "goal_task", ["goal_id", "role"], None),
        ("goal_event_request", "goal_event", ["goal_id", "request"], "request IS NOT NULL"),
    ):
        op.create_index(name, table, columns, schema="runlane", postgresql_where=sa.text(where) if where else None)
    op.execute("ALTER TABLE runlane.goal SET (fillfactor = 70)")  # so that a turn's updates write to no index
