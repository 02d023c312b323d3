-- What workers and relays tell the ledger about the broker, and about themselves.

-- Says on which queues a worker can receive now. Gives the queues on which some other worker can, and for each
-- dry one the seconds since a relay last had to publish a row again.
CREATE FUNCTION runlane.report_ready(claimant text, ready text[], dry_queues text[], seconds float8) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    IF NOT EXISTS (SELECT FROM runlane.receiver r WHERE r.worker = claimant AND r.queues @> ready) THEN
        PERFORM runlane.wake_workers();
    END IF;
    INSERT INTO runlane.receiver (worker, queues, dry, ready_until)
    VALUES (claimant, ready, dry_queues, runlane.from_now(seconds))
    ON CONFLICT (worker) DO UPDATE SET queues = excluded.queues, dry = excluded.dry, ready_until = excluded.ready_until;
    RETURN json_build_array(
        ARRAY(
            SELECT DISTINCT unnest(r.queues) FROM runlane.receiver r
            WHERE r.worker <> claimant AND r.ready_until > clock_timestamp()),
        (SELECT json_object_agg(q.name, extract(epoch FROM clock_timestamp() - q.copied_at)) FROM runlane.relayed_queue q
         WHERE q.name = ANY (dry_queues) AND q.copied_at IS NOT NULL));
END $$;

-- Only the newest thousand are kept, so a stranger's flood cannot fill the ledger.
CREATE FUNCTION runlane.set_messages_aside(messages json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runlane.set_aside (message_id, received_at, reason, queue, channel, excerpt)
    SELECT m.message_id, clock_timestamp(), m.reason, m.queue, m.channel, m.excerpt
    FROM json_populate_recordset(NULL::runlane.set_aside, messages) m ORDER BY m.message_id
    ON CONFLICT DO NOTHING;
    DELETE FROM runlane.set_aside WHERE ctid = ANY (ARRAY(
        SELECT s.ctid FROM runlane.set_aside s
        WHERE s.received_at <= (SELECT x.received_at FROM runlane.set_aside x ORDER BY 1 DESC OFFSET 1000 LIMIT 1)
        FOR UPDATE SKIP LOCKED));
END $$;

-- Envelopes that no outbox row answered: each is a redelivery, or foreign, or for a task that has moved on.
CREATE FUNCTION runlane.note_unanswered(envelopes json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    foreigners json;
    redelivered text[];
BEGIN
    WITH envelope AS MATERIALIZED (
        SELECT e.*, t.tenant, t.session, t.attempt >= e.attempt AS claimed
        FROM json_to_recordset(envelopes) AS e (task_id uuid, attempt integer) LEFT JOIN LATERAL (
            SELECT t.tenant, t.session, t.attempt FROM runlane.task t WHERE t.id = e.task_id LIMIT 1) t ON true
    ), counted AS (
        INSERT INTO runlane.channel AS c (tenant, session, last_message_at, redeliveries)
        SELECT e.tenant, coalesce(e.session, ''), clock_timestamp(), count(*) FROM envelope e WHERE e.claimed
        GROUP BY 1, 2 ORDER BY 1, 2
        ON CONFLICT (tenant, session) DO UPDATE SET redeliveries = c.redeliveries + excluded.redeliveries
    )
    SELECT json_agg(json_build_object(
        'message_id', format('%s-a%s', e.task_id, e.attempt),
        'reason', 'It names a task that this ledger does not have. Does another ledger use this topic?',
        'excerpt', json_build_object('task_id', e.task_id, 'attempt', e.attempt)::text)),
        ARRAY(SELECT x.tenant FROM envelope x WHERE x.claimed)
    INTO foreigners, redelivered FROM envelope e WHERE e.tenant IS NULL;
    PERFORM runlane.count_up(tenant, 'channel_redeliveries', '{}', count(*)) FROM unnest(redelivered) tenant GROUP BY tenant;
    IF foreigners IS NOT NULL THEN
        PERFORM runlane.set_messages_aside(foreigners);
    END IF;
END $$;

-- A relay's heartbeat, which also forgets what is long over.
CREATE FUNCTION runlane.relay_heartbeat(relay_id text, seconds float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    INSERT INTO runlane.relay (id, alive_until) VALUES (relay_id, runlane.from_now(seconds))
    ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until;
    DELETE FROM runlane.relay WHERE ctid = ANY (ARRAY(
        SELECT r.ctid FROM runlane.relay r WHERE r.alive_until < moment FOR UPDATE SKIP LOCKED));
    DELETE FROM runlane.receiver WHERE ctid = ANY (ARRAY(
        SELECT r.ctid FROM runlane.receiver r WHERE r.ready_until < moment - interval '1 min' FOR UPDATE SKIP LOCKED));
    DELETE FROM runlane.channel WHERE ctid = ANY (ARRAY(
        SELECT c.ctid FROM runlane.channel c WHERE c.last_message_at < moment - interval '1 day'
        ORDER BY c.last_message_at LIMIT 50000 FOR UPDATE SKIP LOCKED));
END $$;

-- The queues that have rows and no live worker on the broker.
CREATE FUNCTION runlane.unreceived_queues() RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT q.name FROM unnest(runlane.queues_with_rows()) AS q (name) WHERE NOT EXISTS (
            SELECT FROM runlane.receiver r JOIN runlane.worker w ON w.id = ANY (ARRAY[r.worker])
            WHERE w.alive_until > clock_timestamp() AND q.name = ANY (w.queues)));
END $$;

-- Those of these attempts whose envelopes may still shut a channel. A lost worker's stay invisible for up to 30 s.
CREATE FUNCTION runlane.still_held(attempts json) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT json_build_array(a.task_id, a.attempt) FROM json_to_recordset(attempts) AS a (task_id uuid, attempt integer)
        WHERE coalesce(
            (SELECT true FROM runlane.task_row t WHERE t.id = a.task_id AND (t.attempt = a.attempt AND t.state = 'running') IS TRUE),
            (SELECT true FROM runlane.outbox o WHERE o.task_id = a.task_id AND o.attempt = a.attempt LIMIT 1),
            (SELECT r.outcome = 'lost' AND r.ended_at > clock_timestamp() - interval '30 s' FROM runlane.past_run r
             WHERE r.task_id = a.task_id AND r.attempt = a.attempt))));
END $$;

CREATE FUNCTION runlane.queues_with_rows() RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT DISTINCT l.queue FROM runlane.lanes(NULL) l ORDER BY 1);
END $$;
