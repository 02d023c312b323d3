-- The sweep: what happens to tasks because time has passed.

-- Those of these tasks that can be locked, with their sessions, without waiting for another sweeper.
CREATE FUNCTION runlane.lock_for_sweep(ids uuid[]) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    free uuid[] := ARRAY(
        SELECT t.id FROM runlane.task_row t WHERE t.id = ANY (ids) AND (t.session IS NULL OR EXISTS (
            SELECT FROM runlane.session s WHERE s.tenant = t.tenant AND s.name = t.session FOR NO KEY UPDATE SKIP LOCKED
        ) OR NOT EXISTS (SELECT FROM runlane.session s WHERE s.tenant = t.tenant AND s.name = t.session)));
BEGIN
    PERFORM runlane.lock_tasks(free);
    RETURN free;
END $$;

-- One bounded batch of lapsed leases, passed deadlines and due timers. Any number of processes may run it.
-- Gives how many it took up, whether more is due, and the fences of this worker's runs that were cancelled.
CREATE FUNCTION runlane.sweep(claimant text) RETURNS json LANGUAGE plpgsql AS $$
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
    INTO lapsed, cancelled FROM runlane.leased() t;
    found_ids := lapsed
        || ARRAY(SELECT t.id FROM runlane.task_row t WHERE t.due_at <= moment ORDER BY t.due_at, t.ticket LIMIT batch)
        || ARRAY(SELECT t.id FROM runlane.task_row t WHERE t.deadline <= moment AND t.ended_at IS NULL
                 AND t.state NOT IN ('running', 'needs_review') ORDER BY t.deadline LIMIT batch);
    IF found_ids <> '{}' THEN
        found_ids := runlane.lock_for_sweep(found_ids);
        PERFORM runlane.end_run(t.id, json_build_object('how', 'lost', 'error', format('Worker %s was lost: %s.', t.worker,
            CASE WHEN t.lease_until <= moment THEN 'its lease ran out' ELSE 'its connection closed' END)))
        FROM runlane.task_row t
        WHERE t.id = ANY (found_ids) AND (t.lease_until <= moment OR t.worker = ANY (departed)) IS TRUE;
        PERFORM runlane.expire(found_ids);
        FOR due IN
            SELECT t.id, t.state FROM runlane.task_row t WHERE t.id = ANY (found_ids) AND (t.due_at <= moment) IS TRUE
            ORDER BY t.due_at, t.ticket
        LOOP
            IF due.state = 'scheduled' THEN
                UPDATE runlane.task_row t SET state = 'queued', due_at = NULL, ticket = drawn.ticket, joined_at = now(),
                    place = CASE WHEN t.session IS NOT NULL THEN drawn.ticket END
                FROM nextval('runlane.ticket') AS drawn (ticket) WHERE t.id = due.id;
            ELSIF due.state = 'retrying' THEN
                PERFORM runlane.end_waits(due.id);
                UPDATE runlane.task_row t SET state = 'queued', due_at = NULL WHERE t.id = due.id;
            ELSE
                PERFORM runlane.wake(due.id);
            END IF;
        END LOOP;
        PERFORM runlane.offer(array_agg(t.id) FILTER (WHERE t.session IS NULL)),
            runlane.advance(array_agg(t.tenant), array_agg(t.session))
        FROM runlane.task_row t WHERE t.id = ANY (found_ids);
        PERFORM runlane.wake_workers();
    END IF;
    IF departed <> '{}' THEN
        PERFORM runlane.forget_departed(departed);
    END IF;
    PERFORM runlane.call_the_roll();
    RETURN json_build_object(
        'moved', cardinality(found_ids), 'more', cardinality(found_ids) >= batch, 'cancelled', coalesce(cancelled, '{}'));
END $$;
