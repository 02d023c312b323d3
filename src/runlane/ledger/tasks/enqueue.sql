-- Enqueue only inserts. It locks no session, so an application's long transaction never stalls a worker.

-- A task and its outbox row share a transaction (promise 1). A task whose id, key or slot exists is left out.
-- Gives the number written.
CREATE FUNCTION runlane.insert_tasks(tasks json) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    counted text[] := ARRAY(SELECT p.tenant FROM runlane.tenant_policy p WHERE p.max_backlog IS NOT NULL);
    total integer;
BEGIN
    WITH incoming AS MATERIALIZED (
        SELECT n.*, nextval('runlane.ticket') AS ticket,
            nullif(greatest(n.run_at, moment + n.run_at_seconds * interval '1 s', moment), moment) AS due_at
        FROM json_to_recordset(tasks) AS n (
            id uuid, name text, args text, tenant text, session text, key text, queue text, priority integer,
            run_at timestamptz, run_at_seconds float8, deadline timestamptz, deadline_seconds float8,
            budget jsonb, budget_asks boolean, hold_on_failure boolean,
            created_by text, parent_id uuid, budgets uuid[], charged_session text,
            schedule_id text, scheduled_fire_time timestamptz, slot_facts jsonb, traceparent text, goal_id uuid,
            arg_types text, key_space uuid)
    ), written AS (
        INSERT INTO runlane.task_row (
            id, tenant, session, name, queue, key, state, priority, ticket, place, hold_on_failure, counted_by,
            due_at, deadline, created_at, joined_at, created_by, parent_id, budgets, charged_session,
            schedule_id, scheduled_fire_time, slot_facts, traceparent, goal_id, args, arg_types, key_space, skewed)
        SELECT n.id, n.tenant, n.session, n.name, n.queue, n.key,
            CASE WHEN n.due_at IS NULL THEN 'queued' ELSE 'scheduled' END, coalesce(n.priority, 0), n.ticket,
            CASE WHEN n.session IS NOT NULL AND n.due_at IS NULL THEN n.ticket END,
            coalesce(n.hold_on_failure, false), CASE WHEN n.tenant = ANY (counted) THEN pg_current_xact_id()::text::bigint END,
            n.due_at, least(n.deadline, moment + n.deadline_seconds * interval '1 s'), moment, now(), n.created_by, n.parent_id,
            CASE WHEN n.budget IS NULL THEN n.budgets ELSE n.budgets || n.id END, n.charged_session,
            n.schedule_id, n.scheduled_fire_time, n.slot_facts, n.traceparent, n.goal_id, n.args::json, n.arg_types,
            n.key_space, runlane.is_skewed(n.id, moment)
        FROM incoming n
        ON CONFLICT DO NOTHING
        RETURNING id, tenant, session, name, queue, priority, state
    ), offered AS (
        INSERT INTO runlane.outbox (task_id, attempt, priority, isolated, queue, tenant, name, session)
        SELECT w.id, 1, w.priority, false,
            coalesce(w.queue, (SELECT h.queue FROM runlane.handler h WHERE h.name = w.name), 'default'),
            w.tenant, w.name, w.session
        FROM written w WHERE w.state = 'queued'
    ), funded AS (
        INSERT INTO runlane.budget (task_id, tenant, granted, limits, asks)
        SELECT n.id, n.tenant, n.budget, n.budget, coalesce(n.budget_asks, false) FROM incoming n
        WHERE n.budget IS NOT NULL AND (n.id IN (SELECT w.id FROM written w)) IS TRUE
    )
    SELECT count(*) INTO total FROM written;
    IF strpos(tasks::text, '"tags":') > 0 THEN
        PERFORM runlane.insert_tags(tasks);
    END IF;
    RETURN total;
END $$;

-- Args in the payload store are compared by their digest, since each enqueue writes an object of its own.
CREATE FUNCTION runlane.comparable(args json) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN starts_with(args::text, '{ "$payload"') THEN args::jsonb #> '{$payload,same}' ELSE args::jsonb END
$$;

-- Maps the id of each task that lost its key to the id of the winner, or refuses if the two differ.
CREATE FUNCTION runlane.key_winners(tasks json) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    winners json;
    clash text;
BEGIN
    SELECT json_object_agg(n.id, first.id),
        min(format('The key %L already names task %s, which has another name or other args.', n.key, first.id))
            FILTER (WHERE first.name <> n.name
                OR first.restarts IS NULL AND first.deleted_at IS NULL
                AND runlane.comparable(first.args) <> runlane.comparable(n.args::json))
    INTO winners, clash
    FROM json_to_recordset(tasks) AS n (id uuid, name text, args text, tenant text, key text)
    CROSS JOIN LATERAL (
        SELECT t.id, t.name, t.args, t.restarts, t.deleted_at FROM runlane.task_row t WHERE t.tenant = n.tenant AND t.key = n.key LIMIT 1
    ) first
    WHERE first.id <> n.id;
    IF clash IS NOT NULL THEN
        PERFORM runlane.refuse('conflict', clash);
    END IF;
    RETURN winners;
END $$;

-- A commit that was cut short while it waited for a synchronous standby is visible, but not yet safe. So an enqueue
-- that finds its task there writes something all the same, which makes its own commit wait for all before it.
CREATE FUNCTION runlane.await_commits() RETURNS void LANGUAGE sql AS $$
    SELECT setval('runlane.flush', 1)
$$;

-- Safe in the caller's transaction: a refusal comes back as data, with nothing written and the transaction usable.
-- `tenants` are those whose limits have yet to be charged. `only_id` is the task of a batch of one, to describe.
CREATE FUNCTION runlane.enqueue(tasks json, keyed boolean, tenants text[], only_id uuid) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    winners json;
    described json;
BEGIN
    IF EXISTS (
        SELECT FROM runlane.tenant_policy p WHERE p.tenant = ANY (tenants)
        AND num_nonnulls(p.enqueues_per_second, p.session_enqueues_per_second, p.max_backlog) > 0
    ) THEN
        RETURN json_build_object('limited', pg_current_xact_id());
    ELSIF NOT keyed THEN
        PERFORM runlane.insert_tasks(tasks);  -- with no savepoint: many of those slow a long transaction's neighbours
    ELSE
        BEGIN
            IF runlane.insert_tasks(tasks) < json_array_length(tasks) THEN
                winners := runlane.key_winners(tasks);
            END IF;
        EXCEPTION WHEN SQLSTATE 'RL409' THEN
            RETURN json_build_object('conflict', SQLERRM);
        END;
    END IF;
    IF winners IS NOT NULL OR pg_current_xact_id_if_assigned() IS NULL THEN
        PERFORM runlane.await_commits();
    END IF;
    IF only_id IS NOT NULL THEN
        only_id := coalesce((winners ->> only_id::text)::uuid, only_id);
        SELECT to_json(t) INTO described FROM (
            SELECT id, name, tenant, session, state, attempt, result, error, key, queue, priority, created_at,
                created_by, due_at, deadline, ended_at, parent_id, schedule_id, scheduled_fire_time, deleted_at,
                coalesce(restarts, 0) AS restarts, CASE WHEN attempt > 0 THEN runlane.bound_for(id) END AS ending,
                CASE WHEN winners IS NOT NULL THEN runlane.tags_of(id) END AS tags
            FROM runlane.task_row WHERE id = only_id) t;
    END IF;
    RETURN json_build_object('winners', winners, 'task', described);
END $$;

-- On runlane's own connection. The wake-up follows the commit, so that commits can still share a flush.
CREATE PROCEDURE runlane.enqueue_and_wake(
    tasks json, keyed boolean, tenants text[], only_id uuid, INOUT reply json DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    reply := runlane.enqueue(tasks, keyed, tenants, only_id);
    IF reply ->> 'limited' IS NOT NULL THEN
        PERFORM runlane.admit(tasks) WHERE NOT keyed;
        reply := runlane.enqueue(tasks, keyed, NULL, only_id);
        PERFORM runlane.admit(tasks) WHERE keyed AND reply -> 'conflict' IS NULL;
    END IF;
    COMMIT;
    PERFORM runlane.wake_workers();
END $$;

-- When a task that is sent again was first written, or null.
CREATE FUNCTION runlane.written_at(wanted uuid) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := (SELECT t.created_at FROM runlane.task t WHERE t.id = wanted);
BEGIN
    PERFORM runlane.await_commits() WHERE moment IS NOT NULL;
    RETURN runlane.iso(moment);
END $$;

-- Plain tasks are due now, and have small args and no session, key, deadline or budget. Each is one outbox row.
-- The arguments are columns, empty where a task has no value, and null where none has. Gives when they were made, or
-- writes nothing and gives null if one's tenant has limits. A batch that is sent again is left as it is.
CREATE FUNCTION runlane.insert_plain_batch(
    ids uuid[], names text[], tenants text[], args json[], arg_types text[], queues text[], priorities text[],
    creators text[], traceparents text[], may_be_resent boolean
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    -- After a lost reply, the first try may still be under way.
    locked text := CASE WHEN may_be_resent THEN pg_advisory_xact_lock(uuid_hash_extended(ids[1], 0))::text END;
    moment timestamptz := clock_timestamp();
    writer bigint := pg_current_xact_id()::text;
    are_skewed boolean := runlane.is_skewed(ids[1], moment);  -- a batch's ids are made together
BEGIN
    INSERT INTO runlane.outbox (
        task_id, name, tenant, args, arg_types, created_by, traceparent, priority, chose_queue, queue,
        attempt, isolated, ticket, offered_at, offered_by, skewed)
    SELECT n.id, n.name, n.tenant, n.args, nullif(n.arg_types, ''), nullif(n.created_by, ''), nullif(n.traceparent, ''),
        coalesce(nullif(n.priority, '')::integer, 0), (n.queue <> '') IS TRUE,
        coalesce(nullif(n.queue, ''), (SELECT h.queue FROM runlane.handler h WHERE h.name = n.name), 'default'),
        1, false, nextval('runlane.ticket'), moment, writer, are_skewed
    FROM (
        SELECT unnest(ids), unnest(names), unnest(tenants), unnest(insert_plain_batch.args),
            unnest(insert_plain_batch.arg_types), unnest(queues), unnest(priorities), unnest(creators), unnest(traceparents)
    ) AS n (id, name, tenant, args, arg_types, queue, priority, created_by, traceparent)
    WHERE NOT EXISTS (
        SELECT FROM runlane.tenant_policy p WHERE p.tenant = ANY (tenants)
        AND num_nonnulls(p.enqueues_per_second, p.session_enqueues_per_second, p.max_backlog) > 0
    ) AND NOT EXISTS (SELECT FROM runlane.task t WHERE t.id = ids[1]);
    RETURN CASE WHEN FOUND THEN runlane.iso(moment) ELSE runlane.written_at(ids[1]) END;
END $$;

-- The same for one task, to whose cost arrays would add a tenth.
CREATE FUNCTION runlane.insert_plain(
    id uuid, name text, tenant text, args json, arg_types text, queue text, priority integer, created_by text,
    traceparent text
) RETURNS text LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    locked text := pg_advisory_xact_lock(uuid_hash_extended(id, 0));
    moment timestamptz := clock_timestamp();
BEGIN
    INSERT INTO runlane.outbox (
        task_id, name, tenant, args, arg_types, created_by, traceparent, priority, chose_queue, queue,
        attempt, isolated, ticket, offered_at, skewed)
    SELECT id, name, tenant, args, arg_types, created_by, traceparent, coalesce(priority, 0), queue IS NOT NULL,
        coalesce(queue, (SELECT h.queue FROM runlane.handler h WHERE h.name = name), 'default'),
        1, false, nextval('runlane.ticket'), moment, runlane.is_skewed(id, moment)
    WHERE NOT EXISTS (
        SELECT FROM runlane.tenant_policy p WHERE p.tenant = tenant
        AND num_nonnulls(p.enqueues_per_second, p.session_enqueues_per_second, p.max_backlog) > 0
    ) AND NOT EXISTS (SELECT FROM runlane.task t WHERE t.id = id);
    RETURN CASE WHEN FOUND THEN runlane.iso(moment) ELSE runlane.written_at(id) END;
END $$;

-- On runlane's own connection. The first commit does not wait for the disk, so the wake-up's lock on the server is
-- brief, and a worker begins while the caller waits. The second does wait, for both: it writes only to make it do so.
-- No run can start on a task that a crash could lose, since a claim's commit waits for all before it.
CREATE PROCEDURE runlane.enqueue_plain(
    id uuid, name text, tenant text, args json, arg_types text, queue text, priority integer, created_by text,
    traceparent text, wakeup text, INOUT reply text
) LANGUAGE plpgsql AS $$
DECLARE
    ignored text;  -- an assignment costs less than PERFORM
BEGIN
    reply := runlane.insert_plain(id, name, tenant, args, arg_types, queue, priority, created_by, traceparent);
    IF reply IS NOT NULL THEN
        ignored := set_config('synchronous_commit', 'off', true) || runlane.wake_workers(wakeup);
        COMMIT;
        ignored := setval('runlane.flush', 1);
    END IF;
END $$;
