-- Small pieces that the other routines share.
--
-- Locks have one order: a tenant's buckets, sessions, tasks (parents included), budgets; each sorted by key.
-- Lock in one statement and read in the next: only a new statement sees what the last holder of the lock wrote.
-- `id = ANY (ARRAY[x])` in a join leaves the planner one plan, a lookup for each row, however stale its statistics.

-- The driver turns these codes into runlane's own errors.
CREATE FUNCTION runlane.refuse(kind text, message text, detail text DEFAULT '') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING MESSAGE = message, DETAIL = detail, ERRCODE = CASE kind
        WHEN 'invalid' THEN 'RL400' WHEN 'not found' THEN 'RL404' WHEN 'conflict' THEN 'RL409'
        WHEN 'fenced' THEN 'RL410' WHEN 'rate limited' THEN 'RL429' END;
END $$;

-- Wake idle workers. Never call this in an application's transaction: NOTIFY takes a lock on the whole server.
CREATE FUNCTION runlane.wake_workers() RETURNS void LANGUAGE sql AS $$ SELECT pg_notify('runlane', '') $$;

CREATE FUNCTION runlane.from_now(seconds float8) RETURNS timestamptz LANGUAGE sql AS $$
    SELECT clock_timestamp() + make_interval(secs => seconds)
$$;

-- Makes the rows that are missing. The update never applies, but it locks those that exist.
CREATE FUNCTION runlane.lock_sessions(tenants text[], names text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runlane.session (tenant, name)
    SELECT DISTINCT s.tenant COLLATE "C", s.name COLLATE "C" FROM unnest(tenants, names) AS s (tenant, name)
    WHERE s.name IS NOT NULL ORDER BY 1, 2
    ON CONFLICT (tenant, name) DO UPDATE SET failures = 0 WHERE false;
END $$;

-- Everything that ending these tasks touches: their sessions, themselves and their parents.
CREATE FUNCTION runlane.lock_tasks(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tenants text[];
    sessions text[];
    parents uuid[];
BEGIN
    SELECT array_agg(t.tenant), array_agg(t.session), array_agg(t.parent_id) INTO tenants, sessions, parents
    FROM runlane.task t WHERE t.id = ANY (ids);
    PERFORM runlane.lock_sessions(tenants, sessions);
    PERFORM FROM runlane.task t WHERE t.id = ANY (ids || parents) ORDER BY t.id FOR NO KEY UPDATE;
END $$;

CREATE FUNCTION runlane.locked_task(wanted uuid) RETURNS runlane.task LANGUAGE plpgsql AS $$
DECLARE
    locked runlane.task;
BEGIN
    PERFORM runlane.lock_tasks(ARRAY[wanted]);
    SELECT * INTO locked FROM runlane.task t WHERE t.id = wanted;
    IF NOT FOUND THEN
        PERFORM runlane.refuse('not found', format('There is no task %s.', wanted));
    END IF;
    RETURN locked;
END $$;

-- Promise 5: a run writes only while its fence is current and its lease has not run out, recovered or not.
CREATE FUNCTION runlane.owns(fence bigint, lease_until timestamptz, run bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT fence = run AND lease_until > clock_timestamp()
$$;

CREATE FUNCTION runlane.fenced_task(wanted uuid, run bigint) RETURNS runlane.task LANGUAGE plpgsql AS $$
DECLARE
    locked runlane.task;
BEGIN
    SELECT * INTO locked FROM runlane.task t WHERE t.id = wanted FOR NO KEY UPDATE;
    IF runlane.owns(locked.fence, locked.lease_until, run) IS NOT TRUE THEN
        PERFORM runlane.refuse('fenced', 'lost');
    ELSIF locked.state = 'cancelled' THEN
        PERFORM runlane.refuse('fenced', 'cancelled');
    END IF;
    RETURN locked;
END $$;

CREATE FUNCTION runlane.family_of(roots uuid[]) RETURNS TABLE (root uuid, id uuid) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree (root, id) AS (
        SELECT r, r FROM unnest(roots) r
        UNION ALL
        SELECT tree.root, c.id FROM tree, LATERAL (SELECT t.id FROM runlane.task t WHERE t.parent_id = tree.id OFFSET 0) c)
    SELECT * FROM tree
$$;
