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

CREATE FUNCTION runlane.make_key(token_id uuid, of_task uuid, run bigint, hashed bytea, of_route text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := runlane.fenced_task(of_task, run);
BEGIN
    IF NOT EXISTS (SELECT FROM runlane.route r WHERE r.id = of_route AND r.spec IS NOT NULL) THEN
        PERFORM runlane.refuse('invalid', format('There is no route %L. Declare it, and run `runlane apply`.', of_route));
    END IF;
    PERFORM runlane.create_token(
        token_id, hashed, t.tenant, 'runlane.delegation', 'service', NULL, '{gateway}', NULL, ARRAY[of_route], NULL,
        of_task, run);
END $$;

-- Those of the key alone: its run may have others.
CREATE FUNCTION runlane.open_calls_of_key(token_id uuid, of_task uuid) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
    SELECT c.id FROM runlane.open_call c JOIN runlane.receipt r ON r.id = c.id
    WHERE c.task_id = of_task AND r.record ->> 'token_id' = token_id::text
$$;

-- Its tokens, its cost if that is known, the budget that is overdrawn, whether a call is under way, and whether one was
-- refused with `spent` as its reason.
CREATE FUNCTION runlane.use_of_key(token_id uuid, of_task uuid, run bigint, spent text) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT json_build_array(
        k.used_tokens,
        CASE WHEN k.used_cost > 0 OR NOT EXISTS (SELECT FROM runlane.receipt r WHERE r.task_id = of_task AND r.unknown_cost)
            THEN k.used_cost END,
        (SELECT s.message FROM runlane.spent_budgets(of_task, true) s ORDER BY s.budget LIMIT 1),
        runlane.owns(t.fence, t.lease_until, run) AND EXISTS (SELECT FROM runlane.open_calls_of_key(token_id, of_task)),
        EXISTS (SELECT FROM runlane.receipt r WHERE r.task_id = of_task AND NOT r.answered AND r.record @> jsonb_build_object(
            'token_id', token_id, 'candidates', jsonb_build_array(jsonb_build_object('why', spent)))))
    FROM runlane.token k JOIN runlane.task_row t ON t.id = of_task WHERE k.id = token_id AND k.fence = run
$$;

CREATE FUNCTION runlane.end_key(token_id uuid, of_task uuid, run bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.token k SET revoked_at = now() WHERE k.id = token_id;
    PERFORM runlane.end_call(of_task, run, c, true) FROM runlane.open_calls_of_key(token_id, of_task) c;
END $$;
