"""Notes the server whose fences have been moved past those of any before it."""

from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.execute("CREATE UNLOGGED TABLE runlane.epoch (server_started_at timestamptz PRIMARY KEY)")
