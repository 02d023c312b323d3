"""Where the original ledger is, tokens that a restore brought back, which backfill fired a slot, and child keys."""

from alembic import op

revision = "0022"
down_revision = "0021"

# A ledger that has been used on this very server keeps the folder that its payloads are in. Any other may be a physical
# snapshot, which would name the original's folder and delete from it.
_CHANGES = """
CREATE TABLE runlane.original (
    single boolean PRIMARY KEY, id text COLLATE "C", place jsonb,
    addresses text[] NOT NULL DEFAULT '{}', refused text[] NOT NULL DEFAULT '{}');
INSERT INTO runlane.original (single, id)
SELECT true, CASE WHEN EXISTS (SELECT FROM runlane.worker w WHERE w.started_at > since)
    OR EXISTS (SELECT FROM runlane.task_row t WHERE greatest(t.created_at, t.ended_at) > since) THEN
    left(md5(system_identifier || ':' || (SELECT oid FROM pg_database WHERE datname = current_database())), 12) END
FROM pg_control_system(), greatest(pg_postmaster_start_time(), pg_last_xact_replay_timestamp()) since;
ALTER TABLE runlane.token ADD unconfirmed boolean NOT NULL DEFAULT false;
ALTER TABLE runlane.slot ADD request uuid;
ALTER TABLE runlane.task_row ADD key_space uuid;
"""

# Every connection reads it. A service must also record its address there, or the next restart would look like a copy.
_GRANTS = """
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT %s ON runlane.original TO %s', CASE a.privilege_type WHEN 'UPDATE' THEN 'SELECT, UPDATE'
            ELSE 'SELECT' END, coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = 'runlane.task_row'::regclass
    LOOP
        EXECUTE statement;
    END LOOP;
END $$
"""


def upgrade() -> None:
    op.execute(_CHANGES)
    op.execute(_GRANTS)
