-- A plan's turn keeps the tree on the goal's row. It reads that and its steps' states, stores what follows, and waits
-- for the signal that each step's end sends it. What follows is decided in `goals/`.

-- `plan_task` is the parent of a step that has just ended. Whoever ended that wakes the parent next.
CREATE FUNCTION runlane.tell_plan(plan_task uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM runlane.task_row WHERE id = plan_task FOR NO KEY UPDATE;
    INSERT INTO runlane.signal (task_id, id, tenant, name, value, sent_at)
    SELECT t.id, gen_random_uuid(), t.tenant, 'a step to end', 'null', clock_timestamp() FROM runlane.task_row t
    WHERE t.id = plan_task AND t.ended_at IS NULL AND NOT EXISTS (
        SELECT FROM runlane.unread_signals(plan_task, 'a step to end'));
END $$;

-- Steps that a failed turn left running become children of this one, so that their ends reach it.
CREATE FUNCTION runlane.load_plan(wanted uuid, caller jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    plan_task uuid := caller ->> 'task';
    orphans uuid[] := ARRAY(
        SELECT t.id FROM runlane.task_row t WHERE t.goal_id = wanted AND t.ended_at IS NULL AND t.parent_id <> plan_task
        AND EXISTS (SELECT FROM runlane.goal_task w WHERE w.task_id = t.id OFFSET 0));
    g runlane.goal;
BEGIN
    PERFORM runlane.lock_tasks(orphans || plan_task);
    g := runlane.locked_goal(wanted, caller);
    UPDATE runlane.task_row t SET parent_id = plan_task WHERE t.id = ANY (orphans);
    RETURN json_build_object('goal', g, 'ended', (
        SELECT coalesce(json_object_agg(t.id, json_build_object(
            'state', t.state, 'error', left(t.error, 500), 'kind', w.failure_kind,
            'outcome', (SELECT r.outcome FROM runlane.task_run r WHERE r.task_id = t.id AND r.attempt = t.attempt))), '{}')
        FROM runlane.goal_task w CROSS JOIN LATERAL (SELECT * FROM runlane.task_row x WHERE x.id = w.task_id OFFSET 0) t
        WHERE w.goal_id = wanted AND w.role IN ('step', 'planner') AND t.ended_at IS NOT NULL));
END $$;

-- The tree, its new adaptations, the tasks that it starts and those that it no longer needs, in one transaction.
-- Safe to repeat.
CREATE FUNCTION runlane.store_plan(wanted uuid, caller jsonb, tree json, adapted jsonb, starts json, cancels uuid[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row;
    g runlane.goal;
BEGIN
    PERFORM runlane.lock_tasks(cancels || (caller ->> 'task')::uuid);
    t := runlane.fenced_task((caller ->> 'task')::uuid, (caller ->> 'fence')::bigint);
    IF cancels <> '{}' THEN
        PERFORM runlane.cancel_tasks(cancels, 'Its plan no longer needed it.');
    END IF;
    g := runlane.locked_goal(wanted, caller);
    PERFORM runlane.note_goal(g, 'adapted', facts) FROM jsonb_array_elements(adapted) facts WHERE g.plan::text <> tree::text;
    UPDATE runlane.goal SET plan = tree WHERE id = wanted;
    IF json_array_length(starts) > 0 THEN
        -- Promise 9: a new task would repeat, under a new key, the effect that a cancelled one left in doubt.
        PERFORM runlane.refuse('conflict', format(
            'The plan would run %L again, but an effect of task %2$s may or may not have happened. '
            'Run `runlane tasks review %2$s` first.', x.name, x.id))
        FROM runlane.goal_task w CROSS JOIN LATERAL (SELECT * FROM runlane.task_row y WHERE y.id = w.task_id OFFSET 0) x
        WHERE w.goal_id = wanted AND w.role = 'step' AND x.state = 'cancelled' AND runlane.has_unknown_effect(x.id)
          AND x.name IN (SELECT s ->> 'name' FROM json_array_elements(starts) s);
        PERFORM runlane.insert_tasks(json_agg(json_build_object(
            'id', s.id, 'name', s.name, 'args', s.args, 'tenant', t.tenant, 'priority', t.priority, 'parent_id', t.id,
            'deadline', t.deadline, 'budgets', t.budgets, 'created_by', t.created_by, 'charged_session', t.session,
            'traceparent', t.traceparent, 'goal_id', wanted, 'scheduled_fire_time', g.scheduled_fire_time,
            'slot_facts', t.slot_facts - 'policy')))
        FROM json_to_recordset(starts) AS s (id uuid, name text, args text);
        INSERT INTO runlane.goal_task (task_id, goal_id, tenant, role, turn, inherits_args, critique, stands_in, follows)
        SELECT s.id, wanted, t.tenant, s.role, g.turns, s.inherits_args, s.critique, s.stands_in, s.follows
        FROM json_to_recordset(starts) AS s (id uuid, role text, inherits_args boolean, critique json, stands_in boolean, follows json)
        ON CONFLICT DO NOTHING;
        PERFORM runlane.wake_workers();
    END IF;
END $$;
