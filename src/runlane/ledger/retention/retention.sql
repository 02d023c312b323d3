-- Retention. A pass goes through `stages` one small batch at a time, and its place is kept in `runlane.retention`.
--
-- No index holds tasks by their end, since every task would pay for it. But ids sort by the time they were made, so
-- a pass reads the primary key only up to the start of the window: what it deletes, and the old work that must stay.
-- Ids come from clients' clocks, so they only say where to look. `ended_at` decides.

-- A review starts the window afresh, so that whoever made it can still retry the task.
CREATE FUNCTION runlane.spent_tasks(ids uuid[], cutoff timestamptz) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
    SELECT t.id FROM runlane.task_row t
    WHERE t.id = ANY (ids) AND t.ended_at < cutoff AND t.fence IS NULL
      AND NOT EXISTS (SELECT FROM runlane.references_to(t) OFFSET 0)
      AND NOT EXISTS (SELECT FROM runlane.step s WHERE s.task_id = t.id AND s.status = 'unknown' OFFSET 0)
      AND NOT EXISTS (SELECT FROM runlane.review r WHERE r.task_id = t.id AND r.reviewed_at >= cutoff OFFSET 0)
$$;

-- Everything that hangs from a task, but for its approvals, their answers and its reviews, which are kept for good.
CREATE FUNCTION runlane.delete_tasks(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM runlane.past_run WHERE task_id = ANY (ids);
    DELETE FROM runlane.step WHERE task_id = ANY (ids);
    DELETE FROM runlane.stream WHERE task_id = ANY (ids);
    UPDATE runlane.approval SET context = NULL WHERE task_id = ANY (ids) AND context IS NOT NULL;
    DELETE FROM runlane.signal WHERE task_id = ANY (ids);
    DELETE FROM runlane.artifact WHERE task_id = ANY (ids);
    DELETE FROM runlane.budget WHERE task_id = ANY (ids);
    PERFORM runlane.on_tasks_deleted(ids);
    -- A row that is locked is being taken, and its claim will find it a duplicate.
    DELETE FROM runlane.outbox WHERE ctid = ANY (ARRAY(
        SELECT o.ctid FROM runlane.outbox o WHERE o.task_id = ANY (ids) FOR UPDATE SKIP LOCKED));
    DELETE FROM runlane.task_row WHERE id = ANY (ids);
END $$;

-- Deletes these tasks now, with their descendants: all of them, or none.
CREATE FUNCTION runlane.delete_families(roots uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    members uuid[] := ARRAY(SELECT f.id FROM runlane.family_of(roots) f);
BEGIN
    PERFORM runlane.lock_tasks(members);
    PERFORM runlane.refuse('conflict', format(
        'Task %s has not ended, or a review or a goal still needs it. Cancel it or wait, and then try again.', t.id))
    FROM runlane.task_row t WHERE t.id = ANY (ARRAY(SELECT f.id FROM runlane.family_of(roots) f))
      AND t.id NOT IN (SELECT runlane.spent_tasks(members, 'infinity'));
    PERFORM runlane.delete_tasks(members);
END $$;

-- A task and its descendants go together or not at all: a parent that is retried needs its children's results, and a
-- child needs its ancestors' budgets. It waits for no lock. Gives the last id that it dealt with, or null at the end.
CREATE FUNCTION runlane.prune_tasks(
    after uuid, up_to uuid, cutoff timestamptz, batch integer, OUT reached uuid, OUT deleted integer
) LANGUAGE plpgsql AS $$
DECLARE
    seen uuid[];
    roots uuid[];
    members uuid[] := '{}';
    chosen uuid[] := '{}';
    candidate uuid;
BEGIN
    SELECT array_agg(t.id ORDER BY t.id), array_agg(t.id) FILTER (WHERE t.parent_id IS NULL AND t.ended_at < cutoff)
    INTO seen, roots FROM (
        SELECT x.id, x.parent_id, x.ended_at FROM runlane.task_row x WHERE x.id > after AND x.id < up_to
        ORDER BY x.id LIMIT batch) t;
    reached := seen[batch];
    FOR candidate IN SELECT r FROM unnest(roots) r ORDER BY r LOOP
        chosen := chosen || candidate;
        IF EXISTS (SELECT FROM runlane.task_row c WHERE c.parent_id = candidate) THEN
            members := members || ARRAY(SELECT f.id FROM runlane.family_of(ARRAY[candidate]) f);
        ELSE
            members := members || candidate;
        END IF;
        IF cardinality(members) >= batch THEN
            reached := candidate;
            EXIT;
        END IF;
    END LOOP;

    members := ARRAY(
        SELECT t.id FROM runlane.task_row t WHERE t.id = ANY (members) AND t.ended_at < cutoff FOR UPDATE SKIP LOCKED);
    -- Judged only now, under the locks: one may have been retried meanwhile.
    WITH judged AS MATERIALIZED (
        SELECT f.id, bool_and(f.id IN (SELECT runlane.spent_tasks(members, cutoff))) OVER (PARTITION BY f.root) AS goes
        FROM runlane.family_of(chosen) f)
    SELECT coalesce(array_agg(j.id), '{}') INTO members FROM judged j WHERE j.goes;
    PERFORM runlane.delete_tasks(members);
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

-- Only once its debt is paid, so that no rate is reset, however slow it is.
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
        FOR UPDATE SKIP LOCKED));
    RETURN reached;
END $$;

-- One batch, if one is due and no other scheduler is at it. Gives whether more is due, and the tasks deleted.
CREATE FUNCTION runlane.prune(batch integer) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    stages constant text[] := '{tasks,tasks ahead,slots}'::text[]
        || ARRAY(SELECT s.stage FROM runlane.retention_stages(NULL, NULL, NULL, batch) s) || '{sessions,buckets,workers}';
    moment timestamptz := clock_timestamp();
    r runlane.retention;
    cutoff timestamptz;
    idle_since timestamptz;
    deleted integer := 0;
    reached text[];  -- null ends the stage
BEGIN
    SELECT * INTO r FROM runlane.retention x WHERE x.single AND x.due_at <= moment FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN json_build_object('more', false, 'tasks', 0);
    END IF;
    cutoff := moment - r.keep;
    idle_since := moment - greatest(coalesce(r.keep, '720 hours'), '24 hours');  -- a frozen worker may yet thaw
    r.stage := coalesce(r.stage, stages[1]);
    CASE
    WHEN cutoff IS NULL AND r.stage NOT IN ('sessions', 'buckets', 'workers') THEN
        NULL;
    WHEN r.stage IN ('tasks', 'tasks ahead') THEN  -- ahead are the ids from clocks that were set to the future
        SELECT nullif(ARRAY[p.reached::text], '{NULL}'), p.deleted INTO reached, deleted FROM runlane.prune_tasks(
            coalesce(r.position[1]::uuid, runlane.first_id_at(CASE r.stage WHEN 'tasks' THEN 'epoch' ELSE moment END)),
            CASE r.stage WHEN 'tasks' THEN runlane.first_id_at(cutoff) ELSE repeat('f', 32)::uuid END, cutoff, batch) p;
    WHEN r.stage = 'slots' THEN
        reached := CASE WHEN runlane.prune_slots(cutoff, batch) = batch THEN '{}'::text[] END;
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
    END IF;
    UPDATE runlane.retention x SET stage = r.stage, position = reached, due_at = CASE
        WHEN r.stage IS NULL THEN moment + greatest(least(r.keep / 10, '1 hour'), '1 second') ELSE moment END
    WHERE x.single;
    RETURN json_build_object('more', r.stage IS NOT NULL, 'tasks', deleted);
END $$;
