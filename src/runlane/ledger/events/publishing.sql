-- Publishing only inserts: the event, its subscribers' tasks, and a nudge for the waits. So it locks no task.

CREATE FUNCTION runlane.receipt_for(e runlane.event) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'id', e.id, 'name', e.name, 'tenant', e.tenant, 'key', e.key, 'published_at', runlane.iso(e.published_at),
        'started', e.started, 'outlines', (
            SELECT json_object_agg(h.name, h.parameters) FROM runlane.handler h
            WHERE h.name = ANY (ARRAY(SELECT jsonb_object_keys(e.started)))))
$$;

-- Gives the receipt, or a `conflict`. `limits` says what to do about the tenant's: `charge` them, `skip` them, or `ask`
-- the caller to charge them on another connection, by giving it the `limited` tasks with nothing written.
CREATE FUNCTION runlane.publish(given json, limits text, in_transaction boolean) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    g record;
    e runlane.event;
    tasks json;
    started jsonb;
BEGIN
    SELECT * INTO g FROM json_to_record(given) AS x (
        id uuid, tenant text, name text, key text, data text, published_by text, task_id uuid, traceparent text);
    SELECT * INTO e FROM runlane.event x WHERE x.id = g.id
    UNION ALL SELECT * FROM runlane.event x WHERE (x.tenant, x.name, x.key) = (g.tenant, g.name, g.key);
    IF e.data::jsonb <> g.data::jsonb THEN
        RETURN json_build_object('conflict', format('The key %L already names event %s, which has other data.', e.key, e.id));
    ELSIF e.id IS NOT NULL THEN
        PERFORM runlane.await_commits();
        RETURN runlane.receipt_for(e);
    END IF;

    SELECT json_agg(t), jsonb_object_agg(t.name, t.id) INTO tasks, started FROM (
        SELECT left(g.id::text, 24) || left(encode(sha256(convert_to(g.id || s.task, 'UTF8')), 'hex'), 12) AS id,
            s.task AS name, g.tenant, g.data AS args, g.published_by AS created_by, g.traceparent,
            json_build_object('event', g.id, 'optional', ARRAY(SELECT json_object_keys(g.data::json)))::text AS arg_types
        FROM runlane.subscription s WHERE s.event = g.name) t;
    IF tasks IS NOT NULL AND limits = 'ask' AND EXISTS (SELECT FROM runlane.tenant_policy p WHERE p.tenant = g.tenant) THEN
        RETURN json_build_object('limited', tasks::text, 'writer', pg_current_xact_id());
    END IF;
    INSERT INTO runlane.event (id, tenant, name, key, data, terms, started, published_by, task_id, published_at, committed_by)
    VALUES (g.id, g.tenant, g.name, g.key, g.data::json, runlane.terms_of(runlane.topic_of(g.tenant, g.name), g.data::jsonb),
        coalesce(started, '{}'), g.published_by, g.task_id, clock_timestamp(),
        CASE WHEN in_transaction THEN 'infinity' ELSE clock_timestamp() END)
    ON CONFLICT DO NOTHING RETURNING * INTO e;
    IF NOT FOUND THEN  -- another has just committed it
        RETURN runlane.publish(given, 'skip', in_transaction);
    END IF;
    -- Only now: the key may have waited for an application's transaction, which may need the limits' locks.
    PERFORM runlane.admit(tasks) WHERE tasks IS NOT NULL AND limits = 'charge';
    PERFORM runlane.insert_tasks(tasks) WHERE tasks IS NOT NULL;
    INSERT INTO runlane.nudge (kind, at, id) VALUES ('event', e.published_at, e.id);
    RETURN runlane.receipt_for(e);
END $$;

-- The event and its entry share a transaction, as a child and its entry do. `identity` is that of the entry.
CREATE FUNCTION runlane.publish_from_run(of_task uuid, run bigint, of_name text, number integer, given json, identity jsonb)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    receipt json := runlane.publish(given, 'skip', false);
    t runlane.task_row := runlane.fenced_task(of_task, run);  -- only now, since a key may wait for an application's commit
BEGIN
    PERFORM runlane.refuse('conflict', receipt ->> 'conflict') WHERE receipt -> 'conflict' IS NOT NULL;
    INSERT INTO runlane.step (
        task_id, kind, name, occurrence, tenant, attempt, status, started_at, ended_at, value, digest, origin, call)
    VALUES (t.id, 'publish', of_name, number, t.tenant, t.attempt, 'done', clock_timestamp(), clock_timestamp(),
        receipt -> 'id', identity ->> 'digest', identity ->> 'origin', identity -> 'call')
    ON CONFLICT DO NOTHING;
    RETURN receipt;
END $$;

-- Wakes those whom an event on runlane's own connection concerns, sooner than the next sweep would.
CREATE FUNCTION runlane.follow_up(published_at timestamptz, has_started boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);  -- if a crash undoes this, the nudges are back
    PERFORM runlane.deliver(published_at);
    PERFORM runlane.wake_workers() WHERE has_started;
END $$;
