"""A goal's effects, its course and its further limits, and what its steps and its evaluator are told."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0014"
down_revision = "0013"

_NAME = sa.Text(collation="C")
# Live goals' effects, which kept no arguments, and so are known by name: a tool's is amid its agent's and its call's.
EARLIER_EFFECTS = r"""
WITH RECURSIVE work (goal_id, work_id, task_id) AS (
    SELECT w.goal_id, w.task_id, w.task_id FROM runlane.goal_task w JOIN runlane.goal g ON g.id = w.goal_id
    WHERE g.ended_at IS NULL
    UNION ALL SELECT w.goal_id, w.work_id, t.id FROM work w JOIN runlane.task t ON t.parent_id = w.task_id
    WHERE NOT EXISTS (SELECT FROM runlane.goal_task x WHERE x.task_id = t.id))
INSERT INTO runlane.goal_effect (
    goal_id, work_id, task_id, tenant, key, step, occurrence, name, digest, named_digest, is_tool)
SELECT w.*, s.tenant, s.position, s.name, s.occurrence, own.name, '', w.goal_id || own.name, false
FROM work w JOIN runlane.step s USING (task_id), coalesce(
    substring(s.name FROM ' (\S+) \S+ [0-9a-f]{10}( \(\d+\))?$'), regexp_replace(s.name, '^.*#\d+/', '')) own (name)
WHERE s.kind = 'step' AND s.effect AND s.status IN ('done', 'unknown') ORDER BY s.position
"""


def upgrade() -> None:
    for table, name, kind, default in (
        ("goal", "once", postgresql.ARRAY(sa.Text()), "{}"),
        ("goal", "repeatable", postgresql.ARRAY(sa.Text()), "{}"),
        ("goal", "max_idle_turns", sa.Integer(), "5"),
        ("goal", "max_versions", sa.Integer(), "32"),
        ("goal", "course", postgresql.JSONB(), "{}"),
        ("goal_task", "stands_in", sa.Boolean(), "false"),
        ("goal_task", "follows", sa.JSON(), None),
        ("goal_task", "receipts", postgresql.JSONB(), None),
        ("goal_task", "choice", sa.Text(), None),
    ):
        op.add_column(table, sa.Column(name, kind, nullable=default is None, server_default=default), schema="runlane")
    op.execute("UPDATE runlane.goal_task SET stands_in = true WHERE json_typeof(critique) = 'object'")
    op.create_table(
        "goal_effect",
        sa.Column("task_id", sa.Uuid(), primary_key=True),
        sa.Column("key", _NAME, primary_key=True),
        sa.Column("goal_id", sa.Uuid(), nullable=False),
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", _NAME, nullable=False),
        sa.Column("work_id", sa.Uuid(), nullable=False),
        sa.Column("step", _NAME, nullable=False),
        sa.Column("occurrence", sa.Integer(), nullable=False),
        sa.Column("name", _NAME, nullable=False),
        sa.Column("digest", _NAME, nullable=False),
        sa.Column("named_digest", _NAME, nullable=False),
        sa.Column("times", postgresql.JSONB()),
        sa.Column("is_tool", sa.Boolean(), nullable=False),
        sa.Column("fence", sa.BigInteger()),
        schema="runlane",
    )
    op.execute(EARLIER_EFFECTS)
    op.create_index("goal_effect_goal", "goal_effect", ["goal_id", "position"], schema="runlane")
    for column in ("digest", "named_digest"):
        op.create_index(f"goal_effect_{column}", "goal_effect", [column], schema="runlane")
