-- The relay's side of the outbox. It reserves rows, publishes them with no lock held, and then stamps them.
--
-- A row is in one of these states, and stays in the outbox until a claim answers it:
--   waiting    not stamped, and `deferred_until` is null or past
--   reserved   `sending`, until `deferred_until`; if the relay dies, it is waiting again from then
--   published  `published_at` is set
--   declined   a worker could not start it: `publications` is 0, until `deferred_until`
--   unsent     its send failed: `sending` is false, until `deferred_until`

-- Longer than a send may take.
CREATE FUNCTION runlane.reservation() RETURNS interval LANGUAGE sql IMMUTABLE AS $$ SELECT interval '12 s' $$;

-- How long a row may go unclaimed beside a worker with room before it is published again. While messages are flowing it is
-- most likely on its way: 10, 20, 40, 80 and then 120 s. Once a worker's poll is dry, the broker has lost or
-- overlooked it: 0.5, 2, 8, 32 and then 120 s. Being as quick under load would swamp the broker with copies.
CREATE FUNCTION runlane.republish_after(publications integer, dry boolean) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT least(CASE WHEN dry THEN 4 ^ least(publications, 5) / 8 ELSE 5 * 2 ^ least(publications, 5) END, 120)
        * interval '1 s'
$$;

-- When the row went on its way to a worker, or null if it is not on its way.
CREATE FUNCTION runlane.sent_at(o runlane.outbox, moment timestamptz) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT coalesce(o.published_at,
        CASE WHEN o.sending AND o.deferred_until > moment THEN o.deferred_until - runlane.reservation() END)
$$;

-- How many more of a tenant's rows (of one name, if given) a limit would let start, after those on their way.
-- It is an estimate and takes no lock, so it never gets in the way of the claim, which decides.
CREATE FUNCTION runlane.headroom(of_tenant text, of_name text, at_once integer, rate float8, moment timestamptz)
RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    RETURN least(2 ^ 30, runlane.left_under_limit(of_tenant, of_name, at_once, rate, NULL)) - (
        SELECT count(*) FROM runlane.outbox o
        WHERE o.publications IS NOT NULL AND o.tenant = of_tenant AND o.name = coalesce(of_name, o.name)
          AND runlane.sent_at(o, moment) IS NOT NULL);
END $$;

-- The free capacity of the workers that can receive on a queue: in all, and for each task name.
CREATE FUNCTION runlane.free_capacity(
    of_queue text, OUT total integer, OUT by_name jsonb, OUT any_dry boolean, OUT all_dry boolean
) LANGUAGE plpgsql AS $$
DECLARE
    busy jsonb := (
        SELECT jsonb_object_agg(b.worker, b.runs)
        FROM (SELECT t.worker, count(*) AS runs FROM runlane.leased() t GROUP BY 1) b);
BEGIN
    WITH ready AS (
        SELECT w.names, of_queue = ANY (r.dry) AS is_dry,
            greatest(w.concurrency - coalesce((busy -> w.id)::integer, 0), 0) AS capacity
        FROM runlane.receiver r JOIN runlane.worker w ON w.id = ANY (ARRAY[r.worker])
        WHERE of_queue = ANY (r.queues) AND least(r.ready_until, w.alive_until) > clock_timestamp()
    )
    SELECT (SELECT coalesce(sum(capacity), 0) FROM ready), jsonb_object_agg(n.name, n.capacity),
        (SELECT bool_or(is_dry) FROM ready), (SELECT bool_and(is_dry) FROM ready)
    INTO total, by_name, any_dry, all_dry
    FROM (SELECT name, sum(capacity) AS capacity FROM ready, unnest(names) AS name GROUP BY 1) n;
END $$;

-- Up to `room` waiting rows, as a postgres worker would take them: tenants in rotation, each by priority and then by age.
-- `capacity` is the room for each name, and `used` is how much of it is gone, with isolated rows counted apart.
CREATE FUNCTION runlane.next_to_publish(
    of_queue text, room integer, capacity jsonb, used jsonb, served_last text, moment timestamptz,
    OUT places tid[], OUT last_tenant text
) LANGUAGE plpgsql AS $$
BEGIN
    WITH lane AS MATERIALIZED (
        SELECT l.tenant, l.name, l.isolated, n.name_room,
            (SELECT runlane.headroom(l.tenant, NULL, p.max_running, NULL, moment) FROM runlane.tenant_policy p
             WHERE p.tenant = l.tenant AND p.max_running IS NOT NULL) AS tenant_room,
            (SELECT runlane.headroom(
                l.tenant, l.name, (h.policy ->> 'concurrency')::integer, (h.policy ->> 'rate')::float8, moment)
             FROM runlane.handler h WHERE h.name = l.name AND h.policy::jsonb ?| '{concurrency,rate}') AS lane_room
        FROM runlane.lanes(ARRAY[of_queue]) l, LATERAL (
            SELECT (capacity -> l.name)::integer - coalesce((used -> (l.isolated || l.name))::integer, 0)) n (name_room)
        WHERE n.name_room > 0 AND (
            SELECT true FROM runlane.outbox o
            WHERE runlane.is_in(o, of_queue, l.tenant, l.name, l.isolated)
              AND o.published_at IS NULL AND (o.deferred_until > moment) IS NOT TRUE
            ORDER BY o.priority DESC, o.position LIMIT 1)
    ), open AS MATERIALIZED (
        SELECT lane.*, dense_rank() OVER (ORDER BY lane.tenant <= served_last COLLATE "C", lane.tenant) AS tenant_rank
        FROM lane WHERE least(lane.tenant_room, lane.lane_room, 1) > 0
    ), share AS MATERIALIZED (
        SELECT ceil(room::float8 / max(open.tenant_rank))::integer AS size FROM open
    ), candidate AS (
        SELECT open.*, o.at, least(open.tenant_room, share.size) AS most,
            row_number() OVER (PARTITION BY open.tenant_rank ORDER BY o.priority DESC, o.position) AS round
        FROM open, share, LATERAL (
            SELECT o.ctid AS at, o.priority, o.position FROM runlane.outbox o
            WHERE runlane.is_in(o, of_queue, open.tenant, open.name, open.isolated)
              AND o.published_at IS NULL AND (o.deferred_until > moment) IS NOT TRUE
            ORDER BY o.priority DESC, o.position LIMIT least(share.size, open.name_room, open.lane_room)) o
        WHERE open.tenant_rank <= room
    ), chosen AS (
        SELECT c.at, c.tenant, c.round, c.tenant_rank FROM (
            SELECT c.*, row_number() OVER (PARTITION BY c.name, c.isolated ORDER BY c.round, c.tenant_rank) AS of_its_name
            FROM candidate c WHERE c.round <= c.most) c
        WHERE c.of_its_name <= c.name_room ORDER BY c.round, c.tenant_rank LIMIT room
    )
    SELECT array_agg(c.at ORDER BY c.round, c.tenant_rank), (array_agg(c.tenant ORDER BY c.round DESC, c.tenant_rank DESC))[1]
    INTO places, last_tenant FROM chosen c;
END $$;

-- One queue's rows to send now: those whose stamp has grown old, and as many new ones as there is room for.
-- So a backlog stays in the ledger, and nothing at all is sent to workers that are merely behind.
CREATE FUNCTION runlane.choose_for_queue(of_queue text, most integer) RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    -- A row that no claim soon answers is lost, or stuck behind a dead worker's lock on its channel.
    -- Up to this many such rows leave their room to others.
    most_stalled constant integer := 256;
    -- A broker overlooks a few messages at a time. When more are late it may be slow, and copies would slow it further.
    -- So no more copies than this await an answer. If they do help, each claim makes room for the next.
    few constant integer := 32;
    moment timestamptz := clock_timestamp();
    served_last text;
    capacity record;
    room integer;
    used jsonb;
    stale tid[];
    fresh record;
BEGIN
    INSERT INTO runlane.relayed_queue (name)
    SELECT of_queue WHERE NOT EXISTS (SELECT FROM runlane.relayed_queue q WHERE q.name = of_queue)
    ON CONFLICT DO NOTHING;
    SELECT q.tenant_served_last INTO served_last FROM runlane.relayed_queue q WHERE q.name = of_queue
    FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT * INTO capacity FROM runlane.free_capacity(of_queue);
    IF capacity.total = 0 THEN
        RETURN NULL;
    END IF;

    WITH relayed AS MATERIALIZED (
        -- Without the queue, which would let the planner walk the backlog in the index of lanes.
        SELECT o.ctid AS at, o.queue, o.name, o.isolated, runlane.sent_at(o, moment) AS sent_at,
            -- While any worker is receiving, late rows may be in the broker's backlog, which more would only lengthen.
            o.publications <= 2 AND runlane.sent_at(o, moment) > moment - runlane.republish_after(1, capacity.all_dry) * 2
                AS expected,
            o.publications = 0 AND o.sending IS NULL AND o.deferred_until > moment AS declined,
            o.published_at, o.publications
        FROM runlane.outbox o WHERE o.publications IS NOT NULL
    ), own AS MATERIALIZED (
        SELECT r.*, r.published_at + runlane.republish_after(
            r.publications, capacity.any_dry AND count(r.sent_at) OVER () <= few) <= moment AS is_stale
        FROM relayed r WHERE r.queue = of_queue AND capacity.by_name ? r.name
    )
    SELECT capacity.total - count(*) FILTER (WHERE expected)
            - greatest(count(*) FILTER (WHERE sent_at IS NOT NULL AND NOT expected) - most_stalled, 0),
        (array_agg(at ORDER BY sent_at) FILTER (WHERE is_stale AND (capacity.by_name -> name)::integer > 0))[
            :least(most, few - count(*) FILTER (
                WHERE publications > 1 AND is_stale IS NOT TRUE AND sent_at > moment - runlane.republish_after(1, false)))],
        (SELECT jsonb_object_agg(u.isolated || u.name, u.size) FROM (
            SELECT isolated, name, count(*) AS size FROM own WHERE expected OR declined GROUP BY 1, 2) u)
    INTO room, stale, used FROM own;

    room := least(room, most - coalesce(cardinality(stale), 0));
    IF room <= 0 THEN
        RETURN stale;
    END IF;
    SELECT * INTO fresh FROM runlane.next_to_publish(of_queue, room, capacity.by_name, used, served_last, moment);
    IF fresh.last_tenant <> served_last THEN
        UPDATE runlane.relayed_queue q SET tenant_served_last = fresh.last_tenant WHERE q.name = of_queue;
    END IF;
    RETURN stale || fresh.places;
END $$;

-- Reserves up to `most` rows of each queue, or what `limits` says for it, and gives what their envelopes hold.
-- Only the first in a session's line is published, so a channel is in order however many relays there are.
CREATE FUNCTION runlane.reserve_envelopes(most integer, limits jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    wanted record;
    places tid[];
    reserved json;
    tenants text[];
    sessions text[];
BEGIN
    FOR wanted IN
        SELECT q.name, coalesce((limits -> q.name)::integer, most) AS most
        FROM (SELECT DISTINCT unnest(r.queues) FROM runlane.receiver r WHERE r.ready_until > clock_timestamp()) q (name)
        WHERE q.name = ANY (runlane.queues_with_rows()) ORDER BY 1
    LOOP
        CONTINUE WHEN wanted.most <= 0;
        places := places || runlane.choose_for_queue(wanted.name, wanted.most);
    END LOOP;
    IF places IS NULL THEN
        RETURN json_build_object('rows', '[]'::json, 'parked', false);
    END IF;

    WITH locked AS MATERIALIZED (
        SELECT o.ctid AS at, o.tenant, o.session, o.session IS NULL OR o.task_id IS NOT DISTINCT FROM (
            SELECT t.id FROM runlane.task_row t
            WHERE t.tenant = o.tenant AND t.session = o.session AND t.place IS NOT NULL ORDER BY t.place LIMIT 1
        ) AS is_head
        FROM runlane.outbox o WHERE o.ctid = ANY (places) FOR UPDATE SKIP LOCKED
    ), marked AS (
        UPDATE runlane.outbox o
        SET sending = true, published_at = NULL, deferred_until = clock_timestamp() + runlane.reservation(),
            publications = coalesce(o.publications, 0) + 1
        WHERE o.ctid = ANY (ARRAY(SELECT l.at FROM locked l WHERE l.is_head))
        RETURNING o.*
    )
    SELECT (
        SELECT json_agg(envelope ORDER BY m.priority DESC, m.position)
        FROM marked m LEFT JOIN LATERAL (
            SELECT t.deadline, t.budgets, t.traceparent, t.args FROM runlane.task t WHERE t.id = m.task_id LIMIT 1
        ) t ON true, LATERAL (
            SELECT m.task_id, m.position, m.publications, m.queue, m.tenant, m.session, m.attempt, t.traceparent,
                (extract(epoch FROM t.deadline) * 1000)::bigint AS deadline_ms,
                (SELECT json_object_agg(l.key, l.value) FROM runlane.budget b, jsonb_each_text(b.limits) l
                 WHERE t.budgets IS NOT NULL AND b.task_id = t.budgets[cardinality(t.budgets)]) AS budget,
                CASE WHEN pg_column_size(t.args) < 1000 THEN
                    CASE WHEN starts_with(t.args::text, '{ "$payload"') THEN t.args -> '$payload' ->> 'key' END
                END AS payload_ref) envelope
    ), array_agg(l.tenant), array_agg(l.session)
    INTO reserved, tenants, sessions FROM locked l WHERE NOT l.is_head;

    IF sessions IS NOT NULL THEN
        PERFORM runlane.lock_sessions(tenants, sessions);
        PERFORM runlane.park(tenants, sessions);
        PERFORM runlane.advance(tenants, sessions);
    END IF;
    RETURN json_build_object('rows', coalesce(reserved, '[]'), 'parked', sessions IS NOT NULL);
END $$;

-- Records how sends ended. `retry_in` is null for one that the broker took.
CREATE FUNCTION runlane.stamp_envelopes(sends json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    WITH still AS MATERIALIZED (
        -- A row that is gone, locked or no longer this reservation's has had its answer from a worker already.
        SELECT o.at, s.retry_in
        FROM json_to_recordset(sends) AS s (task_id uuid, position bigint, publications integer, retry_in float8),
        LATERAL (
            SELECT o.ctid AS at FROM runlane.outbox o
            WHERE o.task_id = s.task_id AND o.position = s.position
              AND (o.sending AND o.publications = s.publications) IS TRUE
            FOR UPDATE SKIP LOCKED) o
    ), taken AS (
        UPDATE runlane.outbox o SET sending = NULL, published_at = moment, deferred_until = NULL
        WHERE o.ctid = ANY (ARRAY(SELECT still.at FROM still WHERE still.retry_in IS NULL))
    )
    UPDATE runlane.outbox o SET sending = false, publications = o.publications - 1,
        deferred_until = moment + (SELECT still.retry_in FROM still WHERE still.at = o.ctid LIMIT 1) * interval '1 s'
    WHERE o.ctid = ANY (ARRAY(SELECT still.at FROM still WHERE still.retry_in IS NOT NULL));

    INSERT INTO runlane.channel AS c (tenant, session, last_message_at, messages, republished)
    SELECT s.tenant COLLATE "C", coalesce(s.session, '') COLLATE "C", moment, count(*),
        count(*) FILTER (WHERE s.publications > 1)
    FROM json_to_recordset(sends) AS s (tenant text, session text, publications integer, retry_in float8)
    WHERE s.retry_in IS NULL GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (tenant, session) DO UPDATE SET last_message_at = moment, messages = c.messages + excluded.messages,
        republished = c.republished + excluded.republished;
    PERFORM runlane.count_up(s.tenant, c.name, '{}', count(*))
    FROM json_to_recordset(sends) AS s (tenant text, publications integer, retry_in float8),
        (VALUES ('channel_messages', 0), ('channel_republished', 1)) c (name, beyond)
    WHERE s.retry_in IS NULL AND s.publications > c.beyond GROUP BY s.tenant, c.name;
END $$;

-- A relay's poll. It commits before it answers, so a frozen relay holds no lock. It does not wait for the disk:
-- if a crash loses a stamp, the row is published once more.
CREATE PROCEDURE runlane.relay_poll(sends json, most integer, limits jsonb, INOUT reply json DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
    IF sends IS NOT NULL THEN
        SET LOCAL synchronous_commit = off;
        PERFORM runlane.stamp_envelopes(sends);
        COMMIT;
    END IF;
    SET LOCAL synchronous_commit = off;
    reply := runlane.reserve_envelopes(most, limits);
    COMMIT;
END $$;
