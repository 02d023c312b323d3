"""A plain task is at first only its outbox row, and a run that is under way or has succeeded is part of its task's."""

from alembic import op

revision = "0019"
down_revision = "0018"

# `task` and `task_run` become views. Who could read the tables can read those, and users' views still see every task.
# Anything else that needs all of a table's rows would follow the renamed one, and silently miss some.
_MAKE_WAY_FOR_VIEWS = """
DO $$
DECLARE
    tables regclass[] := '{runlane.task,runlane.task_run}';
    types oid[] := ARRAY(SELECT unnest(ARRAY[oid, typarray]) FROM pg_type WHERE typrelid = ANY (tables));
    views jsonb := (
        SELECT jsonb_object_agg(v.oid::regclass, format('CREATE OR REPLACE VIEW %s %s AS %s', v.oid::regclass,
            'WITH (' || array_to_string(v.reloptions, ', ') || ')', pg_get_viewdef(v.oid)))
        FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class
        WHERE d.classid = 'pg_rewrite'::regclass AND d.refobjid = ANY (tables) AND v.relkind = 'v');
    in_the_way text[] := ARRAY(
        SELECT DISTINCT CASE WHEN r.ev_type = '1' THEN pg_describe_object('pg_class'::regclass, r.ev_class, 0)
            ELSE pg_describe_object(d.classid, d.objid, d.objsubid) END
        FROM pg_depend d LEFT JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
        WHERE (d.refclassid = 'pg_class'::regclass AND d.refobjid = ANY (tables)
            OR d.refclassid = 'pg_type'::regclass AND d.refobjid = ANY (types))
        AND CASE d.classid
            WHEN 'pg_rewrite'::regclass THEN r.ev_type <> '1' OR (views ? r.ev_class::regclass::text) IS NOT TRUE
            WHEN 'pg_constraint'::regclass THEN d.objid IN (
                SELECT c.oid FROM pg_constraint c
                WHERE c.confrelid = ANY (tables) AND c.connamespace <> 'runlane'::regnamespace)
            WHEN 'pg_trigger'::regclass THEN d.objid IN (SELECT oid FROM pg_trigger WHERE NOT tgisinternal)
            WHEN 'pg_proc'::regclass THEN
                obj_description(d.objid, 'pg_proc') IS DISTINCT FROM 'Installed by runlane migrate.'
            WHEN 'pg_class'::regclass THEN d.refclassid = 'pg_type'::regclass
            ELSE d.classid = ANY ('{pg_policy,pg_publication_rel}'::regclass[]) END
        UNION ALL
        SELECT format('row security on %s', oid::regclass) FROM pg_class WHERE oid = ANY (tables) AND relrowsecurity);
    grants text[] := ARRAY(
        SELECT format('GRANT SELECT %s ON %s TO %s %s', given.columns, given.relation::regclass,
            coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'),
            CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END)
        FROM (
            SELECT oid, '', relacl FROM pg_class
            UNION ALL SELECT attrelid, format('(%I)', attname), attacl FROM pg_attribute WHERE attacl IS NOT NULL
        ) AS given (relation, columns, rights), aclexplode(given.rights) a
        WHERE given.relation = ANY (tables) AND a.privilege_type = 'SELECT');
    name text;
    statement text;
BEGIN
    ALTER TABLE runlane.task RENAME TO task_row;
    ALTER TABLE runlane.task_run RENAME TO past_run;
    CREATE VIEW runlane.task AS TABLE runlane.task_row;
    CREATE VIEW runlane.task_run AS TABLE runlane.past_run;
    FOR name, statement IN SELECT * FROM jsonb_each_text(views) LOOP
        BEGIN
            EXECUTE statement;
        EXCEPTION WHEN syntax_error_or_access_rule_violation THEN  -- another role's, or one that needs a primary key
            in_the_way := in_the_way || format('view %s (%s)', name, SQLERRM);
        END;
    END LOOP;
    IF in_the_way <> '{}' THEN
        RAISE dependent_objects_still_exist USING MESSAGE = 'runlane.task and runlane.task_run become views',
            DETAIL = array_to_string(in_the_way, chr(10));
    END IF;
    FOREACH statement IN ARRAY grants LOOP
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
