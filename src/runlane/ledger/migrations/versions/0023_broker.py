"""Relays find their rows by the transactions that reserved them, and keep the tenants' turns themselves."""

from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    op.execute("""
DROP INDEX runlane.outbox_relayed;
CREATE INDEX outbox_relayed ON runlane.outbox (offered_by) WHERE publications IS NOT NULL;
ALTER TABLE runlane.relayed_queue DROP tenant_served_last, ADD copied_at timestamptz;
""")
