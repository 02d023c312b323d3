-- Budgets. One covers every attempt and every descendant of the task that was given it.

-- The measures in which `used` plus `charge` passes `limits` (or, with `reaching`, meets them), in words; else null.
CREATE FUNCTION runlane.overdrawn(limits jsonb, used jsonb, charge jsonb, reaching boolean DEFAULT false)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT string_agg(format('%s: %s used and %s more wanted, of %s', l.key, m.spent, m.wanted, l.value), '; ')
    FROM jsonb_each_text(limits) l,
        LATERAL (SELECT (used ->> l.key)::numeric AS spent, (charge ->> l.key)::numeric AS wanted) m
    WHERE m.wanted > 0 AND (m.spent + m.wanted > l.value::numeric OR reaching AND m.spent + m.wanted = l.value::numeric)
$$;

-- Charges every budget that covers the task, or none. Gives null when it was charged, else why not.
-- `top_up` is an approval that raises the budget `topped` once: each measure that this charge would overdraw grows by
-- what it was first granted, or by the charge if that is more. It `must_wait` for room that is reserved.
CREATE FUNCTION runlane.spend(
    of_task uuid, run bigint, of_name text, number integer, charge jsonb, top_up uuid, topped uuid
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row;
    session_limits jsonb;
    sessions text[];
    session_name text;
    used jsonb;
    session_short text;  -- why the charge does not fit the session `session_name`
    reached text[];  -- the sessions whose budgets it uses up exactly
    short record;  -- a task's budget that it does not fit
BEGIN
    SELECT * INTO t FROM runlane.task_row WHERE id = of_task;
    SELECT p.session_budget, array_remove(ARRAY[t.session, nullif(t.charged_session, t.session)], NULL)
    INTO session_limits, sessions
    FROM runlane.tenant_policy p WHERE p.tenant = t.tenant AND p.session_budget IS NOT NULL;
    IF sessions <> '{}' THEN
        PERFORM runlane.lock_sessions(ARRAY[t.tenant, t.tenant], sessions);
    END IF;
    t := runlane.fenced_task(of_task, run);
    IF runlane.stored_value(of_task, 'spend', of_name, number) IS NOT NULL THEN
        RETURN NULL;
    END IF;
    -- Concurrent children queue here, so they cannot overspend together.
    PERFORM FROM runlane.budget b WHERE b.task_id = ANY (t.budgets) ORDER BY b.task_id FOR NO KEY UPDATE;

    UPDATE runlane.budget b SET top_ups = b.top_ups || top_up, limits = (
        SELECT jsonb_object_agg(l.key, l.value::numeric + CASE
            WHEN runlane.overdrawn(jsonb_build_object(l.key, l.value), to_jsonb(b), charge) IS NULL THEN 0
            ELSE greatest((b.granted ->> l.key)::numeric, (charge ->> l.key)::numeric) END)
        FROM jsonb_each_text(b.limits) l)
    WHERE b.task_id = topped AND top_up <> ALL (b.top_ups);

    -- One at a time: given a list of names, the planner may read all of the tenant's sessions.
    FOREACH session_name IN ARRAY coalesce(sessions, '{}') LOOP
        SELECT to_jsonb(s) INTO used FROM runlane.session s WHERE s.tenant = t.tenant AND s.name = session_name;
        session_short := runlane.overdrawn(session_limits, used, charge);
        EXIT WHEN session_short IS NOT NULL;
        IF runlane.overdrawn(session_limits, used, charge, reaching => true) IS NOT NULL THEN
            reached := reached || session_name;
        END IF;
    END LOOP;

    SELECT b.task_id, b.asks, b.granted, over.words INTO short
    FROM runlane.budget b, runlane.overdrawn(b.limits, to_jsonb(b), charge) AS over (words)
    WHERE b.task_id = ANY (t.budgets) AND over.words IS NOT NULL ORDER BY b.asks, b.task_id LIMIT 1;
    -- A top-up is no use if a session's budget would refuse the charge anyway.
    IF FOUND AND NOT (short.asks AND session_short IS NOT NULL) THEN
        RETURN json_build_object('budget', short.task_id, 'asks', short.asks, 'granted', short.granted,
            'message', format('The budget of task %s is spent (%s).', short.task_id, short.words));
    END IF;

    IF session_short IS NULL AND (t.budgets <> '{}' OR sessions <> '{}') THEN
        IF EXISTS (SELECT FROM runlane.reserved_from(t, charge)) THEN
            RETURN '{"must_wait": true}';
        END IF;
    END IF;

    PERFORM runlane.pause_session(t.tenant, spent, format('its session budget ran out in task %s', t.id), 'budget')
    FROM unnest(CASE WHEN session_short IS NULL THEN reached ELSE ARRAY[session_name] END) spent;
    IF session_short IS NOT NULL THEN
        RETURN json_build_object(
            'asks', false, 'message', format('The budget of session %L is spent (%s).', session_name, session_short));
    END IF;

    UPDATE runlane.budget b SET tokens = b.tokens + (charge ->> 'tokens')::numeric,
        tool_calls = b.tool_calls + (charge ->> 'tool_calls')::numeric, cost = b.cost + (charge ->> 'cost')::numeric
    WHERE b.task_id = ANY (t.budgets);
    FOREACH session_name IN ARRAY coalesce(sessions, '{}') LOOP
        UPDATE runlane.session s SET tokens = s.tokens + (charge ->> 'tokens')::numeric,
            tool_calls = s.tool_calls + (charge ->> 'tool_calls')::numeric, cost = s.cost + (charge ->> 'cost')::numeric
        WHERE s.tenant = t.tenant AND s.name = session_name;
    END LOOP;
    PERFORM runlane.note_done(t, 'spend', of_name, number, charge::json);
    RETURN NULL;
END $$;
