-- How a wait finds its event, and an event its waits. Each side has an index, so neither reads what it does not match.
-- A wait for an event is a signal's wait, whose `awaits` has the `event`, a `match` and perhaps a `lookback`.

CREATE FUNCTION runlane.topic_of(tenant text, name text) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(name, hashtextextended(tenant, 0))
$$;

-- A hash for each field that a wait can match.
CREATE FUNCTION runlane.terms_of(topic bigint, data jsonb) RETURNS bigint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT array_agg(jsonb_hash_extended(f.value, hashtextextended(f.key, topic))) FROM jsonb_each(data) f
    WHERE jsonb_typeof(f.value) NOT IN ('object', 'array')
$$;

-- In SQL, since a GIN index needs the bitmap scans that PL/pgSQL routines are installed without.
CREATE FUNCTION runlane.events_with(asked bigint[], most bigint) RETURNS uuid[] LANGUAGE sql STABLE
SET enable_bitmapscan = on AS $$
    SELECT ARRAY(SELECT x.id FROM runlane.event x WHERE x.terms @> asked LIMIT most)
$$;

-- The events that have these terms, if they are few, as for an id. Null if fewer came `since`, as for a status.
-- So a wait costs about as much as the smaller of the two.
CREATE FUNCTION runlane.few_events_with(asked bigint[], of_tenant text, wanted text, since timestamptz) RETURNS uuid[]
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    most bigint := 8;
    ids uuid[];
BEGIN
    WHILE EXISTS (
        SELECT FROM runlane.event x WHERE (x.tenant, x.name) = (of_tenant, wanted) AND x.committed_by >= since OFFSET most
    ) LOOP
        ids := runlane.events_with(asked, most);
        IF cardinality(ids) < most THEN
            RETURN ids;
        END IF;
        most := most * 4;
    END LOOP;
    RETURN NULL;
END $$;

-- Makes a signal of the earliest event that the wait can take, and gives its id. The signal has the event's id, and
-- outlives a restart, so a task gets no event twice.
CREATE FUNCTION runlane.signal_from_event(s runlane.step) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    wanted text := s.awaits ->> 'event';
    match jsonb := s.awaits -> 'match';
    few uuid[];
    since timestamptz;
    task_name text;
    chosen uuid;
BEGIN
    SELECT t.name, coalesce(s.started_at - (s.awaits ->> 'lookback')::float8 * interval '1 s', t.created_at - interval '1 min')
    INTO task_name, since FROM runlane.task_row t WHERE t.id = s.task_id;
    few := runlane.few_events_with(runlane.terms_of(runlane.topic_of(s.tenant, wanted), match), s.tenant, wanted, since);
    INSERT INTO runlane.signal (task_id, id, tenant, name, value, sent_at)
    SELECT s.task_id, e.id, e.tenant, 'event ' || e.name, e.data, e.published_at FROM (
        SELECT * FROM (
            SELECT * FROM runlane.event x WHERE few IS NULL AND (x.tenant, x.name) = (s.tenant, wanted) AND x.committed_by >= since
            UNION ALL SELECT * FROM runlane.event x WHERE x.id = ANY (few) OFFSET 0) x
        WHERE (x.tenant, x.name) = (s.tenant, wanted) AND x.committed_by >= since AND (x.published_at <= s.due_at) IS NOT FALSE
        ORDER BY x.position OFFSET 0) e
    WHERE NOT EXISTS (SELECT FROM runlane.signal g WHERE (g.task_id, g.id) = (s.task_id, e.id) AND g.consumed_at IS NOT NULL OFFSET 0)
      AND e.started ->> task_name IS DISTINCT FROM s.task_id::text AND e.data::jsonb @> match
    LIMIT 1
    ON CONFLICT (task_id, id) DO UPDATE SET consumed_at = NULL  -- a wait that was given up had left it unread
    RETURNING id INTO chosen;
    RETURN chosen;
END $$;

-- Makes these tasks' listeners those of their open waits. The caller holds their locks.
-- An event that commits meanwhile cannot see a new listener, so that one's task is nudged to look again.
CREATE FUNCTION runlane.listen(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH open AS MATERIALIZED (
        SELECT s.task_id, runlane.topic_of(s.tenant, s.awaits ->> 'event') AS topic,
            jsonb_hash_extended((s.awaits -> 'match')::jsonb, 0) AS match,
            ARRAY(SELECT jsonb_object_keys((s.awaits -> 'match')::jsonb)) AS fields
        FROM runlane.step s WHERE runlane.task_of(s) = ANY (ids) AND s.status = 'waiting' AND s.awaits -> 'event' IS NOT NULL
          AND (SELECT t.ended_at IS NULL FROM runlane.task_row t WHERE t.id = s.task_id)
    ), closed AS (
        DELETE FROM runlane.listener l
        WHERE l.task_id = ANY (ids) AND (l.task_id, l.topic, l.match) NOT IN (SELECT o.task_id, o.topic, o.match FROM open o)
    ), added AS (
        INSERT INTO runlane.listener (task_id, topic, match, shape, fields)
        SELECT o.task_id, o.topic, o.match, hashtextextended(o.fields::text, 0), o.fields FROM open o
        ON CONFLICT DO NOTHING RETURNING task_id
    )
    INSERT INTO runlane.nudge (kind, at, id) SELECT 'task', clock_timestamp(), a.task_id FROM added a GROUP BY a.task_id;
END $$;

-- The tasks that listen for an event: one probe for each set of fields that any wait for its name matches on.
CREATE FUNCTION runlane.listeners_for(e runlane.event) RETURNS SETOF uuid LANGUAGE plpgsql STABLE AS $$
DECLARE
    heard bigint := runlane.topic_of(e.tenant, e.name);
    data jsonb := e.data;
    one runlane.listener;
    offered bigint;
BEGIN
    SELECT * INTO one FROM runlane.listener l WHERE l.topic + 0 = heard ORDER BY l.shape LIMIT 1;
    WHILE one.shape IS NOT NULL LOOP
        SELECT jsonb_hash_extended(coalesce(jsonb_object_agg(f, data -> f), '{}'), 0) INTO offered FROM unnest(one.fields) f;
        RETURN QUERY SELECT l.task_id FROM runlane.listener l WHERE (l.topic + 0, l.shape, l.match + 0) = (heard, one.shape, offered);
        SELECT * INTO one FROM runlane.listener l WHERE l.topic + 0 = heard AND l.shape > one.shape ORDER BY l.shape LIMIT 1;
    END LOOP;
END $$;
