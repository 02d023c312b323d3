"""Decision policies, records and outcomes."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

NAME = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "decision_policy",
        sa.Column("point", NAME, nullable=False),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("mode", NAME, nullable=False),
        sa.Column("policy", sa.JSON()),
        sa.Column("applied_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("point", "version"),
        schema="runlane",
    )
    op.create_table(
        "decision",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("request_id", sa.Uuid(), nullable=False),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("point", NAME, nullable=False),
        sa.Column("policy_version", sa.Integer(), nullable=False),
        sa.Column("mode", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("session", NAME),
        sa.Column("task_id", sa.Uuid()),
        sa.Column("trace_id", sa.Text()),
        sa.Column("risk", NAME),
        sa.Column("question", NAME, nullable=False),
        sa.Column("question_type", NAME, nullable=False),
        sa.Column("question_version", NAME, nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("input_digest", sa.Text()),
        sa.Column("baseline", sa.JSON()),
        sa.Column("suggestion", sa.JSON()),
        sa.Column("effective", sa.JSON()),
        sa.Column("enforced", sa.JSON()),
        sa.Column("fallback", NAME),
        sa.Column("source", NAME, nullable=False),
        sa.Column("status", NAME, nullable=False),
        sa.Column("reason", NAME),
        sa.Column("detail", sa.Text()),
        sa.Column("probabilities", sa.JSON()),
        sa.Column("raw_probabilities", sa.JSON()),
        sa.Column("confidence", sa.Double()),
        sa.Column("threshold", sa.Double(), nullable=False),
        sa.Column("provider", NAME, nullable=False),
        sa.Column("model", sa.Text()),
        sa.Column("cached", sa.Boolean(), nullable=False),
        sa.Column("latency_ms", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="runlane",
    )
    op.create_table(
        "decision_outcome",
        sa.Column("decision_id", sa.Uuid(), nullable=False),
        sa.Column("outcome", NAME, nullable=False),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("task_id", sa.Uuid()),
        sa.Column("fence", sa.BigInteger()),
        sa.Column("flagged", sa.Boolean(), nullable=False),
        sa.Column("cleared_at", MOMENT),
        sa.Column("cleared_by", sa.Text()),
        sa.PrimaryKeyConstraint("decision_id"),
        schema="runlane",
    )
    op.create_table(
        "decision_example",
        sa.Column("decision_id", sa.Uuid(), nullable=False),
        sa.Column("point", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("question", sa.JSON(), nullable=False),
        sa.Column("state", sa.JSON(), nullable=False),
        sa.Column("at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("decision_id"),
        schema="runlane",
    )
    op.create_table(
        "decision_drop",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("point", NAME, nullable=False),
        sa.Column("policy_version", sa.Integer(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="runlane",
    )
    op.create_index("decision_policy_revision", "decision_policy", ["revision"], schema="runlane")
    op.create_index("decision_age", "decision", ["at", "id"], schema="runlane")
    op.create_index("decision_point", "decision", ["point", "at", "id"], schema="runlane")
    op.create_index(
        "decision_task", "decision", ["task_id"], schema="runlane", postgresql_where=sa.text("task_id IS NOT NULL")
    )
    op.create_index("decision_outcome_age", "decision_outcome", ["at"], schema="runlane")
    op.create_index(
        "decision_outcome_flag",
        "decision_outcome",
        ["at"],
        schema="runlane",
        postgresql_where=sa.text("flagged AND cleared_at IS NULL"),
    )
    op.create_index("decision_example_age", "decision_example", ["at"], schema="runlane")
    op.create_index("decision_drop_age", "decision_drop", ["at"], schema="runlane")
