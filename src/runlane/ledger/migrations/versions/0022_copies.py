"""Where the original ledger is, tokens that a restore has brought back, and which backfill fired a slot."""

from alembic import op

revision = "0022"
down_revision = "0021"

# A ledger that has been used keeps the folder that its payloads are in.
_CHANGES = """
CREATE TABLE runlane.original (
    single boolean PRIMARY KEY, id text COLLATE "C", place jsonb,
    addresses text[] NOT NULL DEFAULT '{}', refused text[] NOT NULL DEFAULT '{}');
INSERT INTO runlane.original (single, id)
SELECT true, CASE WHEN EXISTS (SELECT FROM runlane.task_row) THEN
    left(md5(system_identifier || ':' || (SELECT oid FROM pg_database WHERE datname = current_database())), 12) END
FROM pg_control_system();
ALTER TABLE runlane.token ADD unconfirmed boolean NOT NULL DEFAULT false;
ALTER TABLE runlane.slot ADD request uuid;
"""

# Every connection reads it, so a role that could use the ledger must go on being able to.
_GRANTS = """
DO $$
DECLARE
    users text := (
        SELECT string_agg(DISTINCT coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'), ', ')
        FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = 'runlane.task_row'::regclass);
BEGIN
    IF users IS NOT NULL THEN
        EXECUTE 'GRANT SELECT ON runlane.original TO ' || users;
    END IF;
END $$
"""


def upgrade() -> None:
    op.execute(_CHANGES)
    op.execute(_GRANTS)
