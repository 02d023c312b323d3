-- What a run writes while it runs. Every routine here checks the fence (promise 5).

-- Stores a batch of results, failures, events and effects' intents. Gives each fence that may go no further, with why.
-- A cancelled run may still record what it has done, but no intent to do more.
CREATE FUNCTION runlane.store_steps(entries json) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    stopped json;
    fenced uuid[];
    has_marks boolean;
BEGIN
    -- The locks, taken in order of id, keep recovery from starting the next attempt before these rows can be seen.
    WITH judged AS MATERIALIZED (
        SELECT e.*, t.tenant, t.attempt, t.state, coalesce(runlane.owns(t.fence, t.lease_until, e.fence), false) AS owned
        FROM (
            SELECT * FROM json_to_recordset(entries) AS e (
                id uuid, fence bigint, kind text, name text, occurrence integer, status text, effect boolean,
                reconcilable boolean, seconds float8, backoff float8, value text, failure json, digest text,
                origin text, arrival float8, types text, call jsonb)
            ORDER BY e.id) e
        LEFT JOIN LATERAL (
            SELECT t.tenant, t.attempt, t.state, t.fence, t.lease_until FROM runlane.task_row t WHERE t.id = e.id
            FOR NO KEY UPDATE) t ON true
    ), written AS (
        INSERT INTO runlane.step AS s (
            task_id, kind, name, occurrence, tenant, attempt, status, effect, reconcilable, started_at, ended_at,
            due_at, value, failure, digest, origin, arrival, types, call)
        SELECT j.id, j.kind, j.name, j.occurrence, j.tenant, j.attempt, j.status, coalesce(j.effect, false),
            coalesce(j.reconcilable, false), moment - make_interval(secs => coalesce(j.seconds, 0)),
            CASE WHEN j.status <> 'unknown' AND j.status <> 'unfinished' THEN moment END,
            moment + make_interval(secs => j.backoff), j.value::json, j.failure, j.digest, j.origin, j.arrival, j.types,
            j.call
        FROM judged j WHERE j.owned AND j.status IS NOT NULL AND (j.state = 'running' OR j.status <> 'unknown')
        ON CONFLICT (task_id, kind, name, occurrence, voided) DO UPDATE SET
            status = excluded.status, attempt = excluded.attempt, effect = excluded.effect,
            reconcilable = excluded.reconcilable, started_at = excluded.started_at, ended_at = excluded.ended_at,
            due_at = excluded.due_at, value = excluded.value, failure = excluded.failure, digest = excluded.digest,
            origin = excluded.origin, arrival = excluded.arrival, types = excluded.types, call = excluded.call,
            excused = NULL
        WHERE s.status <> 'done'
    )
    SELECT json_object_agg(j.fence, CASE WHEN j.owned THEN 'cancelled' ELSE 'lost' END)
            FILTER (WHERE NOT j.owned OR j.state <> 'running'),
        array_agg(j.id) FILTER (WHERE NOT j.owned), bool_or(j.status IS NULL)
    INTO stopped, fenced, has_marks FROM judged j WHERE NOT j.owned OR j.state <> 'running' OR j.status IS NULL;
    IF has_marks THEN
        PERFORM runlane.store_marks(entries, fenced);
    END IF;
    IF fenced IS NOT NULL THEN
        PERFORM runlane.count_fenced(f, 'step') FROM unnest(fenced) f;
    END IF;
    PERFORM runlane.on_steps_stored(entries, stopped);
    RETURN coalesce(stopped, '{}');
END $$;

-- One commit, so that a step's result is never stored without its text, nor an event without its entry.
CREATE FUNCTION runlane.store_steps_and_items(entries json, items json) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM runlane.task_row t WHERE t.id = ANY (ARRAY(
        SELECT x.id FROM json_to_recordset(entries) AS x (id uuid)
        UNION SELECT x.id FROM json_to_recordset(items) AS x (id uuid)))
    ORDER BY t.id FOR NO KEY UPDATE;
    PERFORM runlane.append_items(items);
    RETURN runlane.store_steps(entries);
END $$;

-- An entry with no status is a mark: it says of a row that is there already how its call was made, and when it arrived.
CREATE FUNCTION runlane.store_marks(entries json, fenced uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    m record;
BEGIN
    FOR m IN
        SELECT * FROM json_to_recordset(entries) AS e (
            id uuid, fence bigint, kind text, name text, occurrence integer, status text, digest text, origin text,
            arrival float8, call jsonb)
        WHERE e.status IS NULL
          AND (fenced IS NULL OR (SELECT runlane.owns(t.fence, t.lease_until, e.fence) FROM runlane.task_row t WHERE t.id = e.id))
    LOOP
        UPDATE runlane.step s SET
            digest = coalesce(m.digest, s.digest), origin = coalesce(m.origin, s.origin),
            arrival = coalesce(m.arrival, s.arrival), call = coalesce(s.call || m.call, s.call, m.call)
        WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (m.id, m.kind, m.name, m.occurrence, 0);
    END LOOP;
END $$;

-- Makes children and records them in one transaction, so a replay finds the same ones. Gives their ids.
CREATE FUNCTION runlane.spawn(calls json) RETURNS TABLE (n bigint, child_id json) LANGUAGE plpgsql AS $$
DECLARE
    batch json;
    winners jsonb;
BEGIN
    SELECT json_agg(c.child || jsonb_build_object(
        'parent_id', parent.id, 'budgets', parent.budgets, 'created_by', parent.created_by, 'goal_id', parent.goal_id,
        'deadline', least((c.child ->> 'deadline')::timestamptz, parent.deadline),
        'charged_session', coalesce(parent.charged_session, parent.session), 'slot_facts', parent.slot_facts - 'policy',
        'traceparent', coalesce(c.child ->> 'traceparent', parent.traceparent),
        -- Spawned again after a restore, it has a new id and the same keys. Other arguments must never get those keys.
        'key_space', left(encode(sha256(convert_to(json_build_array(
            coalesce(parent.key_space, parent.id), parent.restarts, c.name, c.occurrence, c.digest)::text, 'UTF8')), 'hex'), 32)))
    INTO batch FROM json_to_recordset(calls) AS c (id uuid, name text, occurrence integer, child jsonb, digest text),
        LATERAL (SELECT * FROM runlane.task_row t WHERE t.id = c.id OFFSET 0) parent
    WHERE NOT EXISTS (SELECT FROM runlane.stored_call(c.id, 'spawn', c.name, c.occurrence) OFFSET 0);
    IF runlane.insert_tasks(batch) < json_array_length(batch) THEN
        winners := runlane.key_winners(batch);
    END IF;
    -- Only now: a key may have waited for an application's transaction, and whatever touches the parent would have too.
    PERFORM runlane.fenced_tasks(calls);
    PERFORM runlane.wake_workers();
    RETURN QUERY WITH made AS MATERIALIZED (
        SELECT c.*, earlier.position IS NULL AS is_new,
            coalesce(earlier.value, to_json(coalesce(winners ->> (c.child ->> 'id'), c.child ->> 'id'))) AS value
        FROM ROWS FROM (json_to_recordset(calls) AS (
            id uuid, name text, occurrence integer, child json, digest text, origin text, call jsonb)) WITH ORDINALITY c
        LEFT JOIN LATERAL runlane.stored_call(c.id, 'spawn', c.name, c.occurrence) earlier ON true
    ), noted AS (
        INSERT INTO runlane.step (
            task_id, kind, name, occurrence, tenant, attempt, status, started_at, ended_at, value, digest, origin, call)
        SELECT m.id, 'spawn', m.name, m.occurrence, t.tenant, t.attempt, 'done', clock_timestamp(), clock_timestamp(),
            m.value, m.digest, m.origin, m.call
        FROM made m, LATERAL (SELECT tenant, attempt FROM runlane.task_row WHERE id = m.id OFFSET 0) t WHERE m.is_new
    )
    SELECT m.ordinality, m.value FROM made m;
END $$;

CREATE FUNCTION runlane.store_artifact(
    of_task uuid, run bigint, of_name text, content bytea, ref text, bytes bigint, digest text, textual boolean
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := runlane.fenced_task(of_task, run);
BEGIN
    INSERT INTO runlane.artifact AS a (
        task_id, name, tenant, attempt, size, sha256, is_text, data, payload_ref, stored_at)
    VALUES (t.id, of_name, t.tenant, t.attempt, bytes, digest, textual, content, ref, clock_timestamp())
    ON CONFLICT (task_id, name) DO UPDATE SET
        attempt = excluded.attempt, size = excluded.size, sha256 = excluded.sha256, is_text = excluded.is_text,
        data = excluded.data, payload_ref = excluded.payload_ref, stored_at = excluded.stored_at
    WHERE (a.sha256, a.is_text) <> (excluded.sha256, excluded.is_text);
END $$;
