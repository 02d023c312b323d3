-- The first half of a claim: choose outbox rows that this worker can serve and that no limit holds back.
-- `serves` maps each task name to its policy.

-- The lanes of these queues that have rows, found with one index probe each however deep they are.
CREATE FUNCTION runlane.lanes(queues text[]) RETURNS TABLE (queue text, tenant text, name text, isolated boolean)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE lane AS (
        SELECT first.* FROM unnest(queues) AS q (name) CROSS JOIN LATERAL (
            SELECT o.queue, o.tenant, o.name, o.isolated FROM runlane.outbox o WHERE o.queue = q.name
            ORDER BY o.tenant, o.name, o.isolated LIMIT 1) first
        UNION ALL
        -- Three probes, since a row comparison would walk the whole of the lane that it starts in.
        SELECT following.* FROM lane CROSS JOIN LATERAL (
            (SELECT o.queue, o.tenant, o.name, o.isolated FROM runlane.outbox o
             WHERE NOT lane.isolated AND o.queue = lane.queue AND o.tenant = lane.tenant AND o.name = lane.name
               AND o.isolated > lane.isolated ORDER BY o.isolated LIMIT 1)
            UNION ALL
            (SELECT o.queue, o.tenant, o.name, o.isolated FROM runlane.outbox o
             WHERE o.queue = lane.queue AND o.tenant = lane.tenant AND o.name > lane.name
             ORDER BY o.name, o.isolated LIMIT 1)
            UNION ALL
            (SELECT o.queue, o.tenant, o.name, o.isolated FROM runlane.outbox o
             WHERE o.queue = lane.queue AND o.tenant > lane.tenant ORDER BY o.tenant, o.name, o.isolated LIMIT 1)
            LIMIT 1) following
    )
    SELECT * FROM lane
$$;

-- How many of `wanted` rows of one lane may start; null if another worker holds the tenant's limits just now.
CREATE FUNCTION runlane.lane_room(
    of_tenant text, of_name text, is_isolated boolean, wanted integer, serves jsonb, isolated_room integer,
    leaving uuid[], taken runlane.outbox[]
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    policy jsonb := serves -> of_name;
    max_running integer := (SELECT p.max_running FROM runlane.tenant_policy p WHERE p.tenant = of_tenant);
    allowed integer := wanted;
BEGIN
    IF is_isolated THEN
        wanted := least(wanted, isolated_room - (SELECT count(*) FROM unnest(taken) o WHERE o.isolated));
    END IF;
    IF max_running IS NOT NULL THEN
        allowed := runlane.allowance(of_tenant, NULL, max_running, NULL, leaving, taken);
        wanted := least(wanted, allowed);
    END IF;
    IF policy ?| '{concurrency,rate}' THEN
        allowed := runlane.allowance(
            of_tenant, of_name, (policy ->> 'concurrency')::integer, (policy ->> 'rate')::float8, leaving, taken);
    END IF;
    RETURN CASE WHEN allowed IS NOT NULL THEN greatest(least(wanted, allowed), 0) END;
END $$;

-- The postgres transport. Tenants share the room evenly, starting after the one served last; within a tenant, rows go
-- by priority and then by age. `more` says that another poll at once may find work.
CREATE FUNCTION runlane.take_from_outbox(
    queues text[], serves jsonb, room integer, isolated_room integer, only_isolated boolean, leaving uuid[],
    INOUT served_last text[], OUT taken runlane.outbox[], OUT more boolean
) LANGUAGE plpgsql AS $$
DECLARE
    party record;
    lane record;
    share integer;
    quotas integer[];
    allowed integer;
    got runlane.outbox[];
BEGIN
    taken := '{}';
    more := false;
    FOR party IN
        SELECT l.tenant, l.queue, array_agg(l.name) AS names, array_agg(l.isolated) AS isolations,
            count(*) OVER (ORDER BY ARRAY[l.tenant, l.queue] <= served_last, l.tenant, l.queue
                           ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS parties_left
        FROM runlane.lanes(queues) l WHERE serves ? l.name AND (l.isolated OR NOT only_isolated)
        GROUP BY l.tenant, l.queue ORDER BY parties_left DESC
    LOOP
        share := ceil((room - cardinality(taken))::float8 / party.parties_left);
        quotas := ARRAY[share];
        IF cardinality(party.names) > 1 THEN
            -- Merge the lanes without locking, to learn how much of the share is each one's.
            WITH own AS MATERIALIZED (
                SELECT l.*, coalesce(runlane.lane_room(
                    party.tenant, l.name, l.isolated, share, serves, isolated_room, leaving, taken), 1) AS most
                FROM unnest(party.names, party.isolations) WITH ORDINALITY AS l (name, isolated, number)
            ), best AS MATERIALIZED (
                SELECT own.number, o.priority, o.position FROM own CROSS JOIN LATERAL (
                    SELECT o.priority, o.position FROM runlane.outbox o
                    WHERE o.queue = party.queue AND o.tenant = party.tenant AND o.name = own.name
                      AND o.isolated = own.isolated
                    ORDER BY o.priority DESC, o.position LIMIT own.most) o
                ORDER BY o.priority DESC, o.position LIMIT share
            )
            SELECT array_agg(q.name), array_agg(q.isolated), array_agg(q.quota) INTO party.names, party.isolations, quotas
            FROM (
                SELECT party.names[b.number] AS name, party.isolations[b.number] AS isolated, count(*) AS quota FROM best b
                GROUP BY b.number ORDER BY max(b.priority) DESC, min(b.position)) q;
        END IF;
        FOR lane IN SELECT * FROM unnest(party.names, party.isolations, quotas) AS l (name, isolated, quota) LOOP
            allowed := runlane.lane_room(
                party.tenant, lane.name, lane.isolated, lane.quota, serves, isolated_room, leaving, taken);
            more := more OR allowed IS NULL;
            CONTINUE WHEN coalesce(allowed, 0) = 0;
            WITH removed AS (
                DELETE FROM runlane.outbox r WHERE r.ctid = ANY (ARRAY(
                    SELECT o.ctid FROM runlane.outbox o
                    WHERE o.queue = party.queue AND o.tenant = party.tenant AND o.name = lane.name
                      AND o.isolated = lane.isolated
                    ORDER BY o.priority DESC, o.position LIMIT allowed FOR UPDATE SKIP LOCKED))
                RETURNING r
            )
            SELECT array_agg(removed.r) INTO got FROM removed;
            CONTINUE WHEN got IS NULL;
            taken := taken || got;
            more := more OR cardinality(got) = allowed;
            served_last := ARRAY[party.tenant, party.queue];
        END LOOP;
        EXIT WHEN cardinality(taken) >= room;
    END LOOP;
END $$;
