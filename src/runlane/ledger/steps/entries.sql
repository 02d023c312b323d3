-- Finding and marking the entries of a task's journal.

CREATE FUNCTION runlane.keys_in(keys json) RETURNS TABLE (kind text, name text, occurrence integer)
LANGUAGE sql IMMUTABLE AS $$
    SELECT k ->> 0, k ->> 1, (k ->> 2)::integer FROM json_array_elements(keys) k
$$;

CREATE FUNCTION runlane.stored_call(of_task uuid, of_kind text, of_name text, number integer)
RETURNS SETOF runlane.step LANGUAGE sql STABLE AS $$
    SELECT * FROM runlane.step s
    WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (of_task, of_kind, of_name, number, 0) OFFSET 0
$$;

CREATE FUNCTION runlane.stored_value(of_task uuid, of_kind text, of_name text, number integer) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT s.value FROM runlane.stored_call(of_task, of_kind, of_name, number) s);
END $$;

CREATE FUNCTION runlane.note_done(t runlane.task_row, of_kind text, of_name text, number integer, stored json) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runlane.step (task_id, kind, name, occurrence, tenant, attempt, status, started_at, ended_at, value)
    VALUES (t.id, of_kind, of_name, number, t.tenant, t.attempt, 'done', clock_timestamp(), clock_timestamp(), stored);
END $$;

CREATE FUNCTION runlane.has_unknown_effect(of_task uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM runlane.step s WHERE runlane.task_of(s) = of_task AND s.status = 'unknown');
END $$;

CREATE FUNCTION runlane.has_doubt(of_task uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM runlane.step s WHERE runlane.task_of(s) = of_task AND s.status = 'unknown' AND s.kind <> 'stop');
END $$;

CREATE FUNCTION runlane.drop_stops(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.step s SET status = 'abandoned', voided = s.position, ended_at = clock_timestamp()
    WHERE runlane.task_of(s) = ANY (ids) AND s.status = 'unknown' AND (s.kind = 'stop') IS TRUE;
END $$;

-- The list is `ACTS` of schemas/runs.py, and is filled in on install.
CREATE FUNCTION runlane.is_act(s runlane.step) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT s.effect OR s.kind = ANY ('{ACT_KINDS}'::text[])
$$;

CREATE FUNCTION runlane.is_step(kind text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT kind = 'step' OR kind IN (SELECT * FROM runlane.step_kinds())
$$;
