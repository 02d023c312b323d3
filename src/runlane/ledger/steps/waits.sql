-- Waits, of the kinds in wait_kinds.sql. Each is a step row with the status `waiting`. So is a step that is
-- backing off before its next try, and only that kind has a `failure`.
--
-- No wake-up is lost: suspending a task and whatever might wake it both lock the task's row, and then look.

-- Ends those of these tasks' waits that can end, and gives the tasks of which any did.
CREATE FUNCTION runlane.end_waits(ids uuid[]) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    open runlane.step;
    ending json;
    ended uuid[] := runlane.end_backoffs(moment, VARIADIC ids);
BEGIN
    FOR open IN SELECT * FROM runlane.may_end(ids, moment) s ORDER BY s.position LOOP
        -- A join that cancels children comes back here through their ends, and may have ended this one already.
        CONTINUE WHEN NOT EXISTS (
            SELECT FROM runlane.stored_call(open.task_id, open.kind, open.name, open.occurrence) s WHERE s.status = 'waiting');
        ending := runlane.wait_value(open);
        CONTINUE WHEN ending IS NULL;
        UPDATE runlane.step s SET status = 'done', value = ending, ended_at = clock_timestamp()
        WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (open.task_id, open.kind, open.name, open.occurrence, 0);
        ended := ended || open.task_id;
    END LOOP;
    RETURN ended;
END $$;

-- Resumes those of these suspended tasks that have a wait which can end. The caller holds their locks. They hold their
-- sessions already, so those need none. A task that is still running looks for itself when it suspends.
CREATE FUNCTION runlane.wake(VARIADIC ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    ids := ARRAY(SELECT t.id FROM runlane.task_row t WHERE t.id = ANY (ids) AND (t.state LIKE 'waiting%') IS TRUE);
    IF ids <> '{}' THEN
        ids := runlane.end_waits(ids);
        UPDATE runlane.task_row t SET state = 'queued', due_at = NULL
        WHERE t.id = ANY (ids) AND (t.state LIKE 'waiting%') IS TRUE;
        PERFORM runlane.offer(ids);
    END IF;
END $$;

-- Through a hook, since this is the state machine's one recursion: a join that ends cancels children, which then end.
CREATE FUNCTION runlane.on_children_ended__waits(parent uuid, ended uuid[], failed uuid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- Most callers hold this lock already. A claim that finds a child past its deadline does not.
    PERFORM FROM runlane.task_row t WHERE t.id = parent FOR NO KEY UPDATE;
    PERFORM runlane.count_down(parent, ended, failed);
    PERFORM runlane.wake(parent);  -- whatever it waits for, since a trigger on a child's end may have sent it a signal
END $$;

-- `runs` is an array of objects, each with a task's `id` and its `waits`. `n` is a run's place in it, and `m` a wait's.
CREATE FUNCTION runlane.waits_in(runs json) RETURNS TABLE (
    n bigint, id uuid, kind text, name text, occurrence integer, seconds float8, awaits json, request json,
    replaces integer, digest text, origin text, call jsonb, m bigint
) LANGUAGE plpgsql IMMUTABLE ROWS 5 AS $$
BEGIN
    RETURN QUERY SELECT r.n, r.id, w.*
    FROM ROWS FROM (json_to_recordset(runs) AS (id uuid, waits json)) WITH ORDINALITY AS r (id, waits, n),
        ROWS FROM (json_to_recordset(r.waits) AS (
            kind text, name text, occurrence integer, seconds float8, awaits json, request json, replaces integer,
            digest text, origin text, call jsonb)) WITH ORDINALITY w;
END $$;

-- Records the waits that no earlier attempt did, and ends those that can end.
-- An approval of other details does not count, and is asked anew.
CREATE FUNCTION runlane.open_waits(runs json, ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    w record;
    listening uuid[];
BEGIN
    FOR w IN
        SELECT x.*, earlier.position IS NOT NULL AS displaces FROM runlane.waits_in(runs) x
        LEFT JOIN LATERAL runlane.stored_call(x.id, x.kind, x.name, x.occurrence) earlier ON true
        WHERE x.awaits -> 'event' IS NOT NULL OR x.kind IN ('approval', 'join') AND (earlier.position IS NULL OR x.kind = 'approval'
            AND earlier.awaits ->> 'digest' IS DISTINCT FROM x.awaits ->> 'digest'
            AND ((x.awaits -> 'accepts')::jsonb ? (earlier.awaits ->> 'digest')) IS NOT TRUE)
        ORDER BY x.n, x.m
    LOOP
        IF w.kind = 'signal' THEN
            listening := listening || w.id;
            CONTINUE;
        END IF;
        IF w.displaces THEN
            PERFORM runlane.drop_wait(w.id, w.kind, w.name, w.occurrence);
        END IF;
        IF w.replaces IS NOT NULL AND runlane.stored_value(w.id, w.kind, w.name, w.replaces) IS NULL THEN
            PERFORM runlane.drop_wait(w.id, w.kind, w.name, w.replaces);
        END IF;
        PERFORM runlane.begin_wait(t, w.kind, w.awaits, w.request, w.seconds) FROM runlane.task_row t WHERE t.id = w.id;
    END LOOP;
    INSERT INTO runlane.step (
        task_id, kind, name, occurrence, tenant, attempt, status, started_at, due_at, awaits, digest, origin, call)
    SELECT x.id, x.kind, x.name, x.occurrence, t.tenant, t.attempt, 'waiting', clock_timestamp(),
        least(runlane.from_now(x.seconds), (SELECT c.expires_at FROM runlane.callback c WHERE c.id = (x.awaits ->> 'callback')::uuid)),
        x.awaits, x.digest, x.origin, x.call
    FROM runlane.waits_in(runs) x, LATERAL (SELECT tenant, attempt FROM runlane.task_row WHERE id = x.id OFFSET 0) t
    ORDER BY x.n, x.m ON CONFLICT DO NOTHING;
    PERFORM runlane.end_waits(ids);
    IF listening IS NOT NULL THEN
        PERFORM runlane.listen(listening);
    END IF;
END $$;

-- For runs that go on meanwhile. Gives the place of each of which a wait has ended. Values are read afterwards: a reply
-- is sent before the commit, so a frozen worker that stopped reading a long one would keep the task locked.
CREATE FUNCTION runlane.look_at_waits(runs json) RETURNS TABLE (n bigint) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.open_waits(runs, runlane.fenced_tasks(runs));
    RETURN QUERY SELECT DISTINCT w.n FROM runlane.waits_in(runs) w, runlane.stored_call(w.id, w.kind, w.name, w.occurrence) s
    WHERE s.value IS NOT NULL;
END $$;

CREATE FUNCTION runlane.abandon_wait(of_task uuid, run bigint, of_kind text, of_name text, number integer)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.fenced_task(of_task, run);
    PERFORM runlane.drop_wait(of_task, of_kind, of_name, number);
END $$;

-- Sets aside the signal that a wait took, since it does not fit the wait's type. The wait is open again.
CREATE FUNCTION runlane.refuse_signal(of_task uuid, run bigint, of_name text, number integer, taken uuid, reason text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.fenced_task(of_task, run);
    UPDATE runlane.signal g SET refusal = reason WHERE (g.task_id, g.id) = (of_task, taken);
    UPDATE runlane.step s SET status = 'waiting', value = NULL, types = NULL, ended_at = NULL, call = s.call - 'signal'
    WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (of_task, 'signal', of_name, number, 0)
      AND s.call ->> 'signal' = taken::text;
END $$;

-- The state that each run's waits leave its task in, and when the first of their timers is due.
CREATE FUNCTION runlane.suspend(runs json) RETURNS TABLE (id uuid, next_state text, due timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
    -- A run has cancelled the asyncio timers that it no longer names. One that was halted names none.
    PERFORM runlane.drop_wait(r.id, s.kind, s.name, s.occurrence) FROM json_to_recordset(runs) AS r (id uuid, waits json),
    LATERAL (
        SELECT * FROM runlane.step x WHERE runlane.task_of(x) = r.id AND x.status = 'waiting' AND (x.kind = 'timer') IS TRUE
          AND json_array_length(r.waits) > 0 AND (x.name, x.occurrence) NOT IN (
            SELECT w.name, w.occurrence FROM json_to_recordset(r.waits) AS w (name text, occurrence integer))
        OFFSET 0) s;
    PERFORM runlane.open_waits(runs, array_agg(r.id)) FROM json_to_recordset(runs) AS r (id uuid);
    RETURN QUERY SELECT r.id, found.* FROM json_to_recordset(runs) AS r (id uuid, waits json), LATERAL (
        SELECT CASE WHEN bool_and(s.status = 'waiting') IS NOT TRUE THEN 'queued'
                    WHEN bool_or(runlane.state_of_wait(s.kind) = 'waiting_approval') THEN 'waiting_approval'
                    WHEN bool_or(s.failure IS NOT NULL) AND count(runlane.state_of_wait(s.kind)) = 0 THEN 'retrying'
                    ELSE 'waiting' END,
            CASE WHEN bool_and(s.status = 'waiting') THEN min(s.due_at) END
        FROM json_to_recordset(r.waits) AS w (kind text, name text, occurrence integer),
            runlane.stored_call(r.id, w.kind, w.name, w.occurrence) s) found;
END $$;

-- It takes no task's lock. A `refusal` is the arguments of `refuse`. The signal's `id` makes a repeat harmless.
CREATE FUNCTION runlane.store_signal(given json, OUT is_new boolean, OUT refusal text[]) LANGUAGE plpgsql AS $$
DECLARE
    sent record;
    same boolean;
BEGIN
    SELECT x.*, t.tenant, t.state, t.ended_at INTO sent
    FROM json_to_record(given) AS x (id uuid, task_id uuid, name text, value text, types text)
    LEFT JOIN LATERAL (SELECT tenant, state, ended_at FROM runlane.task WHERE id = x.task_id OFFSET 0) t ON true;
    INSERT INTO runlane.signal (task_id, id, tenant, name, value, types, sent_at)
    SELECT sent.task_id, sent.id, sent.tenant, sent.name, sent.value::json, sent.types, clock_timestamp()
    WHERE sent.state IS NOT NULL AND sent.ended_at IS NULL ON CONFLICT DO NOTHING;
    is_new := FOUND;
    IF NOT is_new THEN
        SELECT g.name = sent.name AND g.value::jsonb = sent.value::jsonb INTO same FROM runlane.signal g
        WHERE g.task_id = sent.task_id AND g.id = sent.id;
        refusal := CASE
            WHEN same THEN NULL
            WHEN sent.state IS NULL THEN ARRAY['not found', format('There is no task %s.', sent.task_id)]
            WHEN NOT same THEN ARRAY['conflict', 'That key already names a signal with another name or value.']
            ELSE ARRAY['conflict', runlane.takes_no_signal(sent.task_id, sent.state)] END;
    END IF;
END $$;

CREATE FUNCTION runlane.takes_no_signal(id uuid, state text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT format('Task %s has ended (%s), so it takes no signal.', id, state)
$$;

CREATE FUNCTION runlane.send_signals(signals json) RETURNS TABLE (n bigint) LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[] := '{}';
    sent record;
BEGIN
    FOR sent IN SELECT (x ->> 'task_id')::uuid AS task_id, s.* FROM json_array_elements(signals) x, runlane.store_signal(x) s LOOP
        IF sent.refusal IS NOT NULL THEN
            PERFORM runlane.refuse(sent.refusal[1], sent.refusal[2]);
        ELSIF sent.is_new AND sent.task_id <> ALL (ids) THEN
            ids := ids || sent.task_id;
        END IF;
    END LOOP;
    -- Only now: a key may have waited for an application's transaction, and whatever touches the task would have too.
    PERFORM runlane.lock_tasks(ids);
    PERFORM runlane.refuse('conflict', runlane.takes_no_signal(t.id, t.state)) FROM runlane.task_row t
    WHERE t.id = ANY (ids) AND t.ended_at IS NOT NULL;
    PERFORM runlane.wake(VARIADIC ids);
    PERFORM runlane.wake_workers();
END $$;
