-- Waits: approvals, timers, signals and joins. Each is a step row with the status `waiting`. So is a step that is
-- backing off before its next try, and only that kind has a `failure`.
--
-- No wake-up is lost: suspending a task and whatever might wake it both lock the task's row, and then look.

-- The value that ends a join, or null while it is open. Children that are no longer needed are cancelled.
-- With no `need`, it ends when every child has.
CREATE FUNCTION runlane.join_value(awaits json) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    children uuid[] := ARRAY(SELECT json_array_elements_text(awaits -> 'children')::uuid);
    need integer := awaits ->> 'need';
    succeeded uuid[];
    failed uuid[];
    unfinished uuid[];
    failures json;
BEGIN
    SELECT coalesce(array_agg(t.id) FILTER (WHERE t.state = 'succeeded'), '{}'),
        array_agg(t.id) FILTER (WHERE t.state <> 'succeeded' AND t.ended_at IS NOT NULL),
        array_agg(t.id) FILTER (WHERE t.ended_at IS NULL)
    INTO succeeded, failed, unfinished FROM runlane.task t WHERE t.id = ANY (children);
    IF cardinality(succeeded) >= need THEN
        IF unfinished IS NOT NULL THEN
            PERFORM runlane.cancel_tasks(unfinished, 'Its parent no longer needed it.');
        END IF;
        RETURN json_build_object('succeeded', succeeded);
    ELSIF NOT coalesce(cardinality(succeeded || unfinished) < need, unfinished IS NULL) THEN
        RETURN NULL;
    END IF;
    -- A budget that a child was given for itself is no concern of its parent's.
    SELECT coalesce(json_agg(json_build_object(
        'id', t.id, 'name', t.name, 'state', t.state, 'error', left(t.error, 1000),
        'overspent', nullif(t.overspent, t.id))), '[]')
    INTO failures FROM runlane.task t WHERE t.id = ANY (failed);
    RETURN CASE WHEN need IS NULL THEN json_build_object('succeeded', succeeded, 'unsuccessful', failures)
                ELSE json_build_object('failed', failures) END;
END $$;

-- Gives a wait the first unread signal that was sent in time for it.
CREATE FUNCTION runlane.take_signal(s runlane.step) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    taken runlane.signal;
BEGIN
    UPDATE runlane.signal g SET consumed_at = clock_timestamp()
    WHERE g.task_id = s.task_id AND g.id = (
        SELECT x.id FROM runlane.signal x
        WHERE x.task_id = s.task_id AND x.name = s.awaits ->> 'signal' AND x.consumed_at IS NULL
          AND (x.sent_at <= s.due_at) IS NOT FALSE
        ORDER BY x.position LIMIT 1)
    RETURNING * INTO taken;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    UPDATE runlane.step w SET types = taken.types, call = coalesce(w.call, '{}') || jsonb_build_object('signal', taken.id)
    WHERE (w.task_id, w.kind, w.name, w.occurrence, w.voided) = (s.task_id, s.kind, s.name, s.occurrence, 0);
    RETURN json_build_object('value', taken.value);
END $$;

-- The value that ends a wait, or null while it is open. A signal or a join that ran out of time ends with `{}`.
CREATE FUNCTION runlane.wait_value(s runlane.step) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    due boolean := s.due_at <= clock_timestamp();
BEGIN
    CASE s.kind
    WHEN 'approval' THEN
        RETURN runlane.approval_value((s.awaits ->> 'approval')::uuid);
    WHEN 'join' THEN
        RETURN coalesce(runlane.join_value(s.awaits), CASE WHEN due THEN '{}'::json END);
    WHEN 'signal' THEN
        RETURN coalesce(runlane.take_signal(s), CASE WHEN due THEN '{}'::json END);
    ELSE
        RETURN CASE WHEN due THEN 'null'::json END;
    END CASE;
END $$;

-- Lets steps that are backing off be tried again.
CREATE FUNCTION runlane.end_backoffs(of_task uuid, due_by timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.step s SET status = CASE WHEN s.effect THEN 'not_performed' ELSE 'unfinished' END
    WHERE s.task_id = of_task AND s.status = 'waiting' AND s.failure IS NOT NULL AND s.due_at <= due_by;
    RETURN FOUND;
END $$;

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
    found_state text := (SELECT t.state FROM runlane.task t WHERE t.id = of_task FOR NO KEY UPDATE);
BEGIN
    IF found_state NOT IN ('waiting', 'waiting_approval') THEN
        RETURN;
    ELSIF runlane.end_waits(of_task) THEN
        UPDATE runlane.task t SET state = 'queued', due_at = NULL WHERE t.id = of_task;
        PERFORM runlane.offer(ARRAY[of_task]);
    END IF;
END $$;

-- Drops a wait that the handler gave up, so that it asks nobody. A signal that it took unseen is unread again.
CREATE FUNCTION runlane.drop_wait(of_task uuid, of_kind text, of_name text, number integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    dropped runlane.step;
BEGIN
    UPDATE runlane.step s
    SET voided = s.position, status = CASE WHEN s.status = 'waiting' THEN 'abandoned' ELSE s.status END
    WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (of_task, of_kind, of_name, number, 0)
    RETURNING * INTO dropped;
    PERFORM runlane.withdraw_approvals(ARRAY[(dropped.awaits ->> 'approval')::uuid]);
    UPDATE runlane.signal g SET consumed_at = NULL
    WHERE (g.task_id, g.id) = (of_task, (dropped.call ->> 'signal')::uuid) AND dropped.arrival IS NULL;
END $$;

CREATE FUNCTION runlane.drop_open_waits(of_task uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.end_backoffs(of_task, 'infinity');
    PERFORM runlane.drop_wait(of_task, s.kind, s.name, s.occurrence) FROM runlane.step s
    WHERE s.task_id = of_task AND s.status = 'waiting';
END $$;

-- Records a wait, unless an earlier attempt did. An approval of other details does not count, and is asked anew.
CREATE FUNCTION runlane.open_wait(t runlane.task, wait json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    w record;
    earlier runlane.step;
BEGIN
    SELECT * INTO w FROM json_to_record(wait) AS x (
        kind text, name text, occurrence integer, seconds float8, awaits json, request json, replaces integer,
        digest text, origin text, call jsonb);
    SELECT * INTO earlier FROM runlane.step s
    WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (t.id, w.kind, w.name, w.occurrence, 0);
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
    INSERT INTO runlane.step (
        task_id, kind, name, occurrence, tenant, attempt, status, started_at, due_at, awaits, digest, origin, call)
    VALUES (t.id, w.kind, w.name, w.occurrence, t.tenant, t.attempt, 'waiting', clock_timestamp(),
        runlane.from_now(w.seconds), w.awaits, w.digest, w.origin, w.call);
END $$;

-- For a run that goes on meanwhile. Says whether any of the waits has ended. Values are read afterwards: a reply
-- is sent before the commit, so a frozen worker that stopped reading a long one would keep the task locked.
CREATE FUNCTION runlane.look_at_waits(of_task uuid, run bigint, waits json) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task := runlane.fenced_task(of_task, run);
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
CREATE FUNCTION runlane.suspend(t runlane.task, waits json, OUT next_state text, OUT due timestamptz)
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
                WHEN bool_or(s.kind = 'approval') THEN 'waiting_approval'
                WHEN bool_or(s.failure IS NOT NULL) AND NOT bool_or(s.kind IN ('signal', 'join')) THEN 'retrying'
                ELSE 'waiting' END,
        CASE WHEN bool_and(s.status = 'waiting') THEN min(s.due_at) END
    INTO next_state, due
    FROM json_to_recordset(waits) AS w (kind text, name text, occurrence integer) CROSS JOIN LATERAL (
        SELECT * FROM runlane.step s
        WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (t.id, w.kind, w.name, w.occurrence, 0) LIMIT 1) s;
END $$;

-- `signal_id` makes a repeat after a lost reply harmless.
CREATE FUNCTION runlane.send_signal(signal_id uuid, of_task uuid, of_name text, sent json, sent_types text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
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
    INSERT INTO runlane.signal (task_id, id, tenant, name, value, types, sent_at)
    VALUES (t.id, signal_id, t.tenant, of_name, sent, sent_types, clock_timestamp());
    PERFORM runlane.wake(t.id);
    PERFORM runlane.wake_workers();
END $$;
