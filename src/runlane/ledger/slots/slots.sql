-- What becomes of slots. Whoever writes a schedule's slots holds the lock on its row.

CREATE FUNCTION runlane.lock_schedules(ids text[], tenants text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM runlane.schedule s
    WHERE s.id = ANY (ids) AND ((s.id, s.tenant) IN (SELECT * FROM unnest(ids, tenants))) IS TRUE
    ORDER BY s.id, s.tenant FOR NO KEY UPDATE;
END $$;

-- A slot's task has the same id, and so the same idempotency keys, if it fires again after a restore. The id is `proposed`
-- for a trigger or a rerun, and where a schedule that had this name before has used the slot's.
CREATE FUNCTION runlane.slot_task_id(ledger text, tenant text, schedule text, at timestamptz, proposed uuid) RETURNS uuid
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hash text := encode(sha256(convert_to(json_build_array(ledger, tenant, schedule, runlane.iso(at))::text, 'UTF8')), 'hex');
    derived uuid := left(runlane.first_id_at(at)::text, 20) || substr(hash, 1, 15);
BEGIN
    RETURN CASE WHEN at <> date_trunc('second', at) OR EXISTS (SELECT FROM runlane.task_row t WHERE t.id = derived)
        THEN proposed ELSE derived END;
END $$;

-- Writes each entry's slot, and its task or approval. Entries of schedules that are not locked are left out.
-- Promise 2: a task is written only with its slot's row, which is written once, or once more if a backfill runs it.
-- `if_busy` is what an entry does if the schedule has an unfinished task, as it has when the entry `follows` another.
CREATE FUNCTION runlane.record_slots(entries json, locked_ids text[], locked_tenants text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    ledger text := (SELECT o.id FROM runlane.original o WHERE o.single);
    tasks json;
    blocked uuid[];
    moot uuid[];  -- the approvals of slots that a backfill has now run
BEGIN
    WITH judged AS MATERIALIZED (
        SELECT n.*, s.task, s.args, s.queue, s.priority, s.budget, s.goal, CASE
            WHEN n.approval IS NOT NULL THEN 'ask'
            WHEN n.task_id IS NULL THEN 'miss'
            WHEN n.if_busy IS NULL AND s.after IS NULL THEN 'start'
            WHEN n.if_busy IS NOT DISTINCT FROM 'catch up' AND runlane.is_catching_up(s.tenant, s.id) THEN 'block'
            WHEN n.if_busy IN ('block', 'skip') AND (n.follows OR runlane.is_busy(s.tenant, s.id)) THEN n.if_busy
            WHEN s.after IS NOT NULL AND runlane.awaited_schedule(s.tenant, s.after, n.at, n.policy) IS NOT NULL THEN 'block'
            ELSE 'start' END AS action,
            CASE WHEN n.task_id IS NOT NULL THEN runlane.slot_task_id(ledger, n.tenant, n.id, n.at, n.task_id) END AS new_task,
            n.period || jsonb_build_object('schedule', s.id, 'policy', s.policy) AS slot_facts
        FROM json_to_recordset(entries) AS n (
            id text, tenant text, at timestamptz, last timestamptz, count bigint, next timestamptz, period jsonb,
            policy text, reason text, task_id uuid, session text, run_at timestamptz, deadline timestamptz,
            expected_at timestamptz, if_busy text, follows boolean, approval uuid, traceparent text, created_by text,
            key text)
        CROSS JOIN LATERAL (SELECT * FROM runlane.schedule x WHERE (x.id, x.tenant) = (n.id, n.tenant) OFFSET 0) s
        WHERE ((n.id, n.tenant) IN (SELECT * FROM unnest(locked_ids, locked_tenants))) IS TRUE
          AND (n.at >= s.next_slot OR n.policy IN ('backfill', 'trigger', 'rerun'))  -- else a scheduler got there first
          AND ((n.at <= s.pruned_until) IS NOT TRUE OR n.count > 1 OR n.policy = 'rerun'
            OR (runlane.slot_at(n.tenant, n.id, n.at)).count = 1)
    ), written AS (
        INSERT INTO runlane.slot AS l (
            schedule_id, scheduled_fire_time, count, last_fire_time, next_fire_time, tenant, outcome, policy_applied,
            missed_reason, recorded_at, fired_at, task_id, session, run_at, expected_at, approval_id, request, proposed_task)
        SELECT j.id, j.at, coalesce(j.count, 1), coalesce(j.last, j.at), j.next, j.tenant,
            CASE WHEN fires THEN 'fired' WHEN j.action = 'ask' THEN 'asking' ELSE 'missed' END,
            CASE WHEN j.action = 'skip' THEN 'overlap' ELSE j.policy END,
            CASE WHEN j.action = 'skip' THEN 'overlap' ELSE j.reason END,
            moment, CASE WHEN fires THEN moment END, CASE WHEN fires THEN j.new_task END,
            CASE WHEN fires THEN j.session END, j.run_at, j.expected_at, j.approval,
            CASE WHEN j.policy = 'backfill' THEN j.task_id END,
            CASE WHEN j.action = 'ask' THEN json_build_object(
                'id', j.new_task, 'name', j.task, 'args', j.args, 'tenant', j.tenant, 'session', j.session,
                'queue', j.queue, 'priority', j.priority, 'budget', j.budget::json, 'goal', j.goal,
                'traceparent', j.traceparent, 'scheduled_fire_time', j.at, 'slot_facts', j.slot_facts) END
        FROM judged j, LATERAL (SELECT j.action IN ('start', 'block')) f (fires)
        ON CONFLICT (schedule_id, tenant, scheduled_fire_time, count) DO UPDATE SET
            outcome = 'fired', policy_applied = excluded.policy_applied, recorded_at = moment, fired_at = moment,
            task_id = excluded.task_id, session = excluded.session, next_fire_time = excluded.next_fire_time,
            request = excluded.request, proposed_task = NULL
        WHERE excluded.policy_applied = 'backfill' AND l.outcome <> 'fired' AND l.missed_reason <> 'rejected'
        RETURNING l.task_id, l.approval_id
    ), asked AS (
        INSERT INTO runlane.approval (id, tenant, name, details, digest, requested_at)
        SELECT j.approval, j.tenant, 'missed slot', d.details,
            encode(sha256(convert_to(d.details::text, 'UTF8')), 'hex'), moment
        FROM judged j, LATERAL (SELECT json_build_object(
            'schedule', j.id, 'scheduled_fire_time', runlane.iso(j.at),
            'task', j.task, 'args', j.args::json)) d (details)
        WHERE j.action = 'ask' AND (j.approval IN (SELECT w.approval_id FROM written w)) IS TRUE
    )
    SELECT json_agg(t), array_agg(j.new_task) FILTER (WHERE j.action = 'block'),
        ARRAY(SELECT w.approval_id FROM written w WHERE w.approval_id IS NOT NULL AND w.task_id IS NOT NULL)
    INTO tasks, blocked, moot
    FROM judged j, LATERAL (
        SELECT j.new_task AS id, j.task AS name, j.args, j.tenant, j.session, j.queue, j.priority, j.budget::json,
            CASE WHEN j.action = 'block' THEN 'infinity' ELSE j.run_at END AS run_at, j.deadline,
            j.traceparent, j.created_by, j.key, j.id AS schedule_id, j.at AS scheduled_fire_time, j.goal,
            j.slot_facts) t
    WHERE (j.new_task IN (SELECT w.task_id FROM written w WHERE w.task_id IS NOT NULL)) IS TRUE;

    IF tasks IS NOT NULL THEN
        PERFORM runlane.insert_slot_tasks(tasks, blocked);
    END IF;
    PERFORM runlane.withdraw_approvals(moot);
END $$;

-- A backfill's batch, a trigger or a rerun. Gives how many of its slots it fired.
CREATE FUNCTION runlane.fire_by_hand(of_tenant text, wanted text, seen bigint, entries json) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM runlane.schedule s WHERE (s.id, s.tenant) = (wanted, of_tenant) AND s.revision = seen FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM runlane.refuse('conflict', format('Schedule %L was changed meanwhile. Try again.', wanted));
    END IF;
    PERFORM runlane.record_slots(entries, ARRAY[wanted], ARRAY[of_tenant]);
    IF EXISTS (
        SELECT FROM runlane.task_row t
        WHERE t.tenant = of_tenant AND t.key = entries -> 0 ->> 'key' AND t.id <> (entries -> 0 ->> 'task_id')::uuid
    ) THEN
        PERFORM runlane.refuse('conflict', 'Another request took that key meanwhile. Try again.');
    END IF;
    PERFORM runlane.wake_workers();
    RETURN (
        SELECT count(*) FROM json_to_recordset(entries) AS n (at timestamptz, task_id uuid),
            runlane.slot_at(of_tenant, wanted, n.at) l
        WHERE n.task_id IN (l.task_id, l.request));
END $$;

-- A `prompt` slot's approval has been answered or withdrawn.
CREATE FUNCTION runlane.answer_slot() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    asked runlane.slot;
    s runlane.schedule;
    waits boolean;
BEGIN
    SELECT * INTO s FROM runlane.schedule x
    WHERE (x.id, x.tenant) = (SELECT l.schedule_id, l.tenant FROM runlane.slot l WHERE l.approval_id = NEW.id)
    FOR NO KEY UPDATE;
    SELECT * INTO asked FROM runlane.slot l WHERE l.approval_id = NEW.id AND l.outcome = 'asking';
    IF FOUND AND NEW.status = 'approved' THEN
        waits := s.overlap <> 'allow' AND runlane.is_busy(s.tenant, s.id)
            OR runlane.awaited_schedule(s.tenant, s.after, asked.scheduled_fire_time, 'prompt') IS NOT NULL;
        UPDATE runlane.slot l SET
            outcome = 'fired', recorded_at = clock_timestamp(), fired_at = clock_timestamp(), proposed_task = NULL,
            task_id = (asked.proposed_task ->> 'id')::uuid, session = asked.proposed_task ->> 'session'
        WHERE l.approval_id = NEW.id;
        PERFORM runlane.insert_slot_tasks(
            json_build_array(asked.proposed_task::jsonb || jsonb_build_object(
                'schedule_id', s.id, 'run_at', CASE WHEN waits THEN 'infinity' END)),
            CASE WHEN waits THEN ARRAY[(asked.proposed_task ->> 'id')::uuid] END);
    ELSIF FOUND THEN
        UPDATE runlane.slot l SET
            outcome = 'missed', missed_reason = NEW.status, recorded_at = clock_timestamp(), proposed_task = NULL
        WHERE l.approval_id = NEW.id;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER answer_slot AFTER UPDATE OF status ON runlane.approval FOR EACH ROW
WHEN (NEW.task_id IS NULL AND OLD.status = 'pending' AND NEW.status <> 'pending')
EXECUTE FUNCTION runlane.answer_slot();

-- Deletes up to `batch` slots that were decided before `older_than`, and gives how many. Their approvals are kept.
-- A slot stays while its approval is pending, and while its task is unfinished or ended later than that.
-- It also stays while it is the one that another schedule's new slots wait for.
-- `pruned_until` rises in the same transaction, which is what keeps a deleted slot from firing again.
-- `cutoffs` maps tenants to times of their own, which count where they are earlier.
CREATE FUNCTION runlane.prune_slots(older_than timestamptz, batch integer, cutoffs jsonb DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    doomed tid[];
    owners text[];
    tenants text[];
    deleted integer;
BEGIN
    SELECT array_agg(old.ctid), array_agg(old.schedule_id), array_agg(old.tenant) INTO doomed, owners, tenants FROM (
        SELECT l.ctid, l.schedule_id, l.tenant FROM runlane.slot l, least(older_than, (cutoffs ->> l.tenant)::timestamptz) own
        WHERE l.recorded_at < older_than AND l.recorded_at < own AND l.outcome <> 'asking' AND NOT EXISTS (
            SELECT FROM runlane.task_row t WHERE t.id = l.task_id AND (t.ended_at < own) IS NOT TRUE OFFSET 0)
          AND ((l.next_fire_time > older_than) IS NOT TRUE OR NOT EXISTS (
            SELECT FROM runlane.schedule s
            WHERE s.tenant = l.tenant AND s.after IS NOT NULL AND s.removed_at IS NULL AND l.schedule_id = ANY (s.after)))
        ORDER BY l.recorded_at LIMIT batch) old;
    PERFORM runlane.lock_schedules(owners, tenants);
    WITH gone AS (
        DELETE FROM runlane.slot l WHERE l.ctid = ANY (doomed) AND (l.recorded_at < older_than) IS TRUE
        RETURNING l.schedule_id, l.tenant, l.last_fire_time, l.policy_applied
    ), marked AS (
        UPDATE runlane.schedule s SET pruned_until = greatest(s.pruned_until, g.newest)
        FROM (
            SELECT schedule_id, tenant, max(last_fire_time) AS newest FROM gone
            WHERE policy_applied NOT IN ('trigger', 'rerun') GROUP BY 1, 2) g
        WHERE s.id = ANY (ARRAY[g.schedule_id]) AND s.tenant = ANY (ARRAY[g.tenant])
    )
    SELECT count(*) INTO deleted FROM gone;
    RETURN deleted;
END $$;
