"""Replaces the ledger's routines and triggers, and leaves alone whatever a user has made.

Runlane's own routines bear a comment. Each is replaced in place if it can be, so that users' grants and views, and
other sessions' plans, still hold. Nothing is dropped with CASCADE.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from runlane.ledger import routines, version
from runlane.schemas.errors import Conflict

_MIGRATIONS = Path(__file__).with_name("migrations")
_MARK = "Installed by runlane migrate."
_OURS = f"pronamespace = 'runlane'::regnamespace AND obj_description(oid, 'pg_proc') = '{_MARK}'"
_ROUTINE = re.compile(r"CREATE (?:FUNCTION|PROCEDURE) runlane\.(\w+)")

# Revision 0010 marked none, and a dump can be made without comments.
_MARK_BY_NAME = f"""
DO $$ DECLARE routine regprocedure; BEGIN
    FOR routine IN
        SELECT oid FROM pg_proc WHERE pronamespace = 'runlane'::regnamespace
        AND current_setting('runlane.given')::jsonb ? proname AND NOT EXISTS (SELECT FROM pg_proc WHERE {_OURS})
    LOOP
        EXECUTE format('COMMENT ON ROUTINE %s IS %L', routine, '{_MARK}');
    END LOOP;
END $$
"""

_DROP_TRIGGERS = f"""
DO $$ DECLARE statement text; BEGIN
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger
        WHERE tgparentid = 0 AND tgfoid IN (SELECT oid FROM pg_proc WHERE {_OURS})
        AND tgrelid IN (SELECT oid FROM pg_class WHERE relnamespace = 'runlane'::regnamespace)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$
"""

# What PostgreSQL drops with a column or a table, even without CASCADE. NOT NULL is part of its column.
_ATTACHED = """
SELECT DISTINCT d.classid, d.objid, pg_describe_object(d.classid, d.objid, 0), (SELECT name[cardinality(name)]
    FROM pg_identify_object_as_address(d.classid, d.objid, 0) AS address (type, name, arguments))
FROM pg_depend d JOIN pg_class c ON d.refclassid = 'pg_class'::regclass AND c.oid = d.refobjid
WHERE c.relnamespace = 'runlane'::regnamespace AND d.deptype = 'a' AND (
    d.classid = ANY ('{pg_trigger,pg_policy,pg_statistic_ext,pg_rewrite}'::regclass[])
    OR d.classid = 'pg_constraint'::regclass AND d.objid IN (SELECT oid FROM pg_constraint WHERE contype <> 'n')
    OR d.classid = 'pg_class'::regclass AND d.objid IN (SELECT indexrelid FROM pg_index))
"""

# A routine that the loop has written is one whose row is not among those from `before`.
#
# A queue's tables swing between empty and huge faster than their statistics follow, and a plan made while they were
# empty stays. So every statement is written for index lookups, and the planner is left no other choice.
# Plain index scans also mark dead entries as they pass them, which bitmap scans do not.
_REPLACE_ROUTINES = f"""
DO $$
DECLARE
    ours oid[] := ARRAY(SELECT oid FROM pg_proc WHERE {_OURS});
    before jsonb := (
        SELECT coalesce(jsonb_object_agg(oid, xmin::text), '{{}}') FROM pg_proc
        WHERE pronamespace = 'runlane'::regnamespace);
    grants jsonb := (
        SELECT jsonb_object_agg(proname, ARRAY(
            SELECT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') FROM aclexplode(proacl)))
        FROM pg_proc WHERE oid = ANY (ours) AND proacl IS NOT NULL);
    routine record;
    grantee text;
BEGIN
    FOR routine IN
        SELECT r ->> 0 AS name, r ->> 1 AS text FROM json_array_elements(current_setting('runlane.given')::json) r
    LOOP
        BEGIN
            EXECUTE routine.text;
        EXCEPTION WHEN invalid_function_definition OR wrong_object_type THEN  -- such as another type of result
            EXECUTE coalesce((
                SELECT 'DROP ROUTINE ' || string_agg(oid::regprocedure::text, ', ') FROM pg_proc
                WHERE oid = ANY (ours) AND proname = routine.name AND before ->> oid::text = xmin::text), '');
            EXECUTE routine.text;
        END;
    END LOOP;
    FOR routine IN
        SELECT p.oid::regprocedure AS id, p.proname, p.oid = ANY (ours) AS is_ours, before ? p.oid::text AS existed,
            before ->> p.oid::text IS DISTINCT FROM p.xmin::text AS written, p.prokind, l.lanname
        FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang WHERE p.pronamespace = 'runlane'::regnamespace
    LOOP
        IF NOT routine.written THEN
            -- A procedure waits for this migration in its first line. If it were gone, it would commit and then fail.
            IF routine.is_ours AND routine.prokind = 'p' AND routine.proname !~ '^retired_' THEN
                EXECUTE format('ALTER PROCEDURE %s RENAME TO retired_%s', routine.id, routine.id::oid);
            ELSIF routine.is_ours THEN
                EXECUTE 'DROP ROUTINE ' || routine.id;
            END IF;
            CONTINUE;
        ELSIF NOT routine.existed THEN
            EXECUTE format('COMMENT ON ROUTINE %s IS %L', routine.id, '{_MARK}');
            IF grants ? routine.proname THEN
                EXECUTE format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', routine.id);
                FOR grantee IN SELECT jsonb_array_elements_text(grants -> routine.proname) LOOP
                    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', routine.id, grantee);
                END LOOP;
            END IF;
        ELSIF NOT routine.is_ours THEN
            RAISE dependent_objects_still_exist USING MESSAGE = 'this release has a routine of the same name',
                DETAIL = format('function %s', routine.id);
        END IF;
        IF routine.prokind = 'f' AND routine.lanname = 'plpgsql' THEN
            EXECUTE 'ALTER FUNCTION ' || routine.id || ' SET plan_cache_mode = force_generic_plan'
                ' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off';
        END IF;
    END LOOP;
END $$
"""

_STAMP = """
CREATE FUNCTION runlane.stamp() RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object('revision', (SELECT max(version_num) FROM runlane.alembic_version), 'digest', '{digest}',
        'routines', {routines}, 'oldest_served', {oldest_served},
        'isolation', current_setting('default_transaction_isolation'))
$$;
"""


@contextmanager
def new_routines(connection: psycopg.Connection[Any]) -> Iterator[None]:
    """The tables are migrated inside this, while they have none of runlane's triggers."""

    def run(block: str, given: object) -> None:
        connection.execute("SELECT FROM set_config('runlane.given', %s, true)", [json.dumps(given)])
        connection.execute(block)

    stamp = _STAMP.format(digest=version.digest(), routines=routines.VERSION, oldest_served=routines.OLDEST_SERVED)
    created, others = [], []
    for statement in re.split(r"^(?=CREATE |DO )", routines.source() + stamp, flags=re.MULTILINE):
        if routine := _ROUTINE.match(statement):
            created.append((routine[1], statement.replace("CREATE", "CREATE OR REPLACE", 1)))
        else:
            others.append(statement)

    run(_MARK_BY_NAME, [*(_MIGRATIONS / "routines_of_0010.txt").read_text("utf-8").split(), *dict(created)])
    connection.execute(_DROP_TRIGGERS)
    attached = connection.execute(_ATTACHED).fetchall()
    yield
    left = {row[:2] for row in connection.execute(_ATTACHED)}
    if lost := [what for *key, what, name in attached if tuple(key) not in left and not _is_in_a_migration(name)]:
        raise in_the_way("a column or a table goes, and these would go with it", lost)
    connection.execute("SET LOCAL check_function_bodies = off")  # the routines refer to each other in any order
    run(_REPLACE_ROUTINES, created)
    connection.execute("".join(others))


def in_the_way(why: str, objects: list[str]) -> Conflict:
    return Conflict(
        f"Objects of yours stand in the way, since {why}: {'; '.join(objects)}. Nothing was changed. "
        "Drop them, run `runlane migrate` again, and then make them anew."
    )


def _is_in_a_migration(name: str) -> bool:
    scripts = _MIGRATIONS.glob("versions/*.py")
    return any(name in re.findall(r"\w+", script.read_text("utf-8")) for script in scripts)
