"""Where the original ledger is, tokens that a restore brought back, which backfill fired a slot, and child keys."""

from alembic import op

revision = "0022"
down_revision = "0021"

# A ledger keeps the folder that its payloads are in. But one that has not been used since its server started may be a
# physical snapshot, whose folder is the original's. So if it has objects there, it is held, by an empty `place`.
_CHANGES = """
CREATE TABLE runlane.original (
    single boolean PRIMARY KEY, id text COLLATE "C", place jsonb,
    addresses text[] NOT NULL DEFAULT '{}', refused text[] NOT NULL DEFAULT '{}');
INSERT INTO runlane.original (single, id, place)
SELECT true, CASE WHEN is_used OR has_objects THEN folder END,
    CASE WHEN NOT is_used AND has_objects THEN '{}'::jsonb END
FROM pg_control_system(), greatest(pg_postmaster_start_time(), pg_last_xact_replay_timestamp()) since,
    left(md5(system_identifier || ':' || (SELECT oid FROM pg_database WHERE datname = current_database())), 12) folder,
    concat('{ "$payload": {"key": "', folder, '/') pointer,
    LATERAL (SELECT
        EXISTS (SELECT FROM runlane.worker w WHERE w.started_at > since)
            OR EXISTS (SELECT FROM runlane.task_row t WHERE greatest(t.created_at, t.ended_at) > since) AS is_used,
        EXISTS (SELECT FROM runlane.task_row t WHERE t.args::text ^@ pointer OR t.result::text ^@ pointer)
            OR EXISTS (SELECT FROM runlane.step s WHERE s.value::text ^@ pointer)
            OR EXISTS (SELECT FROM runlane.artifact a WHERE a.payload_ref ^@ (folder || '/')) AS has_objects) found;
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
