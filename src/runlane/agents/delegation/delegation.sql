-- Coding agents. Their permission requests need no routine here: each is an approval whose wait is marked `live`.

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

-- What the tightest of a task's budgets have left, of tokens and of cost. Null is no limit.
CREATE FUNCTION runlane.budget_room(of_task uuid) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_array(
        min((o.limits ->> 'tokens')::numeric - (o.used ->> 'tokens')::numeric),
        min((o.limits ->> 'cost')::numeric - (o.used ->> 'cost')::numeric))
    FROM runlane.task_row t, runlane.budgets_over(t) o WHERE t.id = of_task
$$;
