-- Coding agents. Their permission requests are promise 7's one exception: an approval whose wait is marked `live`.
-- The run opens and watches it with `look_at_wait`, under its fence, and only that run can use the answer.

-- The run is ending, and with it the process that asked.
CREATE FUNCTION runlane.drop_live_waits(of_task uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.drop_wait(of_task, s.kind, s.name, s.occurrence) FROM runlane.step s
    WHERE s.task_id = of_task AND s.status = 'waiting' AND s.awaits -> 'live' IS NOT NULL;
END $$;

-- Its run's lease has run out, and no sweep has withdrawn it yet.
CREATE FUNCTION runlane.has_lost_its_asker(a runlane.approval) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM runlane.task t WHERE t.id = a.task_id AND t.lease_until <= clock_timestamp())
        AND EXISTS (
            SELECT FROM runlane.step s WHERE s.task_id = a.task_id AND s.status = 'waiting'
            AND s.awaits ->> 'approval' = a.id::text AND s.awaits -> 'live' IS NOT NULL);
END $$;

-- The coding agent of a goal's plan: the first that any of its tasks proposes. Null until then, or if there is no plan.
CREATE FUNCTION runlane.agent_of_plan(wanted uuid, caller jsonb, proposed text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal(wanted, caller);
    once constant uuid := '00000000-0000-0000-0000-000000000001';  -- in place of a request's id
    bound text := (SELECT e.details ->> 'agent' FROM runlane.goal_event e WHERE e.goal_id = g.id AND e.request = once);
BEGIN
    IF bound IS NOT NULL OR proposed IS NULL OR g.plan IS NULL THEN
        RETURN bound;
    END IF;
    PERFORM runlane.note_goal(g, 'delegated', jsonb_build_object(
        'agent', proposed, 'task', caller -> 'task', 'reason', format('Its coding agent is %L.', proposed)), once);
    RETURN proposed;
END $$;
