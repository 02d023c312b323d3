-- Declaring, changing and reading named limits.

CREATE FUNCTION runlane.look_again(of_name text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO runlane.limit_look (line, due_at) SELECT l.id, clock_timestamp() FROM runlane.limit_line l
    WHERE l.name = of_name AND l.version = 0
$$;

CREATE FUNCTION runlane.declare_limit(declared json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    rule runlane.named_limit := json_populate_record(NULL::runlane.named_limit, declared);
BEGIN
    INSERT INTO runlane.named_limit AS n SELECT rule.* ON CONFLICT (name) DO UPDATE
    SET concurrency = rule.concurrency, rate = rule.rate, per = rule.per, across_tenants = rule.across_tenants,
        overlap = rule.overlap, debounce = rule.debounce, max_debounce = rule.max_debounce
    WHERE n IS DISTINCT FROM rule;
    IF FOUND THEN
        PERFORM runlane.look_again(rule.name);
    END IF;
END $$;

-- A number that is null stays as it is. With both null, the declared ones are in force again.
CREATE FUNCTION runlane.change_limit(of_name text, of_tenant text, at_once integer, amount float8) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF at_once IS NULL AND amount IS NULL THEN
        DELETE FROM runlane.limit_change c WHERE (c.name, c.tenant) = (of_name, of_tenant);
    ELSE
        INSERT INTO runlane.limit_change AS c (name, tenant, concurrency, rate) VALUES (of_name, of_tenant, at_once, amount)
        ON CONFLICT (name, tenant) DO UPDATE SET concurrency = coalesce(at_once, c.concurrency), rate = coalesce(amount, c.rate);
    END IF;
    PERFORM runlane.look_again(of_name);
END $$;

-- How many of a limit's permits are in a state, up to `most`. A null tenant is all of them.
CREATE FUNCTION runlane.count_permits(of_name text, of_tenant text, of_state text, most integer) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT count(*) FROM (
        SELECT FROM runlane.permit p
        WHERE p.name = of_name AND nullif(p.state, 'away') = of_state AND (of_tenant IS NULL OR p.tenant = of_tenant)
        LIMIT most) counted);
END $$;

-- A key is made from arguments, so it is under `args`, which hiding.py keeps from other accounts.
CREATE FUNCTION runlane.more_task_facts__limits(t runlane.task_row) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('limits', ARRAY(
        SELECT to_jsonb(rule) || jsonb_build_object(
            'call', p.call, 'args', jsonb_build_object('key', p.key), 'cost', p.cost, 'places', room.places, 'units', room.units,
            'quiet_until', CASE WHEN p.not_before > now() THEN runlane.iso(p.not_before) END,
            'ahead', (SELECT count(*) FROM (SELECT * FROM runlane.permits_in(l, '{waiting}') LIMIT 1000) x WHERE x.place < p.place),
            'holders', ARRAY(
                SELECT jsonb_build_object('id', x.task_id, 'tenant', x.tenant)
                FROM runlane.permits_in(l, '{held,called}') x LIMIT 1000))
        FROM (SELECT * FROM runlane.permit x WHERE x.task_id = t.id AND (x.state = 'waiting') IS TRUE LIMIT 20) p,
            runlane.line_of(p.line) l, runlane.in_force(l.name, l.tenant) rule, runlane.room_in(l, rule, NULL) room))
$$;
