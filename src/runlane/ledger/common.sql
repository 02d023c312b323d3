-- Small pieces that the other routines share.
--
-- Locks have one order: a tenant's buckets, outbox rows, sessions, tasks (parents included), budgets; each sorted by key.
-- Lock in one statement and read in the next: only a new statement sees what the last holder of the lock wrote.
-- `id = ANY (ARRAY[x])` in a join leaves the planner one plan, a lookup for each row, however stale its statistics.
-- Once a vacuum has found a table empty, all indexes cost the same, and the planner may take any that has a column of the
-- statement. So an index has an expression such as `x + 0`, or a condition that only its own statements imply.

-- The driver turns these codes into runlane's own errors.
CREATE FUNCTION runlane.refuse(kind text, message text, detail text DEFAULT '') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING MESSAGE = message, DETAIL = detail, ERRCODE = CASE kind
        WHEN 'invalid' THEN 'RL400' WHEN 'not found' THEN 'RL404' WHEN 'conflict' THEN 'RL409'
        WHEN 'fenced' THEN 'RL410' WHEN 'rate limited' THEN 'RL429' END;
END $$;

-- Wake idle workers. NOTIFY takes a lock on the whole server, so in an application's transaction set `is_quiet` first.
CREATE FUNCTION runlane.wake_workers(payload text DEFAULT '') RETURNS void LANGUAGE sql AS $$
    SELECT CASE WHEN current_setting('runlane.is_quiet', true) IS DISTINCT FROM 'on' THEN pg_notify('runlane', payload) END
$$;

-- The highest that there is. `offer` gives it to an envelope that only resumes its task.
CREATE FUNCTION runlane.top_priority() RETURNS integer LANGUAGE sql IMMUTABLE AS $$ SELECT 2147483647 $$;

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

-- Gives a `task_row` to those of these tasks that are only in the outbox, which keeps their envelopes.
CREATE FUNCTION runlane.unpack(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    ids := ARRAY(
        SELECT o.task_id FROM runlane.outbox o WHERE o.task_id = ANY (ids) AND o.args IS NOT NULL
        ORDER BY o.task_id FOR UPDATE);
    INSERT INTO runlane.task_row SELECT * FROM runlane.task t WHERE t.id = ANY (ids);
    UPDATE runlane.outbox o SET
        ticket = NULL, chose_queue = NULL, args = NULL, arg_types = NULL, created_by = NULL, traceparent = NULL, skewed = NULL
    WHERE o.task_id = ANY (ids);
END $$;

-- Everything that ending these tasks touches: their sessions, themselves and their parents.
CREATE FUNCTION runlane.lock_tasks(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tenants text[];
    sessions text[];
    parents uuid[];
BEGIN
    SELECT array_agg(t.tenant), array_agg(t.session), array_agg(t.parent_id) INTO tenants, sessions, parents
    FROM runlane.task_row t WHERE t.id = ANY (ids);
    IF coalesce(cardinality(tenants), 0) < cardinality(ids) THEN
        PERFORM runlane.unpack(ids);
    END IF;
    PERFORM runlane.lock_sessions(tenants, sessions);
    PERFORM FROM runlane.task_row t WHERE t.id = ANY (ids || parents) ORDER BY t.id FOR NO KEY UPDATE;
END $$;

CREATE FUNCTION runlane.locked_task(wanted uuid) RETURNS runlane.task_row LANGUAGE plpgsql AS $$
DECLARE
    locked runlane.task_row;
BEGIN
    PERFORM runlane.lock_tasks(ARRAY[wanted]);
    SELECT * INTO locked FROM runlane.task_row t WHERE t.id = wanted;
    IF NOT FOUND THEN
        PERFORM runlane.refuse('not found', format('There is no task %s.', wanted));
    END IF;
    RETURN locked;
END $$;

-- Promise 5: a run writes only while its fence is current and its lease has not run out, recovered or not.
CREATE FUNCTION runlane.owns(fence bigint, lease_until timestamptz, run bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT fence = run AND lease_until > clock_timestamp()
$$;

CREATE FUNCTION runlane.fenced_task(wanted uuid, run bigint) RETURNS runlane.task_row LANGUAGE plpgsql AS $$
DECLARE
    locked runlane.task_row;
BEGIN
    SELECT * INTO locked FROM runlane.task_row t WHERE t.id = wanted FOR NO KEY UPDATE;
    IF runlane.owns(locked.fence, locked.lease_until, run) IS NOT TRUE THEN
        PERFORM runlane.refuse('fenced', 'lost');
    ELSIF locked.state = 'cancelled' THEN
        PERFORM runlane.refuse('fenced', 'cancelled');
    END IF;
    RETURN locked;
END $$;

-- `fenced_task` for each `id` and `fence` in an array. Gives the ids.
CREATE FUNCTION runlane.fenced_tasks(runs json) RETURNS uuid[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT (runlane.fenced_task(r.id, r.fence)).id FROM (
        SELECT DISTINCT * FROM json_to_recordset(runs) AS x (id uuid, fence bigint) ORDER BY 1) r);
END $$;

CREATE FUNCTION runlane.family_of(roots uuid[]) RETURNS TABLE (root uuid, id uuid) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree (root, id) AS (
        SELECT r, r FROM unnest(roots) r
        UNION ALL
        SELECT tree.root, c.id FROM tree, LATERAL (SELECT t.id FROM runlane.task_row t WHERE t.parent_id = tree.id OFFSET 0) c)
    SELECT * FROM tree
$$;

-- While any old snapshot holds vacuum back, a scan pays for every dead row that it passes. So rows carry the id of the
-- transaction that wrote them, and a scan can begin where an earlier one ended. A place in a sequence would not do,
-- since rows commit out of order.

-- The transactions that this statement cannot see: the first and all later ones, and each of the rest.
CREATE FUNCTION runlane.unseen() RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT (string_to_array(rtrim(replace(pg_current_snapshot()::text, ':', ','), ','), ',')::bigint[])[2:]
$$;

-- Those as ranges. `until` keeps out the rows of a dump, whose ids are another server's.
CREATE FUNCTION runlane.ranges(unseen bigint[], until bigint) RETURNS TABLE (low bigint, high bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT x, CASE WHEN x = unseen[1] THEN until ELSE x END FROM unnest(unseen) x
$$;
