-- The facts behind `why`. The functions are stable, so all that one call reads is from one snapshot.
-- They read no backlog: only the head of a line, a count that stops at `most`, and the tasks that are running.

CREATE FUNCTION runlane.line_facts(t runlane.task_row, most integer) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'pause', (
            SELECT json_build_object('reason', s.pause_reason, 'at', runlane.iso(s.paused_at)) FROM runlane.session s
            WHERE s.tenant = t.tenant AND s.name = t.session AND s.paused_at IS NOT NULL),
        'head', (
            SELECT json_build_object('id', h.id, 'name', h.name, 'holds', h.place < h.ticket) FROM runlane.task_row h
            WHERE h.tenant = t.tenant AND h.session = t.session AND h.place < t.place ORDER BY h.place LIMIT 1),
        'ahead', (
            SELECT count(*) FROM (
                SELECT FROM runlane.task_row a WHERE a.tenant = t.tenant AND a.session = t.session AND a.place < t.place
                ORDER BY a.place LIMIT most) counted))
$$;

-- What stands between a queued task and a worker.
CREATE FUNCTION runlane.delivery_facts(t runlane.task_row) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    envelope runlane.outbox;
    declared json := (SELECT h.policy FROM runlane.handler h WHERE h.name = t.name);
    busy jsonb;
    running record;
BEGIN
    SELECT * INTO envelope FROM runlane.outbox o WHERE o.task_id = t.id AND o.attempt = t.attempt + 1 LIMIT 1;
    SELECT jsonb_object_agg(b.worker, b.runs) INTO busy
    FROM (SELECT x.worker, count(*) AS runs FROM runlane.leased() x GROUP BY 1) b;
    SELECT count(*) AS of_tenant, count(*) FILTER (WHERE x.name = t.name) AS of_name INTO running
    FROM runlane.leased() x WHERE x.tenant = t.tenant;
    envelope.queue := coalesce(envelope.queue, runlane.queue_of(t.queue, t.name));
    RETURN json_build_object(
        'queue', envelope.queue, 'published_at', runlane.iso(envelope.published_at),
        'send_failed', envelope.sending IS FALSE,
        'relay_alive', EXISTS (SELECT FROM runlane.relay r WHERE r.alive_until > now()),
        'running_of_tenant', running.of_tenant, 'running_of_name', running.of_name,
        'max_running', (SELECT p.max_running FROM runlane.tenant_policy p WHERE p.tenant = t.tenant),
        'concurrency', declared -> 'concurrency', 'rate', declared -> 'rate',
        'debt', (
            SELECT runlane.debt_now(b, (declared ->> 'rate')::float8) FROM runlane.bucket_of(t.tenant, 'starts', t.name) b),
        'workers', ARRAY(
            SELECT json_build_object(
                'serves', envelope.queue = ANY (w.queues), 'knows', t.name = ANY (w.names), 'capacity', w.concurrency,
                'busy', coalesce(busy -> w.id, '0'), 'on_broker', r.worker IS NOT NULL,
                'subscribed', coalesce(envelope.queue = ANY (r.queues) AND r.ready_until > now(), false))
            FROM runlane.worker w LEFT JOIN runlane.receiver r ON r.worker = w.id WHERE w.alive_until > now()),
        'known_names', ARRAY(SELECT h.name FROM runlane.handler h WHERE declared IS NULL LIMIT 1000)
    )::jsonb || runlane.more_delivery_facts(t);
END $$;

CREATE FUNCTION runlane.wait_facts(s runlane.step) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'kind', s.kind, 'due_at', runlane.iso(s.due_at), 'signal', s.awaits -> 'signal', 'live', s.awaits -> 'live',
        'event', s.awaits -> 'event', 'match', s.awaits -> 'match', 'callback', s.awaits -> 'callback',
        'name', s.name, 'occurrence', s.occurrence, 'effect', s.effect, 'error', left(s.failure ->> 'summary', 1000),
        'tries', coalesce(s.call -> 'tries', '0'), 'deferrals', coalesce(s.call -> 'deferrals', '0'),
        'approval', (
            SELECT json_build_object(
                'id', a.id, 'name', a.name, 'approvers', a.approvers, 'quorum', a.quorum, 'barred', a.barred,
                'requested_at', runlane.iso(a.requested_at),
                'fields', ARRAY(SELECT json_object_keys(a.value_schema -> 'properties')), 'again', a.context -> 'asked again',
                'approved_by', ARRAY(
                    SELECT w.by FROM runlane.approval_answer w WHERE w.approval_id = a.id ORDER BY w.answered_at))
            FROM runlane.approval a WHERE a.id = (s.awaits ->> 'approval')::uuid),
        'children', (
            SELECT json_build_object(
                'need', s.awaits -> 'need', 'total', count(*), 'succeeded', count(*) FILTER (WHERE c.state = 'succeeded'),
                'unfinished', count(*) FILTER (WHERE c.ended_at IS NULL),
                -- One that needs a person explains more than one that is merely at work.
                'example', (array_agg(c.id ORDER BY c.state NOT IN ('needs_review', 'waiting_approval'), c.id)
                    FILTER (WHERE c.ended_at IS NULL))[1])
            FROM runlane.task_row c WHERE c.id = ANY (ARRAY(SELECT json_array_elements_text(s.awaits -> 'children')::uuid))))
$$;

CREATE FUNCTION runlane.task_facts(wanted uuid, most integer) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    t runlane.task_row;
BEGIN
    SELECT * INTO t FROM runlane.task x WHERE x.id = wanted;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    RETURN json_build_object(
        'now', runlane.iso(now()), 'id', t.id, 'name', t.name, 'tenant', t.tenant, 'session', t.session,
        'state', t.state, 'attempt', t.attempt, 'failures', t.failures, 'max_attempts', t.max_attempts,
        'losses', t.losses, 'isolated', t.isolated, 'worker', t.worker, 'error', left(t.error, 1000), 'schedule', t.schedule_id,
        'lease_until', runlane.iso(t.lease_until), 'timeout_at', runlane.iso(t.timeout_at),
        'due_at', runlane.iso(t.due_at), 'deadline', runlane.iso(t.deadline), 'ended_at', runlane.iso(t.ended_at),
        'started_at', (
            SELECT runlane.iso(r.started_at) FROM runlane.task_run r WHERE r.task_id = t.id AND r.attempt = t.attempt),
        'cut', (SELECT r.cut FROM runlane.task_run r WHERE r.task_id = t.id AND r.attempt = t.attempt),
        'ending', runlane.bound_for(t.id), 'cause_of_ending', left(t.ending ->> 'error', 1000),
        'any_worker', EXISTS (SELECT FROM runlane.worker w WHERE w.alive_until > now()),
        'line', runlane.line_facts(t, most),
        'delivery', CASE WHEN t.state = 'queued' THEN runlane.delivery_facts(t) END,
        'earlier_slot', CASE WHEN t.state = 'scheduled' AND t.due_at IS NULL THEN
            coalesce((runlane.first_live(t.tenant, t.schedule_id)).id,
                nullif((runlane.first_blocked(t.tenant, t.schedule_id)).id, t.id)) END,
        'slot', runlane.iso(t.scheduled_fire_time),
        'after', (
            SELECT json_build_object('schedule', other, 'slot', runlane.iso(m.scheduled_fire_time), 'task_id', m.task_id)
            FROM runlane.awaited_by(t) other, runlane.matching_slot(t.tenant, other, t.scheduled_fire_time) m
            WHERE other IS NOT NULL),
        'waits', ARRAY(
            SELECT runlane.wait_facts(s) FROM runlane.step s
            WHERE runlane.task_of(s) = t.id AND s.status = 'waiting' AND (
                t.state IN ('waiting', 'waiting_approval', 'retrying') OR t.lease_until > now() AND s.awaits -> 'live' IS NOT NULL
                AND (SELECT a.status FROM runlane.approval a WHERE a.id = (s.awaits ->> 'approval')::uuid) = 'pending')
            ORDER BY s.position LIMIT 20),
        'has_question', runlane.has_unknown_effect(t.id)
    )::jsonb || runlane.more_task_facts(t);
END $$;
