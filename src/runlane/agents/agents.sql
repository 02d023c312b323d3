-- Agents as declared. It follows `lock_routing`, whose stamp covers them, so that no route goes from under one.

CREATE FUNCTION runlane.store_agents(agents json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM runlane.agent a WHERE a.id IN (SELECT json_object_keys(agents));
    INSERT INTO runlane.agent (id, spec, policy)
    SELECT a.key, a.value -> 'spec', a.value -> 'policy' FROM json_each(agents) a WHERE json_typeof(a.value) = 'object';
    DELETE FROM runlane.handler h WHERE json_typeof(agents -> h.name) = 'null';  -- or a chat with it would still be taken
END $$;

CREATE FUNCTION runlane.declared_tasks__agents() RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT a.id FROM runlane.agent a
$$;

CREATE FUNCTION runlane.route_dependents__agents() RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('agents', json_agg(a ORDER BY a.id)::text) FROM runlane.agent a
$$;

CREATE FUNCTION runlane.more_delivery_facts__agents(t runlane.task_row) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('is_agent', EXISTS (SELECT FROM runlane.agent a WHERE a.id = t.name))
$$;

-- Gives a task its agent's budget. If it was enqueued with one, the tighter limit of each measure holds.
CREATE FUNCTION runlane.fund_agent(of_task uuid, run bigint, budget jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := runlane.fenced_task(of_task, run);
BEGIN
    INSERT INTO runlane.budget AS b (task_id, tenant, granted, limits, asks) VALUES (t.id, t.tenant, budget, budget, false)
    ON CONFLICT (task_id) DO UPDATE SET (granted, limits) = (
        SELECT tighter, tighter FROM (
            SELECT coalesce(jsonb_object_agg(measure, least((b.limits ->> measure)::numeric, (budget ->> measure)::numeric)), '{}')
            FROM jsonb_object_keys(b.limits || budget) measure) merged (tighter))
    WHERE b.tokens + b.tool_calls + b.cost = 0 AND b.top_ups = '{}';  -- one that is in use stays as it is
    UPDATE runlane.task_row SET budgets = budgets || id WHERE id = t.id AND (id = ANY (budgets)) IS NOT TRUE;
END $$;

-- Which instance of a conversation's MCP server took its last call. The record is an entry that no replay asks for.
CREATE FUNCTION runlane.last_mcp_instance(of_tenant text, holder text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT s.value #>> '{}' FROM runlane.step s WHERE (s.kind = 'mcp') IS TRUE AND s.tenant = of_tenant
      AND runlane.hashed(s.name) = runlane.hashed(holder) AND (s.name = holder) IS TRUE
    ORDER BY s.position DESC LIMIT 1
$$;

CREATE FUNCTION runlane.note_mcp_instance(of_task uuid, run bigint, holder text, instance text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := runlane.fenced_task(of_task, run);
BEGIN
    IF runlane.last_mcp_instance(t.tenant, holder) IS DISTINCT FROM instance THEN
        PERFORM runlane.note_done(t, 'mcp', holder, coalesce(max(s.occurrence), 0) + 1, to_json(instance))
        FROM runlane.step s WHERE (s.task_id, s.kind, s.name) = (t.id, 'mcp', holder);
    END IF;
END $$;
