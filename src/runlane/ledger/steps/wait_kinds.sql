-- What each kind of wait does. A new kind needs its row in schemas/waits.py and its case in `wait_value`, and one in
-- `begin_wait` if there is something to write or check first. Whatever may end it then calls `wake`.

-- Null for a kind that only time ends. The table is filled in on install.
CREATE FUNCTION runlane.state_of_wait(kind text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT 'WAIT_STATES'::jsonb ->> kind
$$;

-- Such a wait ends with `{}` if its time runs out first. The timeline says so, and a retry by hand waits anew.
CREATE FUNCTION runlane.can_time_out(kind text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT runlane.state_of_wait(kind) IS NOT DISTINCT FROM 'waiting'
$$;

CREATE FUNCTION runlane.begin_wait(t runlane.task_row, kind text, awaits json, request json, seconds float8) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF kind = 'approval' THEN
        PERFORM runlane.request_approval(t, awaits, request, runlane.from_now(seconds));
    ELSIF kind = 'join' THEN
        PERFORM runlane.refuse('invalid', CASE
            WHEN c.parent_id IS DISTINCT FROM t.id THEN format('Task %s is not a child of this task.', named.id)
            ELSE format('Child %s was given the session %L, so joining it could deadlock. Spawn it with no session.',
                named.id, c.session) END)
        FROM json_array_elements_text(awaits -> 'children') AS named (id)
        LEFT JOIN runlane.task_row c ON c.id = ANY (ARRAY[named.id::uuid])
        WHERE c.parent_id IS DISTINCT FROM t.id OR c.session IS NOT NULL;
    END IF;
END $$;

-- The value that ends a wait, or null while it is open.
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
    INTO succeeded, failed, unfinished FROM runlane.task_row t WHERE t.id = ANY (children);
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
    INTO failures FROM runlane.task_row t WHERE t.id = ANY (failed);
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
