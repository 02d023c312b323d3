"""Tasks, runs, sessions, the outbox, the journal and limits."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None

NAME = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.execute("CREATE SEQUENCE runlane.ticket CACHE 1")  # a cache would hand out tickets out of order
    op.execute("CREATE SEQUENCE runlane.fence CACHE 1")
    op.create_table(
        "task",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("session", NAME),
        sa.Column("name", NAME, nullable=False),
        sa.Column("queue", NAME),
        sa.Column("key", NAME),
        sa.Column("state", NAME, nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("ticket", sa.BigInteger(), nullable=False),
        sa.Column("place", sa.BigInteger()),
        sa.Column("attempt", sa.Integer(), server_default="0", nullable=False),
        sa.Column("failures", sa.Integer(), server_default="0", nullable=False),
        sa.Column("losses", sa.Integer(), server_default="0", nullable=False),
        sa.Column("max_attempts", sa.Integer()),
        sa.Column("solo", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("hold_on_failure", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("in_backlog", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("fence", sa.BigInteger()),
        sa.Column("worker", NAME),
        sa.Column("lease_until", MOMENT),
        sa.Column("timeout_at", MOMENT),
        sa.Column("due_at", MOMENT),
        sa.Column("deadline", MOMENT),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("joined_at", MOMENT, nullable=False),
        sa.Column("ended_at", MOMENT),
        sa.Column("created_by", sa.Text()),
        sa.Column("parent_id", sa.Uuid()),
        sa.Column("budgets", postgresql.ARRAY(sa.Uuid())),
        sa.Column("charged_session", NAME),
        sa.Column("schedule_id", NAME),
        sa.Column("scheduled_fire_time", MOMENT),
        sa.Column("traceparent", sa.Text()),
        sa.Column("retry_request", sa.Uuid()),
        sa.Column("args", sa.JSON(), nullable=False),
        sa.Column("result", sa.JSON()),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
        schema="runlane",
    )
    op.create_index(
        "task_backlog",
        "task",
        ["tenant"],
        schema="runlane",
        postgresql_where=sa.text("in_backlog AND ended_at IS NULL"),
    )
    op.create_index(
        "task_children", "task", ["parent_id"], schema="runlane", postgresql_where=sa.text("parent_id IS NOT NULL")
    )
    op.create_index(
        "task_deadline",
        "task",
        ["deadline"],
        schema="runlane",
        postgresql_where=sa.text("deadline IS NOT NULL AND ended_at IS NULL"),
    )
    op.create_index(
        "task_due", "task", ["due_at", "ticket"], schema="runlane", postgresql_where=sa.text("due_at IS NOT NULL")
    )
    op.create_index(
        "task_key",
        "task",
        ["tenant", "key"],
        unique=True,
        schema="runlane",
        postgresql_where=sa.text("key IS NOT NULL"),
    )
    op.create_index(
        "task_leased", "task", ["tenant", "name"], schema="runlane", postgresql_where=sa.text("worker IS NOT NULL")
    )
    op.create_index(
        "task_line",
        "task",
        ["tenant", "session", "place"],
        unique=True,
        schema="runlane",
        postgresql_where=sa.text("place IS NOT NULL"),
    )
    op.create_index(
        "task_slot",
        "task",
        ["schedule_id", "scheduled_fire_time"],
        unique=True,
        schema="runlane",
        postgresql_where=sa.text("schedule_id IS NOT NULL"),
    )
    op.create_index(
        "task_unusual",
        "task",
        ["state", "id"],
        schema="runlane",
        postgresql_where=sa.text("state NOT IN ('queued', 'running', 'succeeded')"),
    )
    op.create_table(
        "task_run",
        sa.Column("task_id", sa.Uuid(), nullable=False),
        sa.Column("attempt", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("id", sa.BigInteger(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("ticket", sa.BigInteger(), nullable=False),
        sa.Column("worker", NAME, nullable=False),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("ended_at", MOMENT),
        sa.Column("outcome", NAME),
        sa.Column("error", sa.Text()),
        sa.Column("traceback", sa.Text()),
        sa.PrimaryKeyConstraint("task_id", "attempt"),
        schema="runlane",
    )
    op.create_table(
        "session",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("paused_at", MOMENT),
        sa.Column("pause_reason", sa.Text()),
        sa.Column("failures", sa.Integer(), server_default="0", nullable=False),
        sa.Column("tokens", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("tool_calls", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("cost", sa.Numeric(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("tenant", "name"),
        schema="runlane",
    )
    op.create_table(
        "outbox",
        sa.Column("task_id", sa.Uuid(), nullable=False),
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("solo", sa.Boolean(), nullable=False),
        sa.Column("queue", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("session", NAME),
        sa.Column("published_at", MOMENT),
        sa.Column("deferred_until", MOMENT),
        sa.PrimaryKeyConstraint("task_id", "position"),
        schema="runlane",
    )
    op.create_index(
        "outbox_lane",
        "outbox",
        ["queue", "tenant", "name", "solo", sa.text("priority DESC"), "position"],
        schema="runlane",
    )
    op.create_index(
        "outbox_session",
        "outbox",
        ["tenant", "session"],
        schema="runlane",
        postgresql_where=sa.text("session IS NOT NULL"),
    )
    op.create_index("outbox_solo", "outbox", ["queue", "name"], schema="runlane", postgresql_where=sa.text("solo"))
    op.create_table(
        "worker",
        sa.Column("id", NAME, nullable=False),
        sa.Column("queues", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("names", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("concurrency", sa.Integer(), nullable=False),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("alive_until", MOMENT, nullable=False),
        sa.Column("stopped_at", MOMENT),
        sa.PrimaryKeyConstraint("id"),
        schema="runlane",
    )
    op.create_table(
        "presence",
        sa.Column("worker", NAME, nullable=False),
        sa.Column("server_started_at", MOMENT, nullable=False),
        sa.Column("missed_at", MOMENT),
        sa.PrimaryKeyConstraint("worker"),
        schema="runlane",
        prefixes=["UNLOGGED"],
    )
    op.create_table(
        "handler",
        sa.Column("name", NAME, nullable=False),
        sa.Column("queue", NAME, nullable=False),
        sa.Column("policy", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
        schema="runlane",
    )
    op.create_table(
        "step",
        sa.Column("task_id", sa.Uuid(), nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("occurrence", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("voided", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("status", NAME, nullable=False),
        sa.Column("effect", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("reconcilable", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("ended_at", MOMENT),
        sa.Column("due_at", MOMENT),
        sa.Column("awaits", sa.JSON()),
        sa.Column("value", sa.JSON()),
        sa.Column("failure", sa.JSON()),
        sa.PrimaryKeyConstraint("task_id", "kind", "name", "occurrence", "voided"),
        schema="runlane",
    )
    op.create_index(
        "step_events", "step", ["task_id", "position"], schema="runlane", postgresql_where=sa.text("kind = 'emit'")
    )
    op.create_index(
        "step_unknown", "step", ["task_id"], schema="runlane", postgresql_where=sa.text("status = 'unknown'")
    )
    op.create_index(
        "step_waiting",
        "step",
        ["task_id", "position"],
        schema="runlane",
        postgresql_where=sa.text("status = 'waiting'"),
    )
    op.create_table(
        "approval",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("task_id", sa.Uuid()),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("approvers", postgresql.ARRAY(sa.Text())),
        sa.Column("quorum", sa.Integer(), server_default="1", nullable=False),
        sa.Column("barred", sa.Text()),
        sa.Column("status", NAME, server_default="pending", nullable=False),
        sa.Column("requested_at", MOMENT, nullable=False),
        sa.Column("expires_at", MOMENT),
        sa.Column("decided_at", MOMENT),
        sa.PrimaryKeyConstraint("id"),
        schema="runlane",
    )
    op.create_index(
        "approval_pending",
        "approval",
        ["requested_at"],
        schema="runlane",
        postgresql_where=sa.text("status = 'pending'"),
    )
    op.create_index("approval_task", "approval", ["task_id"], schema="runlane")
    op.create_table(
        "approval_answer",
        sa.Column("approval_id", sa.Uuid(), nullable=False),
        sa.Column("by", NAME, nullable=False),
        sa.Column("approved", sa.Boolean(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("note", sa.Text()),
        sa.Column("answered_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("approval_id", "by", "approved"),
        schema="runlane",
    )
    op.create_table(
        "review",
        sa.Column("task_id", sa.Uuid(), nullable=False),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("effect", NAME, nullable=False),
        sa.Column("occurrence", sa.Integer(), nullable=False),
        sa.Column("happened", sa.Boolean(), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("note", sa.Text()),
        sa.Column("reviewed_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("task_id", "id"),
        schema="runlane",
    )
    op.create_table(
        "signal",
        sa.Column("task_id", sa.Uuid(), nullable=False),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.Column("sent_at", MOMENT, nullable=False),
        sa.Column("consumed_at", MOMENT),
        sa.PrimaryKeyConstraint("task_id", "id"),
        schema="runlane",
    )
    op.create_index(
        "signal_unread",
        "signal",
        ["task_id", "name", "position"],
        schema="runlane",
        postgresql_where=sa.text("consumed_at IS NULL"),
    )
    op.create_table(
        "artifact",
        sa.Column("task_id", sa.Uuid(), nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("is_text", sa.Boolean(), nullable=False),
        sa.Column("data", sa.LargeBinary()),
        sa.Column("payload_ref", sa.Text()),
        sa.Column("stored_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("task_id", "name"),
        schema="runlane",
    )
    op.create_table(
        "budget",
        sa.Column("task_id", sa.Uuid(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("granted", postgresql.JSONB(), nullable=False),
        sa.Column("limits", postgresql.JSONB(), nullable=False),
        sa.Column("tokens", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("tool_calls", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("cost", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("asks", sa.Boolean(), nullable=False),
        sa.Column("top_ups", postgresql.ARRAY(sa.Uuid()), server_default="{}", nullable=False),
        sa.PrimaryKeyConstraint("task_id"),
        schema="runlane",
    )
    op.create_table(
        "tenant_policy",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("enqueues_per_second", sa.Double()),
        sa.Column("session_enqueues_per_second", sa.Double()),
        sa.Column("max_backlog", sa.Integer()),
        sa.Column("max_running", sa.Integer()),
        sa.Column("pause_after_failures", sa.Integer()),
        sa.Column("on_failure", NAME),
        sa.Column("session_budget", postgresql.JSONB()),
        sa.PrimaryKeyConstraint("tenant"),
        schema="runlane",
    )
    op.create_table(
        "bucket",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("debt", sa.Double(), server_default="0", nullable=False),
        sa.Column("drawn_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "kind", "name"),
        schema="runlane",
    )
    # Room for a row's next version on its own page, and a vacuum that does not wait for a fifth of a huge table.
    for table in ("task", "task_run", "session", "bucket", "budget", "worker"):
        op.execute(f"ALTER TABLE runlane.{table} SET (fillfactor = 70)")
    op.execute(
        "ALTER TABLE runlane.task SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 20000)"
    )
    op.execute(
        "ALTER TABLE runlane.outbox SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000,"
        " autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)"
    )
