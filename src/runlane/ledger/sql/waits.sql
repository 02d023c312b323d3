-- Waits: approvals, timers, signals and joins. Each is a step row with the status `waiting`.
--
-- No wake-up is lost: suspending a task and whatever might wake it both lock the task's row, and then look.

-- The value that ends a join, or null while it is open. Children that are no longer needed are cancelled.
CREATE FUNCTION runlane.join_value(awaits json) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    children uuid[] := ARRAY(SELECT json_array_elements_text(awaits -> 'children')::uuid);
    need integer := awaits ->> 'need';
    succeeded uuid[];
    failed text[];
    unfinished uuid[];
BEGIN
    SELECT array_agg(t.id) FILTER (WHERE t.state = 'succeeded'),
        array_agg(format('%s (%s) is %s: %s', t.name, t.id, t.state, left(t.error, 200)))
            FILTER (WHERE t.state <> 'succeeded' AND t.ended_at IS NOT NULL),
        array_agg(t.id) FILTER (WHERE t.ended_at IS NULL)
    INTO succeeded, failed, unfinished FROM runlane.task t WHERE t.id = ANY (children);
    IF coalesce(cardinality(succeeded), 0) >= need THEN
        IF unfinished IS NOT NULL THEN
            PERFORM runlane.cancel_tasks(unfinished, 'Its parent no longer needed it.');
        END IF;
        RETURN json_build_object('succeeded', coalesce(succeeded, '{}'));
    ELSIF coalesce(cardinality(succeeded || unfinished), 0) < need THEN
        RETURN json_build_object('failed', coalesce(failed[:5], '{}'));
    END IF;
    RETURN NULL;
END $$;

-- The value that ends a wait, or null while it is open.
CREATE FUNCTION runlane.wait_value(s runlane.step) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    due boolean := s.due_at <= clock_timestamp();
    arrived json;
BEGIN
    CASE s.kind
    WHEN 'approval' THEN
        RETURN runlane.approval_value((s.awaits ->> 'approval')::uuid);
    WHEN 'join' THEN
        RETURN runlane.join_value(s.awaits);
    WHEN 'signal' THEN
        UPDATE runlane.signal g SET consumed_at = clock_timestamp()
        WHERE g.task_id = s.task_id AND g.id = (
            SELECT x.id FROM runlane.signal x
            WHERE x.task_id = s.task_id AND x.name = s.awaits ->> 'signal' AND x.consumed_at IS NULL
              AND (x.sent_at <= s.due_at) IS NOT FALSE
            ORDER BY x.position LIMIT 1)
        RETURNING json_build_object('value', g.value) INTO arrived;
        RETURN coalesce(arrived, CASE WHEN due THEN '{}'::json END);
    WHEN 'sleep' THEN
        RETURN CASE WHEN due THEN 'null'::json END;
    END CASE;
END $$;

-- Ends those of a task's waits that can end, and says whether any did.
CREATE FUNCTION runlane.end_waits(of_task uuid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    open runlane.step;
    ending json;
    any_ended boolean := false;
BEGIN
    FOR open IN SELECT * FROM runlane.step s WHERE s.task_id = of_task AND s.status = 'waiting' ORDER BY s.position LOOP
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
    found_state text := (SELECT t.state FROM runlane.task t WHERE t.id = of_task FOR NO KEY UPDATE);
BEGIN
    IF found_state NOT IN ('waiting', 'waiting_approval') THEN
        RETURN;
    ELSIF runlane.end_waits(of_task) THEN
        UPDATE runlane.task t SET state = 'queued', due_at = NULL WHERE t.id = of_task;
        PERFORM runlane.offer(ARRAY[of_task]);
    END IF;
END $$;

-- Drops a wait that the handler gave up, so that it takes no signal and asks nobody.
CREATE FUNCTION runlane.drop_wait(of_task uuid, of_kind text, of_name text, number integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    asked uuid;
BEGIN
    UPDATE runlane.step s
    SET voided = s.position, status = CASE WHEN s.status = 'waiting' THEN 'abandoned' ELSE s.status END
    WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (of_task, of_kind, of_name, number, 0)
    RETURNING s.awaits ->> 'approval' INTO asked;
    PERFORM runlane.withdraw_approvals(ARRAY[asked]);
END $$;

-- Records a wait, unless an earlier attempt did. An approval of other details does not count, and is asked anew.
CREATE FUNCTION runlane.open_wait(t runlane.task, wait json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    w record;
    earlier runlane.step;
BEGIN
    SELECT * INTO w FROM json_to_record(wait) AS x (
        kind text, name text, occurrence integer, seconds float8, awaits json, request json);
    SELECT * INTO earlier FROM runlane.step s
    WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (t.id, w.kind, w.name, w.occurrence, 0);
    IF FOUND THEN
        IF earlier.awaits ->> 'digest' IS NOT DISTINCT FROM w.awaits ->> 'digest' THEN
            RETURN;
        END IF;
        PERFORM runlane.drop_wait(t.id, w.kind, w.name, w.occurrence);
    END IF;
    IF w.kind = 'approval' THEN
        PERFORM runlane.request_approval(t, w.awaits, w.request, runlane.from_now(w.seconds));
    ELSIF w.kind = 'join' THEN
        PERFORM runlane.refuse('invalid', CASE
            WHEN c.parent_id IS DISTINCT FROM t.id THEN format('Task %s is not a child of this task.', named.id)
            ELSE format('Child %s was given the session %L, so joining it could deadlock. Spawn it with no session.',
                named.id, c.session) END)
        FROM json_array_elements_text(w.awaits -> 'children') AS named (id)
        LEFT JOIN runlane.task c ON c.id = ANY (ARRAY[named.id::uuid])
        WHERE c.parent_id IS DISTINCT FROM t.id OR c.session IS NOT NULL;
    END IF;
    INSERT INTO runlane.step (task_id, kind, name, occurrence, tenant, attempt, status, started_at, due_at, awaits)
    VALUES (t.id, w.kind, w.name, w.occurrence, t.tenant, t.attempt, 'waiting', clock_timestamp(),
        runlane.from_now(w.seconds), w.awaits);
END $$;

-- For a run that goes on meanwhile. Says whether the wait has ended. The value is read afterwards: a reply is sent
-- before the commit, so a frozen worker that stopped reading a long one would keep the task locked.
CREATE FUNCTION runlane.look_at_wait(of_task uuid, run bigint, wait json) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.open_wait(runlane.fenced_task(of_task, run), wait);
    PERFORM runlane.end_waits(of_task);
    RETURN runlane.stored_value(of_task, wait ->> 'kind', wait ->> 'name', (wait ->> 'occurrence')::integer) IS NOT NULL;
END $$;

CREATE FUNCTION runlane.abandon_wait(of_task uuid, run bigint, of_kind text, of_name text, number integer)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.fenced_task(of_task, run);
    IF runlane.stored_value(of_task, of_kind, of_name, number) IS NULL THEN
        PERFORM runlane.drop_wait(of_task, of_kind, of_name, number);
    END IF;
END $$;

-- The state that a run's waits leave its task in, and when the first of their timers is due.
CREATE FUNCTION runlane.suspend(t runlane.task, waits json, OUT next_state text, OUT due timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.open_wait(t, w) FROM json_array_elements(waits) w;
    PERFORM runlane.end_waits(t.id);
    SELECT CASE WHEN bool_and(s.status = 'waiting') IS NOT TRUE THEN 'queued'
                WHEN bool_or(s.kind = 'approval') THEN 'waiting_approval' ELSE 'waiting' END,
        CASE WHEN bool_and(s.status = 'waiting') THEN min(s.due_at) END
    INTO next_state, due
    FROM json_to_recordset(waits) AS w (kind text, name text, occurrence integer) CROSS JOIN LATERAL (
        SELECT * FROM runlane.step s
        WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (t.id, w.kind, w.name, w.occurrence, 0) LIMIT 1) s;
END $$;

-- `signal_id` makes a repeat after a lost reply harmless.
CREATE FUNCTION runlane.send_signal(signal_id uuid, of_task uuid, of_name text, sent json) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task := runlane.locked_task(of_task);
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
    INSERT INTO runlane.signal (task_id, id, tenant, name, value, sent_at)
    VALUES (t.id, signal_id, t.tenant, of_name, sent, clock_timestamp());
    PERFORM runlane.wake(t.id);
    PERFORM runlane.ring();
END $$;
