"""Tasks' tags, and the causes of their failures."""

from alembic import op

revision = "0028"
down_revision = "0027"

_CHANGES = """
CREATE TABLE runlane.tag (
    task_id uuid, name text COLLATE "C", tenant text COLLATE "C" NOT NULL, PRIMARY KEY (task_id, name));
CREATE INDEX tag_listed ON runlane.tag (tenant, name, task_id) WHERE tenant IS NOT NULL;

CREATE TABLE runlane.failure (
    task_id uuid PRIMARY KEY, tenant text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL,
    cause text COLLATE "C" NOT NULL, failed_at timestamptz NOT NULL);
CREATE INDEX failure_listed ON runlane.failure (tenant, task_id) WHERE tenant IS NOT NULL;
CREATE INDEX failure_cause ON runlane.failure (tenant, cause, task_id) WHERE tenant IS NOT NULL;
CREATE INDEX failure_time ON runlane.failure (tenant, failed_at);

CREATE INDEX slot_late ON runlane.slot (tenant, fired_at) WHERE fired_at - scheduled_fire_time > '2 s';

-- A task is read with its tags, so whoever can read tasks can go on doing so.
DO $$
DECLARE
    reader text;
BEGIN
    FOR reader IN
        SELECT coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC') FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'runlane.task_row'::regclass AND a.privilege_type = 'SELECT'
    LOOP
        EXECUTE 'GRANT SELECT ON runlane.tag, runlane.failure TO ' || reader;
    END LOOP;
END $$;
"""


def upgrade() -> None:
    op.execute(_CHANGES)
