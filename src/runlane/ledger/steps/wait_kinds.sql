-- What each kind of wait does. A new kind needs its row in schemas/waits.py and its cases in `may_end` and
-- `wait_value`, and one in `begin_wait` if there is something to write or check first.
-- Whatever may end it then calls `wake`.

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

-- In the words of their index, as in `task_of`.
CREATE FUNCTION runlane.unread_signals(of_task uuid, of_name text) RETURNS SETOF runlane.signal LANGUAGE sql STABLE AS $$
    SELECT * FROM runlane.signal g WHERE coalesce(g.task_id, g.task_id) = of_task AND g.name = of_name AND g.consumed_at IS NULL
$$;

-- The open waits of these tasks that are worth a call of `wait_value`.
CREATE FUNCTION runlane.may_end(ids uuid[], moment timestamptz) RETURNS SETOF runlane.step LANGUAGE sql STABLE AS $$
    SELECT s.* FROM unnest(ids) AS t (id), LATERAL (
        SELECT * FROM runlane.step x WHERE runlane.task_of(x) = t.id AND x.status = 'waiting' OFFSET 0) s
    WHERE s.failure IS NULL AND (s.due_at <= moment OR CASE s.kind
        WHEN 'approval' THEN (
            SELECT a.status <> 'pending' OR a.expires_at <= moment FROM runlane.approval a
            WHERE a.id = (s.awaits ->> 'approval')::uuid)
        WHEN 'join' THEN coalesce(least(s.to_end, s.to_fail), 0) <= 0
        WHEN 'signal' THEN s.awaits -> 'event' IS NOT NULL OR EXISTS (
            SELECT FROM runlane.unread_signals(s.task_id, s.awaits ->> 'signal') OFFSET 0)
        END)
$$;

-- The value that ends a wait, or null while it is open.
CREATE FUNCTION runlane.wait_value(s runlane.step) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    due boolean := s.due_at <= clock_timestamp();
BEGIN
    CASE s.kind
    WHEN 'approval' THEN
        RETURN runlane.approval_value((s.awaits ->> 'approval')::uuid);
    WHEN 'join' THEN
        RETURN coalesce(runlane.join_value(s), CASE WHEN due THEN '{}'::json END);
    WHEN 'signal' THEN
        RETURN coalesce(runlane.take_signal(s), CASE WHEN due THEN '{}'::json END);
    ELSE
        RETURN CASE WHEN due THEN 'null'::json END;
    END CASE;
END $$;

-- Gives a wait the first unread signal that was sent in time for it. Events and calls to a callback come as signals too.
CREATE FUNCTION runlane.take_signal(s runlane.step) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    taken runlane.signal;
    chosen uuid := CASE WHEN s.awaits -> 'event' IS NOT NULL THEN runlane.signal_from_event(s) END;
BEGIN
    UPDATE runlane.signal g SET consumed_at = clock_timestamp()
    WHERE g.task_id = s.task_id AND g.id = coalesce(chosen, (
        SELECT x.id FROM runlane.unread_signals(s.task_id, s.awaits ->> 'signal') x WHERE (x.sent_at <= s.due_at) IS NOT FALSE
        ORDER BY x.position LIMIT 1))
    RETURNING * INTO taken;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    UPDATE runlane.step w SET types = taken.types, call = coalesce(w.call, '{}') || jsonb_build_object('signal', taken.id)
    WHERE (w.task_id, w.kind, w.name, w.occurrence, w.voided) = (s.task_id, s.kind, s.name, s.occurrence, 0);
    RETURN json_build_object('value', taken.value);
END $$;
