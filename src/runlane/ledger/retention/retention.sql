-- Retention. A pass goes through `stages` one small batch at a time, and its place is kept in `runlane.retention`.
--
-- No index holds tasks by their end, since every task would pay for it. But ids sort by the time they were made, so
-- a pass reads the primary key only up to the start of the window: what it deletes, and the old work that must stay.
-- Ids come from clients' clocks, so they only say where to look. `ended_at` decides.
--
-- A batch's ids lie close together, and most tasks have nothing in most tables. So one look at the batch's range of ids
-- comes before the look for each id. Only an index makes that cheap, whatever the statistics say.

-- `rules` maps a tenant, or '' for any, to task names, or '' for any, and those to seconds. Null keeps for ever.
CREATE FUNCTION runlane.kept_for(r runlane.retention, tenant text, name text) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN coalesce(r.rules -> tenant -> name, r.rules -> tenant -> '', r.rules -> '' -> name) IS NULL THEN r.keep
        ELSE (coalesce(r.rules -> tenant -> name, r.rules -> tenant -> '', r.rules -> '' -> name) #>> '{}')::float8
            * interval '1 s' END
$$;

CREATE FUNCTION runlane.shortest_of(rules jsonb, which jsonpath) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT min((s #>> '{}')::float8) * interval '1 s' FROM jsonb_path_query(rules, which) s
$$;

-- For what belongs to a tenant and is no task.
CREATE FUNCTION runlane.cutoff_of(tenant text) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT now() - runlane.kept_for(r, tenant, '') FROM runlane.retention r WHERE r.single
$$;

CREATE FUNCTION runlane.is_spent(t runlane.task_row, r runlane.retention) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT (t.ended_at < now() - runlane.kept_for(r, t.tenant, t.name) AND t.fence IS NULL) IS TRUE
$$;

-- A review starts the window afresh, so that whoever made it can still retry the task.
CREATE FUNCTION runlane.is_needed(t runlane.task_row, cutoff timestamptz) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM runlane.references_to(t))
        OR EXISTS (SELECT FROM runlane.step s WHERE runlane.task_of(s) = t.id AND s.status = 'unknown')
        OR EXISTS (SELECT FROM runlane.review v WHERE v.task_id = t.id AND v.reviewed_at >= cutoff);
END $$;

-- What a task has stored. Its approvals, their answers and its reviews are kept for good. The ids are sorted.
CREATE FUNCTION runlane.delete_contents(ids uuid[], low uuid, high uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM runlane.step WHERE task_id = ANY (ids)
        AND EXISTS (SELECT FROM runlane.step WHERE task_id BETWEEN low AND high);
    DELETE FROM runlane.stream WHERE task_id = ANY (ids)
        AND EXISTS (SELECT FROM runlane.stream WHERE task_id BETWEEN low AND high);
    DELETE FROM runlane.signal WHERE task_id = ANY (ids)
        AND EXISTS (SELECT FROM runlane.signal WHERE task_id BETWEEN low AND high);
    DELETE FROM runlane.artifact WHERE task_id = ANY (ids)
        AND EXISTS (SELECT FROM runlane.artifact WHERE task_id BETWEEN low AND high);
    DELETE FROM runlane.budget WHERE task_id = ANY (ids)
        AND EXISTS (SELECT FROM runlane.budget WHERE task_id BETWEEN low AND high);
    UPDATE runlane.approval SET context = NULL WHERE task_id = ANY (ids) AND context IS NOT NULL
        AND EXISTS (SELECT FROM runlane.approval WHERE task_id BETWEEN low AND high);
    PERFORM runlane.on_tasks_deleted(ids);
END $$;

CREATE FUNCTION runlane.delete_tasks(ids uuid[], low uuid, high uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.delete_contents(ids, low, high);
    UPDATE runlane.approval a
    SET task_session = (SELECT coalesce(t.session, t.charged_session) FROM runlane.task_row t WHERE t.id = a.task_id)
    WHERE task_id = ANY (ids) AND EXISTS (SELECT FROM runlane.approval WHERE task_id BETWEEN low AND high);
    UPDATE runlane.review v
    SET task_session = (SELECT coalesce(t.session, t.charged_session) FROM runlane.task_row t WHERE t.id = v.task_id)
    WHERE task_id = ANY (ids) AND EXISTS (SELECT FROM runlane.review WHERE task_id BETWEEN low AND high);
    DELETE FROM runlane.past_run WHERE task_id = ANY (ids)
        AND EXISTS (SELECT FROM runlane.past_run WHERE task_id BETWEEN low AND high);
    -- A row that is locked is being taken, and its claim will find it a duplicate.
    DELETE FROM runlane.outbox WHERE ctid = ANY (ARRAY(
        SELECT o.ctid FROM runlane.outbox o WHERE o.task_id = ANY (ids)
        AND EXISTS (SELECT FROM runlane.outbox WHERE task_id BETWEEN low AND high) FOR UPDATE SKIP LOCKED));
    DELETE FROM runlane.task_row WHERE id = ANY (ids);
END $$;

-- A task and its descendants go together or not at all: a parent that is retried needs its children's results, and a
-- child needs its ancestors' budgets. It waits for no lock. Gives the last id that it dealt with, or null at the end.
CREATE FUNCTION runlane.prune_tasks(
    after uuid, up_to uuid, r runlane.retention, batch integer, OUT reached uuid, OUT deleted integer
) LANGUAGE plpgsql AS $$
DECLARE
    places tid[];
    members uuid[];
    kin uuid[] := '{}';
    family uuid[];
    parent uuid;
    low uuid;
    high uuid;
BEGIN
    SELECT (array_agg(t.id ORDER BY t.id))[batch], array_agg(t.ctid) INTO reached, places FROM (
        SELECT x.ctid, x.id FROM runlane.task_row x WHERE x.id > after AND x.id < up_to
        ORDER BY x.id LIMIT batch) t;
    members := ARRAY(
        SELECT t.id FROM runlane.task_row t WHERE t.ctid = ANY (places) AND t.parent_id IS NULL AND runlane.is_spent(t, r)
        AND NOT EXISTS (SELECT FROM runlane.references_to(t) OFFSET 0) ORDER BY t.id FOR UPDATE SKIP LOCKED);
    low := members[1];
    high := members[cardinality(members)];
    -- The rest is judged only now, under the locks: a task may have been reviewed meanwhile.
    family := ARRAY(
        SELECT c.parent_id FROM runlane.task_row c WHERE c.parent_id BETWEEN low AND high
        UNION SELECT s.task_id FROM runlane.step s WHERE runlane.task_of(s) BETWEEN low AND high AND s.status = 'unknown'
        UNION SELECT v.task_id FROM runlane.review v WHERE v.task_id BETWEEN low AND high);
    FOR parent IN SELECT unnest(family) INTERSECT SELECT unnest(members) ORDER BY 1 LOOP
        members := array_remove(members, parent);
        CONTINUE WHEN cardinality(kin) >= batch;
        family := ARRAY(SELECT f.id FROM runlane.family_of(ARRAY[parent]) f);
        IF cardinality(family) = (SELECT count(*) FROM (
            SELECT FROM runlane.task_row t WHERE t.id = ANY (family) AND runlane.is_spent(t, r) FOR UPDATE SKIP LOCKED) x)
        THEN
            kin := kin || ARRAY(SELECT unnest(family) WHERE NOT EXISTS (
                SELECT FROM runlane.family_of(ARRAY[parent]) f JOIN runlane.task_row t ON t.id = ANY (ARRAY[f.id])
                WHERE NOT runlane.is_spent(t, r) OR runlane.is_needed(t, now() - runlane.kept_for(r, t.tenant, t.name))));
            reached := CASE WHEN cardinality(kin) >= batch THEN parent ELSE reached END;
        END IF;
    END LOOP;
    members := ARRAY(SELECT unnest(members || kin) ORDER BY 1);
    PERFORM runlane.delete_tasks(members, members[1], members[cardinality(members)]);
    deleted := cardinality(members);
END $$;

-- A row with no pause, no count of failures and no spending says nothing, and the next claim would make it again.
-- Failures and spending are forgotten with the session's last task, or each slot's session would stay for ever.
CREATE FUNCTION runlane.prune_sessions(after text[], batch integer) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    places tid[];
    reached text[];
BEGIN
    SELECT array_agg(s.ctid), CASE WHEN count(*) = batch THEN max(ARRAY[s.tenant, s.name]) END INTO places, reached FROM (
        SELECT x.ctid, x.tenant, x.name FROM runlane.session x WHERE (x.tenant, x.name) > (after[1], after[2])
        ORDER BY x.tenant, x.name LIMIT batch) s;
    DELETE FROM runlane.session WHERE ctid = ANY (ARRAY(
        SELECT s.ctid FROM runlane.session s
        WHERE s.ctid = ANY (places) AND s.paused_at IS NULL
          AND ((s.failures, s.tokens, s.tool_calls, s.cost) = (0, 0, 0, 0) OR NOT EXISTS (
            SELECT FROM runlane.task_row t  -- in the words of the index task_of_session. One that is running has a place
            WHERE t.tenant = s.tenant AND t.session = s.name AND nullif(t.state, 'running') IS NOT NULL OFFSET 0))
          AND NOT EXISTS (
            SELECT FROM runlane.task_row t WHERE t.tenant = s.tenant AND t.session = s.name AND t.place IS NOT NULL OFFSET 0)
        FOR UPDATE SKIP LOCKED));
    RETURN reached;
END $$;

-- Only once its debt is paid, so that no rate is reset, however slow it is. An open transaction keeps its places.
CREATE FUNCTION runlane.prune_buckets(after text[], idle_since timestamptz, batch integer) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    places tid[];
    reached text[];
BEGIN
    SELECT array_agg(b.ctid), CASE WHEN count(*) = batch THEN max(ARRAY[b.tenant, b.kind, b.name]) END
    INTO places, reached FROM (
        SELECT x.ctid, x.tenant, x.kind, x.name FROM runlane.bucket x
        WHERE (x.tenant, x.kind, x.name) > (after[1], after[2], after[3]) ORDER BY x.tenant, x.kind, x.name LIMIT batch) b;
    DELETE FROM runlane.bucket WHERE ctid = ANY (ARRAY(
        SELECT b.ctid FROM runlane.bucket b
        WHERE b.ctid = ANY (places) AND b.drawn_at < idle_since AND runlane.debt_now(b, CASE b.kind
            WHEN 'starts' THEN (SELECT (h.policy ->> 'rate')::float8 FROM runlane.handler h WHERE h.name = b.name)
            ELSE (SELECT CASE b.kind WHEN 'session' THEN p.session_enqueues_per_second ELSE p.enqueues_per_second END
                  FROM runlane.tenant_policy p WHERE p.tenant = b.tenant) END) = 0
          AND (b.kind = 'places' AND b.name = ANY (runlane.unseen()::text[])) IS NOT TRUE
          AND CASE WHEN b.kind = 'latecomers' THEN runlane.uncounted(b.tenant, 1) = 0 ELSE true END
        FOR UPDATE SKIP LOCKED));
    RETURN reached;
END $$;

-- How far before the start of the window a pass begins, or null for all the way. While an old snapshot holds vacuum
-- back, a pass reads every row that was ever deleted from its range. So most go back only over the last two passes'
-- ground. Every 4th goes 4 times as far for what ended or arrived late, every 16th 16 times, and so on.
CREATE FUNCTION runlane.reach_of(pass bigint, spacing interval) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT 2 * spacing * max(n) FROM unnest('{1,4,16,64,256,1024}'::integer[]) n WHERE pass % n = 0
    HAVING 2 * spacing * max(n) < '30 min'
$$;

-- One batch, if one is due and no other scheduler is at it. Gives whether more is due, and the tasks deleted.
CREATE FUNCTION runlane.prune(batch integer) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    stages constant text[] := '{tasks,tasks ahead,slots}'::text[]
        || ARRAY(SELECT s.stage FROM runlane.retention_stages(NULL, NULL, NULL, batch) s) || '{sessions,buckets,workers}';
    moment timestamptz := clock_timestamp();
    r runlane.retention;
    shortest interval;
    spacing interval;
    cutoff timestamptz;
    idle_since timestamptz;
    deleted integer := 0;
    reached text[];  -- null ends the stage
BEGIN
    SELECT * INTO r FROM runlane.retention x WHERE x.single AND x.due_at <= moment FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN json_build_object('more', false, 'tasks', 0);
    END IF;
    cutoff := moment - least(r.keep, runlane.shortest_of(r.rules, '$.*.""'));
    idle_since := moment - greatest(coalesce(r.keep, '720 hours'), '24 hours');  -- a frozen worker may yet thaw
    shortest := least(r.keep, runlane.shortest_of(r.rules, '$.*.*'));
    spacing := greatest(least(shortest / 10, '1 hour'), '1 second');
    IF r.stage IS NULL THEN
        r.reach := moment - runlane.reach_of(r.passes, greatest(spacing, moment - r.passed_at));
        r.stage := stages[1];
        r.passed_at := moment;
    END IF;
    CASE
    WHEN r.stage IN ('tasks', 'tasks ahead') THEN  -- ahead are the ids from clocks that were set to the future
        SELECT nullif(ARRAY[p.reached::text], '{NULL}'), p.deleted INTO reached, deleted FROM runlane.prune_tasks(
            coalesce(r.position[1]::uuid, runlane.first_id_at(CASE r.stage WHEN 'tasks' THEN r.reach - shortest ELSE moment END)),
            CASE r.stage WHEN 'tasks' THEN runlane.first_id_at(moment - shortest) ELSE repeat('f', 32)::uuid END, r, batch) p;
    WHEN cutoff IS NULL AND r.stage NOT IN ('sessions', 'buckets', 'workers') THEN
        NULL;
    WHEN r.stage = 'slots' THEN
        reached := CASE WHEN runlane.prune_slots(moment - r.keep, batch, (
            SELECT jsonb_object_agg(t, coalesce(runlane.cutoff_of(t), '-infinity')) FROM jsonb_object_keys(r.rules) t)
        ) = batch THEN '{}'::text[] END;
    WHEN r.stage = 'sessions' THEN
        reached := runlane.prune_sessions(coalesce(r.position, '{"",""}'), batch);
    WHEN r.stage = 'buckets' THEN
        reached := runlane.prune_buckets(coalesce(r.position, '{"","",""}'), idle_since, batch);
    WHEN r.stage = 'workers' THEN
        WITH gone AS (
            DELETE FROM runlane.worker WHERE ctid = ANY (ARRAY(
                SELECT w.ctid FROM runlane.worker w WHERE w.alive_until < idle_since LIMIT batch FOR UPDATE SKIP LOCKED))
            RETURNING 1)
        SELECT CASE WHEN count(*) = batch THEN '{}'::text[] END INTO reached FROM gone;
    ELSE
        SELECT s.reached INTO reached FROM runlane.retention_stages(r.stage, r.position, cutoff, batch) s
        WHERE s.stage = r.stage;
    END CASE;

    IF reached IS NULL THEN
        r.stage := stages[array_position(stages, r.stage) + 1];
        IF r.stage = 'tasks ahead' AND r.reach IS NOT NULL AND r.passes % 16 > 0 THEN
            r.stage := NULL;  -- the other stages begin at the heads of their tables
        END IF;
    END IF;
    UPDATE runlane.retention x SET
        stage = r.stage, position = reached, reach = r.reach, passed_at = r.passed_at,
        passes = r.passes + (r.stage IS NULL)::integer, due_at = CASE WHEN r.stage IS NULL THEN moment + spacing ELSE moment END
    WHERE x.single;
    RETURN json_build_object('more', r.stage IS NOT NULL, 'tasks', deleted);
END $$;
