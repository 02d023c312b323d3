"""A plain task is at first only its outbox row, and a run that is under way or has succeeded is part of its task's."""

from alembic import op

revision = "0019"
down_revision = "0018"

# `task` and `task_run` become views. Who could read the tables can read those, and users' views still see every task.
_MAKE_WAY_FOR_VIEWS = """
DO $$
DECLARE
    tables regclass[] := '{runlane.task,runlane.task_run}';
    in_the_way text := (
        SELECT string_agg(DISTINCT found.what, ', ') FROM (
            SELECT pg_describe_object('pg_constraint'::regclass, c.oid, 0) FROM pg_constraint c
            WHERE c.confrelid = ANY (tables) AND c.connamespace <> 'runlane'::regnamespace
            UNION ALL
            SELECT pg_describe_object('pg_class'::regclass, v.oid, 0)
            FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class
            WHERE d.classid = 'pg_rewrite'::regclass AND d.refobjid = ANY (tables) AND v.relkind = 'm'
        ) AS found (what));
    again text[] := ARRAY(
        SELECT DISTINCT format('CREATE OR REPLACE VIEW %s %s AS %s', v.oid::regclass,
            'WITH (' || array_to_string(v.reloptions, ', ') || ')', pg_get_viewdef(v.oid))
        FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class
        WHERE d.classid = 'pg_rewrite'::regclass AND d.refobjid = ANY (tables) AND v.relkind = 'v'
        UNION ALL
        SELECT format('GRANT SELECT ON %s TO %s', c.oid::regclass,
            coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = ANY (tables) AND a.privilege_type = 'SELECT'
        UNION ALL
        SELECT format('GRANT SELECT (%I) ON %s TO %s', c.attname, c.attrelid::regclass,
            coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_attribute c, aclexplode(c.attacl) a WHERE c.attrelid = ANY (tables) AND a.privilege_type = 'SELECT');
    statement text;
BEGIN
    IF in_the_way IS NOT NULL THEN
        RAISE EXCEPTION USING ERRCODE = 'RL409', MESSAGE = format(
            'runlane.task becomes a view, which these cannot follow: %s. Drop them, and run `runlane migrate` again. '
            'Nothing was changed.', in_the_way);
    END IF;
    ALTER TABLE runlane.task RENAME TO task_row;
    ALTER TABLE runlane.task_run RENAME TO past_run;
    CREATE VIEW runlane.task AS TABLE runlane.task_row;
    CREATE VIEW runlane.task_run AS TABLE runlane.past_run;
    FOREACH statement IN ARRAY again LOOP
        EXECUTE statement;
    END LOOP;
END $$
"""

_CHANGES = """
ALTER TABLE runlane.task_row ADD leased_by bigint, ADD started_at timestamptz, ADD final_fence bigint,
    ADD final_worker text COLLATE "C";
ALTER TABLE runlane.past_run RESET (fillfactor);
WITH open AS (
    DELETE FROM runlane.past_run r USING runlane.task_row t
    WHERE t.worker IS NOT NULL AND (r.task_id, r.attempt) = (t.id, t.attempt) RETURNING r.*)
UPDATE runlane.task_row t SET leased_by = 0, started_at = open.started_at FROM open WHERE t.id = open.task_id;
DROP INDEX runlane.task_leased;
CREATE INDEX task_leased ON runlane.task_row (leased_by) WHERE coalesce(fence, 0) > 0;
CREATE INDEX task_running ON runlane.task_row (hashtextextended(tenant, 0), hashtextextended(name, 0), leased_by)
    WHERE coalesce(worker, '') <> '';
CREATE UNLOGGED TABLE runlane.roll_call (
    fence bigint PRIMARY KEY, server_started_at timestamptz NOT NULL, claims bigint[] NOT NULL);

ALTER TABLE runlane.outbox ADD offered_by bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    ADD ticket bigint, ADD chose_queue boolean, ADD args json, ADD arg_types text, ADD created_by text,
    ADD traceparent text;
CREATE INDEX outbox_arrivals ON runlane.outbox (offered_by);
CREATE INDEX outbox_listed ON runlane.outbox (hashtextextended(tenant, 0), hashtextextended(name, 0), task_id)
    WHERE chose_queue IS NOT NULL;
DROP INDEX runlane.outbox_lane;
CREATE INDEX outbox_lane ON runlane.outbox (
    hashtextextended(queue, hashtextextended(tenant, hashtextextended(name, isolated::integer))),
    priority DESC, position);
CREATE SEQUENCE runlane.flush;
GRANT UPDATE ON SEQUENCE runlane.flush TO PUBLIC;
CREATE TYPE runlane.lane AS (
    queue text COLLATE "C", tenant text COLLATE "C", name text COLLATE "C", isolated boolean,
    highest integer, lowest integer, floor bigint, turn integer, quota integer, limited boolean);
"""


def upgrade() -> None:
    op.execute(_MAKE_WAY_FOR_VIEWS)
    op.execute(_CHANGES)
