-- Waits, of the kinds in wait_kinds.sql. Each is a step row with the status `waiting`. So is a step that is
-- backing off before its next try, and only that kind has a `failure`.
--
-- No wake-up is lost: suspending a task and whatever might wake it both lock the task's row, and then look.

-- Ends those of a task's waits that can end, and says whether any did.
CREATE FUNCTION runlane.end_waits(of_task uuid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    open runlane.step;
    ending json;
    any_ended boolean := runlane.end_backoffs(of_task, clock_timestamp());
BEGIN
    FOR open IN
        SELECT * FROM runlane.step s WHERE s.task_id = of_task AND s.status = 'waiting' AND s.failure IS NULL
        ORDER BY s.position
    LOOP
        -- A join that cancels children comes back here through their ends, and may have ended this one already.
        CONTINUE WHEN runlane.stored_value(of_task, open.kind, open.name, open.occurrence) IS NOT NULL;
        ending := runlane.wait_value(open);
        CONTINUE WHEN ending IS NULL;
        UPDATE runlane.step s SET status = 'done', value = ending, ended_at = clock_timestamp()
        WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (of_task, open.kind, open.name, open.occurrence, 0);
        any_ended := true;
    END LOOP;
    RETURN any_ended;
END $$;

-- Resumes a suspended task if one of its waits can end. It holds its session already, so it needs no session lock.
-- A task that is still running looks for itself when it suspends.
CREATE FUNCTION runlane.wake(of_task uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- Most callers hold this lock already. A claim that finds a child past its deadline does not.
    found_state text := (SELECT t.state FROM runlane.task_row t WHERE t.id = of_task FOR NO KEY UPDATE);
BEGIN
    IF found_state NOT IN ('waiting', 'waiting_approval') THEN
        RETURN;
    ELSIF runlane.end_waits(of_task) THEN
        UPDATE runlane.task_row t SET state = 'queued', due_at = NULL WHERE t.id = of_task;
        PERFORM runlane.offer(ARRAY[of_task]);
    END IF;
END $$;

-- Through a hook, since this is the state machine's one recursion: a join that ends cancels children, which then end.
CREATE FUNCTION runlane.on_child_ended__waits(parent uuid) RETURNS void LANGUAGE sql AS $$ SELECT runlane.wake(parent) $$;

-- Records a wait, unless an earlier attempt did. An approval of other details does not count, and is asked anew.
CREATE FUNCTION runlane.open_wait(t runlane.task_row, wait json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    w record;
    earlier runlane.step;
BEGIN
    SELECT * INTO w FROM json_to_record(wait) AS x (
        kind text, name text, occurrence integer, seconds float8, awaits json, request json, replaces integer,
        digest text, origin text, call jsonb);
    SELECT * INTO earlier FROM runlane.stored_call(t.id, w.kind, w.name, w.occurrence);
    IF FOUND THEN
        IF earlier.awaits ->> 'digest' IS NOT DISTINCT FROM w.awaits ->> 'digest'
            OR (w.awaits -> 'accepts')::jsonb ? (earlier.awaits ->> 'digest')
        THEN
            RETURN;
        END IF;
        PERFORM runlane.drop_wait(t.id, w.kind, w.name, w.occurrence);
    END IF;
    IF w.replaces IS NOT NULL AND runlane.stored_value(t.id, w.kind, w.name, w.replaces) IS NULL THEN
        PERFORM runlane.drop_wait(t.id, w.kind, w.name, w.replaces);
    END IF;
    PERFORM runlane.begin_wait(t, w.kind, w.awaits, w.request, w.seconds);
    INSERT INTO runlane.step (
        task_id, kind, name, occurrence, tenant, attempt, status, started_at, due_at, awaits, digest, origin, call)
    VALUES (t.id, w.kind, w.name, w.occurrence, t.tenant, t.attempt, 'waiting', clock_timestamp(),
        runlane.from_now(w.seconds), w.awaits, w.digest, w.origin, w.call);
END $$;

-- For a run that goes on meanwhile. Says whether any of the waits has ended. Values are read afterwards: a reply
-- is sent before the commit, so a frozen worker that stopped reading a long one would keep the task locked.
CREATE FUNCTION runlane.look_at_waits(of_task uuid, run bigint, waits json) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := runlane.fenced_task(of_task, run);
BEGIN
    PERFORM runlane.open_wait(t, w) FROM json_array_elements(waits) w;
    PERFORM runlane.end_waits(of_task);
    RETURN EXISTS (
        SELECT FROM json_to_recordset(waits) AS w (kind text, name text, occurrence integer)
        WHERE runlane.stored_value(of_task, w.kind, w.name, w.occurrence) IS NOT NULL);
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

-- The state that a run's waits leave its task in, and when the first of their timers is due.
CREATE FUNCTION runlane.suspend(t runlane.task_row, waits json, OUT next_state text, OUT due timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
    -- The run has cancelled the asyncio timers that it no longer names. One that was halted names none.
    PERFORM runlane.drop_wait(t.id, s.kind, s.name, s.occurrence) FROM runlane.step s
    WHERE s.task_id = t.id AND s.status = 'waiting' AND s.kind = 'timer' AND json_array_length(waits) > 0
      AND (s.name, s.occurrence) NOT IN (
        SELECT w.name, w.occurrence FROM json_to_recordset(waits) AS w (name text, occurrence integer));
    PERFORM runlane.open_wait(t, w) FROM json_array_elements(waits) w;
    PERFORM runlane.end_waits(t.id);
    SELECT CASE WHEN bool_and(s.status = 'waiting') IS NOT TRUE THEN 'queued'
                WHEN bool_or(runlane.state_of_wait(s.kind) = 'waiting_approval') THEN 'waiting_approval'
                WHEN bool_or(s.failure IS NOT NULL) AND count(runlane.state_of_wait(s.kind)) = 0 THEN 'retrying'
                ELSE 'waiting' END,
        CASE WHEN bool_and(s.status = 'waiting') THEN min(s.due_at) END
    INTO next_state, due
    FROM json_to_recordset(waits) AS w (kind text, name text, occurrence integer),
        runlane.stored_call(t.id, w.kind, w.name, w.occurrence) s;
END $$;

-- `signal_id` makes a repeat after a lost reply harmless.
CREATE FUNCTION runlane.send_signal(signal_id uuid, of_task uuid, of_name text, sent json, sent_types text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := runlane.locked_task(of_task);
    same boolean := (
        SELECT g.name = of_name AND g.value::jsonb = sent::jsonb FROM runlane.signal g
        WHERE g.task_id = t.id AND g.id = signal_id);
BEGIN
    IF same THEN
        RETURN;
    ELSIF NOT same THEN
        PERFORM runlane.refuse('conflict', 'That key already names a signal with another name or value.');
    ELSIF t.ended_at IS NOT NULL THEN
        PERFORM runlane.refuse('conflict', format('Task %s has ended (%s), so it takes no signal.', t.id, t.state));
    END IF;
    INSERT INTO runlane.signal (task_id, id, tenant, name, value, types, sent_at)
    VALUES (t.id, signal_id, t.tenant, of_name, sent, sent_types, clock_timestamp());
    PERFORM runlane.wake(t.id);
    PERFORM runlane.wake_workers();
END $$;
