-- A worker's poll: settle what has finished and claim what there is room for, in one transaction.

-- Promise 3: only a queued task is claimed. `plain` are those that were only in the outbox, and get their rows here.
CREATE FUNCTION runlane.start_runs(ids uuid[], plain runlane.outbox[], claimant text, serves jsonb, lease float8)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    lease_ends timestamptz := moment + make_interval(secs => lease);
    claim bigint := pg_current_xact_id()::text;
    claims json;
    won uuid[];
    tenants text[];
    creators text[];
    sampled uuid[];  -- a session's row has dead versions too, so few of its claims may write it
BEGIN
    PERFORM runlane.enter_epoch();
    WITH made AS (
        INSERT INTO runlane.task_row AS t (
            id, tenant, name, queue, priority, ticket, created_at, joined_at, created_by, traceparent, args, arg_types,
            skewed, state, attempt, fence, worker, leased_by, started_at, lease_until, timeout_at, max_attempts, hold_on_failure)
        SELECT o.task_id, o.tenant, o.name, CASE WHEN o.chose_queue THEN o.queue END, o.priority, o.ticket, o.offered_at,
            o.offered_at, o.created_by, o.traceparent, o.args, o.arg_types, o.skewed,
            'running', 1, nextval('runlane.fence'), claimant, claim, moment, lease_ends,
            moment + make_interval(secs => (serves -> o.name -> 'timeout')::float8),
            (serves -> o.name -> 'attempts')::integer, serves -> o.name ? 'hold'
        FROM unnest(plain) o
        RETURNING t.id, t.fence, t.attempt, t.failures, t.name, t.tenant, t.session, t.isolated, t.deadline, t.priority,
            t.ticket, t.slot_facts, t.created_by, t.traceparent, t.goal_id, t.arg_types, t.restarts, t.ending,
            t.key_space, t.args::text
    ), resumed AS (
        UPDATE runlane.task_row t SET
            state = 'running', attempt = t.attempt + 1, fence = nextval('runlane.fence'), worker = claimant,
            leased_by = claim, started_at = moment, lease_until = lease_ends,
            place = (SELECT s.floor FROM runlane.session s WHERE s.tenant = t.tenant AND s.name = t.session),
            timeout_at = least(t.deadline, moment + make_interval(
                secs => coalesce(t.slot_facts #> '{policy,timeout}', serves -> t.name -> 'timeout')::float8)),
            max_attempts = coalesce(t.slot_facts #> '{policy,retry,attempts}', serves -> t.name -> 'attempts')::integer,
            hold_on_failure = t.hold_on_failure OR serves -> t.name ? 'hold'
        WHERE t.id = ANY (ids) AND t.state = 'queued' AND (t.deadline > moment) IS NOT FALSE
        RETURNING t.id, t.fence, t.attempt, t.failures, t.name, t.tenant, t.session, t.isolated, t.deadline, t.priority,
            t.ticket, t.slot_facts, t.created_by, t.traceparent, t.goal_id, t.arg_types, t.restarts, t.ending,
            -- The first size is as stored, and may be that of a hundred times as much text.
            t.key_space, CASE WHEN pg_column_size(t.args) < 8192 AND octet_length(t.args::text) < 8192 THEN t.args::text END
    )
    -- A column for each field of `Claim`, which is cheaper to write than rows. A run fetches large arguments itself.
    SELECT json_build_object(
        'task_id', json_agg(s.id), 'fence', json_agg(s.fence), 'attempt', json_agg(s.attempt),
        'failures', json_agg(s.failures), 'name', json_agg(s.name), 'tenant', json_agg(s.tenant),
        'session', json_agg(s.session), 'args', json_agg(s.args), 'isolated', json_agg(s.isolated),
        'seconds_to_deadline', json_agg(extract(epoch FROM s.deadline - moment)),
        'slot', json_agg(s.slot_facts), 'created_by', json_agg(s.created_by),
        'traceparent', json_agg(s.traceparent), 'goal_id', json_agg(s.goal_id), 'arg_types', json_agg(s.arg_types),
        'restarts', json_agg(s.restarts), 'ending', json_agg(s.ending ->> 'state'), 'key_space', json_agg(s.key_space)),
        array_agg(s.id), array_agg(s.tenant), array_agg(s.created_by),
        array_agg(s.id) FILTER (WHERE s.session IS NOT NULL AND hashint8(s.ticket) % 128 = 0)
    INTO claims, won, tenants, creators, sampled FROM (TABLE made UNION ALL TABLE resumed ORDER BY priority DESC, ticket) s;

    IF sampled IS NOT NULL THEN
        PERFORM runlane.raise_floors(sampled);
    END IF;
    IF coalesce(cardinality(won), 0) < cardinality(ids) + cardinality(plain) THEN
        PERFORM runlane.expire(ids);
    END IF;
    IF serves @? '$.*.rate' THEN
        PERFORM runlane.draw(t.tenant, 'starts', t.name, (serves -> t.name -> 'rate')::float8, count(*))
        FROM runlane.task_row t WHERE t.id = ANY (won) AND serves -> t.name ? 'rate'
          AND NOT runlane.resumes_after(t.id, t.attempt - 1)
        GROUP BY t.tenant, t.name;
    END IF;
    RETURN CASE WHEN won IS NOT NULL THEN json_build_object(
        'columns', claims, 'facts', (SELECT json_agg(f) FROM runlane.claim_facts(won, tenants, creators) f)) END;
END $$;

-- `offered` is a broker's envelopes. Without them, it reads the outbox itself, from the lanes that are `known`.
CREATE FUNCTION runlane.settle_and_claim(
    claimant text, queues text[], serves jsonb, lease float8, outcomes json, room integer, isolated_room integer,
    only_isolated boolean, known json, offered json, OUT reply json, OUT wrote_envelopes boolean
) LANGUAGE plpgsql AS $$
DECLARE
    reported uuid[];
    fences bigint[];
    results text[];  -- null for any outcome but a success
    types text[];
    leaving uuid[];  -- those whose outcome comes from their present run, and so frees a place under a limit
    tenants text[];
    sessions text[];
    parents uuid[];
    had_permits boolean;
    taken runlane.outbox[] := '{}';
    plain runlane.outbox[];
    news json;
    more boolean := false;
    has_woken boolean;  -- some envelope is a session's
    loose uuid[];
    refused bigint[];
    chosen uuid[] := '{}';
    eligible uuid[];
    passed_over uuid[];
    claims json;
BEGIN
    IF outcomes::text <> '[]' THEN
        SELECT array_agg(o.id), array_agg(o.fence),
            array_agg(CASE WHEN o.how = 'succeeded' THEN coalesce(o.result, 'null') END), array_agg(o.types),
            array_agg(t.id) FILTER (WHERE runlane.owns(t.fence, t.lease_until, o.fence)),
            array_agg(t.tenant) FILTER (WHERE t.session IS NOT NULL),
            array_agg(t.session) FILTER (WHERE t.session IS NOT NULL),
            array_agg(t.parent_id) FILTER (WHERE t.parent_id IS NOT NULL), bool_or(t.limited)
        INTO reported, fences, results, types, leaving, tenants, sessions, parents, had_permits
        FROM json_to_recordset(outcomes) AS o (id uuid, fence bigint, how text, result text, types text)
        LEFT JOIN LATERAL (
            SELECT t.id, t.fence, t.lease_until, t.tenant, t.session, t.parent_id, t.limited FROM runlane.task_row t
            WHERE t.id = o.id OFFSET 0) t ON true;
    END IF;

    IF offered IS NOT NULL THEN
        taken := runlane.take_offered(offered, serves, isolated_room, only_isolated, leaving);
    ELSIF room > 0 THEN
        SELECT t.taken, t.news, t.more INTO taken, news, more
        FROM runlane.take_from_outbox(known, queues, serves, room, isolated_room, only_isolated, leaving) t;
    END IF;
    SELECT tenants || array_agg(o.tenant) FILTER (WHERE o.session IS NOT NULL),
        sessions || array_agg(o.session) FILTER (WHERE o.session IS NOT NULL), count(o.session) > 0,
        array_agg(o.task_id) FILTER (WHERE o.session IS NULL AND o.ticket IS NULL),
        coalesce(array_agg(o) FILTER (WHERE o.ticket IS NOT NULL), '{}')
    INTO tenants, sessions, has_woken, loose, plain FROM unnest(taken) o;

    -- Claim and settle serialise on the session's row, so a parked task is always seen by the settle before it.
    IF sessions IS NOT NULL THEN
        PERFORM runlane.lock_sessions(tenants, sessions);
    END IF;
    IF coalesce(reported, loose) IS NOT NULL THEN
        -- An envelope for any attempt but the next is a duplicate.
        SELECT coalesce(array_agg(t.id) FILTER (WHERE (t.id, t.attempt + 1) IN (
            SELECT o.task_id, o.attempt FROM unnest(taken) o WHERE o.session IS NULL)), '{}')
        INTO chosen FROM (
            SELECT t.id, t.attempt FROM runlane.task_row t WHERE t.id = ANY (reported || parents || loose)
            ORDER BY t.id FOR NO KEY UPDATE) t;
    END IF;

    wrote_envelopes := false;
    IF reported IS NOT NULL THEN
        SELECT s.refused, s.eventful INTO refused, wrote_envelopes
        FROM runlane.settle(outcomes, reported, fences, results, types) s;
        PERFORM runlane.on_settled(outcomes, refused);
    END IF;

    IF has_woken THEN
        PERFORM runlane.park(taken);
    END IF;
    IF sessions IS NOT NULL THEN
        -- A session's next task starts if its own envelope was taken. Failing that it may skip the outbox, but only
        -- into room that no envelope wanted, and only if no limit has a say: so a long line holds up nobody.
        SELECT chosen || array_agg(n.id) FILTER (WHERE n.admitted),
            array_agg(n.id) FILTER (WHERE NOT n.admitted AND n.free),
            array_agg(n.id) FILTER (WHERE NOT n.admitted AND NOT n.free)
        INTO chosen, eligible, passed_over
        FROM (
            SELECT n.id, (n.id, n.isolated) IN (SELECT o.task_id, o.isolated FROM unnest(taken) o) AS admitted,
                coalesce(offered IS NULL AND NOT (more OR only_isolated OR n.isolated)
                    AND NOT serves -> n.name ?| '{concurrency,rate,process}'
                    AND coalesce(n.queue, serves -> n.name ->> 'queue') = ANY (queues)
                    AND n.tenant NOT IN (SELECT p.tenant FROM runlane.tenant_policy p WHERE p.max_running IS NOT NULL)
                    AND NOT EXISTS (
                        SELECT FROM runlane.pauses_on(coalesce(n.queue, serves -> n.name ->> 'queue'), n.tenant, n.name)),
                    false) AS free
            FROM runlane.next_in_line(tenants, sessions) n OFFSET 0
        ) n;
        room := greatest(room - cardinality(chosen) - cardinality(plain), 0);
        chosen := chosen || eligible[:room];
        passed_over := passed_over || eligible[room + 1:];
        IF passed_over <> '{}' AND runlane.offer(passed_over) > 0 THEN
            wrote_envelopes := true;
        END IF;
    END IF;
    IF cardinality(chosen) + cardinality(plain) > 0 THEN
        claims := runlane.start_runs(chosen, plain, claimant, serves, lease);
    END IF;
    IF had_permits THEN
        wrote_envelopes := (runlane.move_lines()).called > 0 OR wrote_envelopes;
    END IF;

    reply := json_build_object(
        'claims', claims, 'refused', coalesce(refused, '{}'), 'news', news,
        'more', more OR wrote_envelopes,
        'isolated_waiting', EXISTS (
            SELECT FROM runlane.outbox o WHERE o.isolated AND o.queue = ANY (queues) AND serves ? o.name
              AND NOT EXISTS (SELECT FROM runlane.pauses_on(o.queue, o.tenant, o.name) OFFSET 0)));
END $$;

-- Commits before it answers, so a frozen worker that stops reading a long reply holds no lock.
CREATE PROCEDURE runlane.poll(
    claimant text, queues text[], serves jsonb, lease float8, outcomes json, room integer, isolated_room integer,
    only_isolated boolean, known json, offered json, INOUT reply json DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    wrote_envelopes boolean;
BEGIN
    SELECT t.reply, t.wrote_envelopes INTO reply, wrote_envelopes FROM runlane.settle_and_claim(
        claimant, queues, serves, lease, outcomes, room, isolated_room, only_isolated, known, offered) t;
    COMMIT;
    IF wrote_envelopes THEN
        PERFORM runlane.wake_workers();
    END IF;
END $$;
