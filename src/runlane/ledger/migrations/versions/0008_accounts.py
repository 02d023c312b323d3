"""Accounts, tokens, and the indexes behind one tenant's lists."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

NAME = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)
NOT_RUNNING = "nullif(state, 'running') IS NOT NULL"


def upgrade() -> None:
    op.create_table(
        "account",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("role", NAME, nullable=False),
        sa.Column("status", NAME, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "id"),
        schema="runlane",
    )
    op.create_table(
        "token",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("account", NAME, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("expires_at", MOMENT),
        sa.Column("revoked_at", MOMENT),
        sa.PrimaryKeyConstraint("id"),
        schema="runlane",
    )
    _index("account_name", "account", ["tenant", "name"], "status <> 'removed'", unique=True)
    _index("token_digest", "token", ["digest"], unique=True)
    _index("task_listed", "task", ["tenant", "state", "name", "id"], NOT_RUNNING)
    _index("task_of_session", "task", ["tenant", "session", "state", "id"], f"session IS NOT NULL AND {NOT_RUNNING}")
    _index("session_paused", "session", ["tenant", "name"], "paused_at IS NOT NULL")
    _index("approval_inbox", "approval", ["tenant", "requested_at", "id"], "status = 'pending'")
    _index("schedule_tenant", "schedule", ["tenant", "id"], "removed_at IS NULL")
    _index("decision_tenant", "decision", ["tenant", "at", "id"])
    _index("decision_tenant_point", "decision", ["tenant", "point", "at", "id"])
    _index("receipt_tenant", "receipt", ["tenant", "started_at", "id"])
    _index("receipt_tenant_route", "receipt", ["tenant", "route", "started_at", "id"])
    _index("goal_tenant_status", "goal", ["tenant", "status", "id"])


def _index(name: str, table: str, columns: list[str], where: str | None = None, *, unique: bool = False) -> None:
    condition = None if where is None else sa.text(where)
    op.create_index(name, table, columns, schema="runlane", unique=unique, postgresql_where=condition)
