-- Workers, their leases, and the sweep that recovers runs and fires timers.

-- A task enqueued by name goes to its handler's queue, also when it was enqueued before any worker had said which,
-- or before a deploy moved the handler.
CREATE FUNCTION runlane.rehome(serves jsonb, queues text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.outbox o SET queue = runlane.queue_of(NULL, o.name), published_at = NULL
    WHERE o.ctid = ANY (ARRAY(
        SELECT stray.ctid FROM runlane.lanes(queues) l CROSS JOIN LATERAL (
            SELECT x.ctid FROM runlane.outbox x
            WHERE (x.queue, x.tenant, x.name, x.solo) = (l.queue, l.tenant, l.name, l.solo)
              AND (SELECT t.queue IS NULL FROM runlane.task t WHERE t.id = x.task_id)
            FOR UPDATE SKIP LOCKED) stray
        WHERE serves ? l.name AND runlane.queue_of(NULL, l.name) <> l.queue));
END $$;

CREATE FUNCTION runlane.register_worker(
    claimant text, served text[], serves jsonb, slots integer, lease float8
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    former text[] := ARRAY(SELECT h.queue FROM runlane.handler h WHERE serves ? h.name UNION SELECT 'default');
BEGIN
    INSERT INTO runlane.worker (id, queues, names, concurrency, started_at, alive_until)
    VALUES (claimant, served, ARRAY(SELECT jsonb_object_keys(serves)), slots, clock_timestamp(), runlane.from_now(lease))
    ON CONFLICT (id) DO UPDATE SET names = excluded.names;  -- declared agents come and go
    INSERT INTO runlane.handler (name, queue, policy)
    SELECT h.key, h.value ->> 'queue', h.value FROM jsonb_each(serves) h ORDER BY h.key
    ON CONFLICT (name) DO UPDATE SET queue = excluded.queue, policy = excluded.policy;
    PERFORM runlane.rehome(serves, former);
END $$;

-- Extends every lease that the worker holds, and gives their fences. Going by the worker, not by a list, also covers
-- claims whose reply a blocked event loop has not read yet.
CREATE FUNCTION runlane.renew_leases(claimant text, lease float8) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    held uuid[] := ARRAY(
        SELECT t.id FROM runlane.task t WHERE t.id = ANY (ARRAY(SELECT x.id FROM runlane.task x WHERE x.worker = claimant))
        ORDER BY t.id FOR NO KEY UPDATE);
    fences bigint[];
BEGIN
    WITH renewed AS (
        UPDATE runlane.task t
        SET lease_until = CASE WHEN t.timeout_at > clock_timestamp() THEN runlane.from_now(lease) ELSE t.lease_until END
        WHERE t.id = ANY (held)
          AND (t.worker = claimant AND t.lease_until > clock_timestamp()) IS TRUE  -- a lapsed lease is never revived
        RETURNING t.fence
    )
    SELECT coalesce(array_agg(renewed.fence), '{}') INTO fences FROM renewed;
    UPDATE runlane.worker w SET alive_until = runlane.from_now(lease) WHERE w.id = claimant;
    RETURN fences;
END $$;

-- Hands back the worker's runs that it does not know of, such as claims whose reply was lost. They cost no retry.
CREATE FUNCTION runlane.release_strays(claimant text, known bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    strays uuid[] := ARRAY(SELECT t.id FROM runlane.task t WHERE t.worker = claimant AND t.fence <> ALL (known));
BEGIN
    PERFORM runlane.lock_tasks(strays);
    PERFORM runlane.end_run(t.id, 'released') FROM runlane.task t
    WHERE t.id = ANY (strays) AND (t.worker = claimant AND clock_timestamp() < t.lease_until) IS TRUE;  -- else it is lost
    PERFORM runlane.advance(array_agg(t.tenant), array_agg(t.session)) FROM runlane.task t WHERE t.id = ANY (strays);
END $$;

CREATE FUNCTION runlane.retire_worker(claimant text, exiting boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.worker w
    SET alive_until = clock_timestamp(), stopped_at = CASE WHEN exiting THEN clock_timestamp() END
    WHERE w.id = claimant;
END $$;

-- Those of these tasks that can be locked, with their sessions, without waiting for another sweeper.
CREATE FUNCTION runlane.lock_for_sweep(ids uuid[]) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    free uuid[] := ARRAY(
        SELECT t.id FROM runlane.task t WHERE t.id = ANY (ids) AND (t.session IS NULL OR EXISTS (
            SELECT FROM runlane.session s WHERE s.tenant = t.tenant AND s.name = t.session FOR NO KEY UPDATE SKIP LOCKED
        ) OR NOT EXISTS (SELECT FROM runlane.session s WHERE s.tenant = t.tenant AND s.name = t.session)));
BEGIN
    PERFORM runlane.lock_tasks(free);
    RETURN free;
END $$;

-- One bounded batch of lapsed leases, passed deadlines and due timers. Any number of processes may run it.
-- Gives whether more is due, and the fences of this worker's runs that were cancelled.
CREATE FUNCTION runlane.sweep(claimant text, serves jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    batch constant integer := 500;
    moment timestamptz := clock_timestamp();
    departed text[] := runlane.departed();
    lapsed uuid[];
    cancelled bigint[];
    found_ids uuid[];
    due record;
BEGIN
    SELECT (array_agg(t.id) FILTER (WHERE t.lease_until <= moment OR t.worker = ANY (departed)))[:batch],
        array_agg(t.fence) FILTER (WHERE t.state = 'cancelled' AND t.worker = claimant)
    INTO lapsed, cancelled FROM runlane.task t WHERE t.worker IS NOT NULL;
    found_ids := lapsed
        || ARRAY(SELECT t.id FROM runlane.task t WHERE t.due_at <= moment ORDER BY t.due_at, t.ticket LIMIT batch)
        || ARRAY(SELECT t.id FROM runlane.task t WHERE t.deadline <= moment AND t.ended_at IS NULL
                 AND t.state NOT IN ('running', 'needs_review') ORDER BY t.deadline LIMIT batch);
    IF found_ids <> '{}' THEN
        found_ids := runlane.lock_for_sweep(found_ids);
        PERFORM runlane.end_run(t.id, 'lost', format('Worker %s was lost: %s.', t.worker,
            CASE WHEN t.lease_until <= moment THEN 'its lease ran out' ELSE 'its connection closed' END))
        FROM runlane.task t
        WHERE t.id = ANY (found_ids) AND (t.lease_until <= moment OR t.worker = ANY (departed)) IS TRUE;
        PERFORM runlane.expire(found_ids);
        FOR due IN
            SELECT t.id, t.state FROM runlane.task t WHERE t.id = ANY (found_ids) AND (t.due_at <= moment) IS TRUE
            ORDER BY t.due_at, t.ticket
        LOOP
            IF due.state = 'scheduled' THEN
                UPDATE runlane.task t SET state = 'queued', due_at = NULL, ticket = drawn.ticket, joined_at = now(),
                    place = CASE WHEN t.session IS NOT NULL THEN drawn.ticket END
                FROM nextval('runlane.ticket') AS drawn (ticket) WHERE t.id = due.id;
            ELSIF due.state = 'retrying' THEN
                UPDATE runlane.task t SET state = 'queued', due_at = NULL WHERE t.id = due.id;
            ELSE
                PERFORM runlane.wake(due.id);
            END IF;
        END LOOP;
        PERFORM runlane.offer(array_agg(t.id) FILTER (WHERE t.session IS NULL)),
            runlane.advance(array_agg(t.tenant), array_agg(t.session))
        FROM runlane.task t WHERE t.id = ANY (found_ids);
        PERFORM runlane.ring();
    END IF;
    IF departed <> '{}' THEN
        PERFORM runlane.forget_departed(departed);
    END IF;
    IF serves @? '$.*.queue ? (@ != "default")' THEN
        PERFORM runlane.rehome(serves, '{default}');
    END IF;
    RETURN json_build_object(
        'moved', cardinality(found_ids), 'more', cardinality(found_ids) >= batch, 'cancelled', coalesce(cancelled, '{}'));
END $$;

CREATE FUNCTION runlane.unserved(queues text[], serves jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT coalesce(json_agg(json_build_array(l.queue, l.name)), '[]')
        FROM (SELECT DISTINCT x.queue, x.name FROM runlane.lanes(queues) x WHERE NOT serves ? x.name) l
        WHERE NOT EXISTS (
            SELECT FROM runlane.worker w
            WHERE w.alive_until > clock_timestamp() AND l.queue = ANY (w.queues) AND l.name = ANY (w.names)));
END $$;
