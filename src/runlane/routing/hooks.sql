-- Where routing joins the journal, retention and the test clock, and its own extension point.

-- What else is checked against the routes, as it stands. `routing_stamp` covers it.
CREATE FUNCTION runlane.route_dependents() RETURNS jsonb LANGUAGE sql STABLE AS $$ SELECT '{}'::jsonb $$;

CREATE FUNCTION runlane.step_kinds__routing() RETURNS SETOF text LANGUAGE sql STABLE AS $$ SELECT 'route' $$;

CREATE FUNCTION runlane.on_tasks_deleted__routing(ids uuid[]) RETURNS void LANGUAGE sql AS $$
    DELETE FROM runlane.open_call WHERE task_id BETWEEN ids[1] AND ids[cardinality(ids)] AND task_id IN (SELECT unnest(ids));
    DELETE FROM runlane.receipt WHERE task_id = ANY (ids)
    AND EXISTS (SELECT FROM runlane.receipt WHERE task_id BETWEEN ids[1] AND ids[cardinality(ids)])
$$;

-- The receipts that have no task.
CREATE FUNCTION runlane.retention_stages__routing(current text, after text[], cutoff timestamptz, batch integer)
RETURNS TABLE (stage text, reached text[]) LANGUAGE sql AS $$
    WITH gone AS (
        DELETE FROM runlane.receipt r WHERE current = 'receipts' AND r.id = ANY (ARRAY(
            SELECT x.id FROM runlane.receipt x WHERE x.task_id IS NULL AND x.started_at < cutoff
            AND x.started_at < runlane.cutoff_of(x.tenant) LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING r.id)
    SELECT 'receipts', CASE WHEN count(*) = batch THEN '{}'::text[] END FROM gone
$$;

CREATE FUNCTION runlane.on_skip_ahead__routing(span interval) RETURNS void LANGUAGE sql AS $$
    UPDATE runlane.cooldown SET until = until - span, asked_until = asked_until - span
$$;
