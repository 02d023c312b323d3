"""The audit log, erased tasks, and retention by tenant and task name."""

from alembic import op

revision = "0026"
down_revision = "0025"

_CHANGES = """
ALTER TABLE runlane.retention ADD rules jsonb, ADD passes bigint NOT NULL DEFAULT 0, ADD passed_at timestamptz,
    ADD reach timestamptz;
"""


def upgrade() -> None:
    op.execute(_CHANGES)
