-- Retention, deletion on request, and the test clock.

CREATE FUNCTION runlane.retention_stages__events(current text, after text[], cutoff timestamptz, batch integer)
RETURNS TABLE (stage text, reached text[]) LANGUAGE sql AS $$
    WITH old AS (
        SELECT e.id FROM runlane.event e
        WHERE current = 'events' AND e.id > coalesce(after[1], repeat('0', 32))::uuid AND e.id < runlane.first_id_at(cutoff)
        ORDER BY e.id LIMIT batch
    ), gone AS (
        DELETE FROM runlane.event e
        WHERE e.id = ANY (ARRAY(SELECT id FROM old)) AND (e.committed_by < runlane.cutoff_of(e.tenant)) IS TRUE)
    SELECT 'events', CASE WHEN count(*) = batch THEN ARRAY[max(id::text COLLATE "C")] END FROM old
$$;

CREATE FUNCTION runlane.on_tasks_deleted__events(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM runlane.listener WHERE task_id = ANY (ids)
        AND EXISTS (SELECT FROM runlane.listener WHERE task_id BETWEEN ids[1] AND ids[cardinality(ids)]);
    DELETE FROM runlane.callback WHERE task_id = ANY (ids)
        AND EXISTS (SELECT FROM runlane.callback WHERE task_id BETWEEN ids[1] AND ids[cardinality(ids)]);
END $$;

-- The events that these tasks published or were started by, and those that have these ids. Their keys stay taken.
CREATE FUNCTION runlane.on_erased__events(ids uuid[]) RETURNS void LANGUAGE sql AS $$
    UPDATE runlane.event e SET data = NULL, terms = NULL WHERE e.id = ANY (ids || ARRAY(
        SELECT x.id FROM runlane.event x WHERE x.task_id = ANY (ids)
        UNION SELECT (t.arg_types::json ->> 'event')::uuid FROM runlane.task_row t WHERE t.id = ANY (ids)))
$$;

CREATE FUNCTION runlane.more_remains__events(of_tenant text) RETURNS TABLE (id uuid, tenant text, session text)
LANGUAGE sql STABLE AS $$
    SELECT e.id, e.tenant, NULL FROM runlane.event e WHERE e.tenant = coalesce(of_tenant, e.tenant) AND e.data IS NOT NULL
$$;

CREATE FUNCTION runlane.on_skip_ahead__events(span interval) RETURNS void LANGUAGE sql AS $$
    UPDATE runlane.event SET published_at = published_at - span, committed_by = committed_by - span;
    UPDATE runlane.callback SET expires_at = expires_at - span;
    UPDATE runlane.subscription SET doubted_at = doubted_at - span;
    -- How far back a wait looks is counted from these.
    UPDATE runlane.step SET started_at = started_at - span WHERE status = 'waiting' AND awaits -> 'event' IS NOT NULL;
    UPDATE runlane.task_row SET created_at = created_at - span WHERE EXISTS (SELECT FROM runlane.event);
$$;
