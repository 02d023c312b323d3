-- Retry and cancel for a batch of tasks that a filter chose earlier. Each gives the reasons for those it left, by id.

-- A changed ticket shows a task that another request has retried since it was chosen, so none is retried twice.
-- Those behind a `stuck` one in its session are passed over, since they would overtake it. The caller says why.
CREATE FUNCTION runlane.retry_batch(ids uuid[], tickets bigint[], request uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    refused jsonb := '{}';
    stuck text[] := '{}';
    chosen record;
BEGIN
    PERFORM runlane.lock_tasks(ids);
    FOR chosen IN
        SELECT c.id, t.ticket = c.ticket OR (t.retry_request = request) IS TRUE AS unchanged,
            CASE WHEN t.session IS NOT NULL THEN json_build_array(t.tenant, t.session)::text END AS line
        FROM unnest(ids, tickets) WITH ORDINALITY AS c (id, ticket, number)
        LEFT JOIN runlane.task_row t ON t.id = ANY (ARRAY[c.id]) ORDER BY c.number
    LOOP
        IF chosen.unchanged IS NOT TRUE THEN
            refused := refused || jsonb_build_object(chosen.id, jsonb_build_object('reason', CASE
                WHEN chosen.unchanged IS NULL THEN 'Retention has deleted it.' ELSE 'It was retried meanwhile.' END));
        ELSIF chosen.line = ANY (stuck) THEN
            refused := refused || jsonb_build_object(chosen.id, NULL);
        ELSE
            BEGIN
                PERFORM runlane.retry(chosen.id, request);
            EXCEPTION WHEN SQLSTATE 'RL409' THEN
                refused := refused || jsonb_build_object(chosen.id, jsonb_build_object('reason', SQLERRM, 'stuck', true));
                stuck := stuck || chosen.line;
            END;
        END IF;
    END LOOP;
    RETURN refused;
END $$;

-- With `of_state`, a task that has left that state is spared. One that is cancelled already counts as done.
CREATE FUNCTION runlane.cancel_batch(ids uuid[], of_state text, clean_up boolean) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.lock_tasks(ARRAY(SELECT f.id FROM runlane.family_of(ids) f));
    PERFORM runlane.cancel_tasks(ARRAY(
        SELECT t.id FROM runlane.task_row t
        WHERE t.id = ANY (ids) AND (t.ended_at IS NULL AND t.state = coalesce(of_state, t.state)) IS TRUE
    ), 'It was cancelled.', clean_up);
    RETURN (
        SELECT coalesce(json_object_agg(c.id, coalesce(
            'It is cleaning up, and will then be ' || runlane.bound_for(t.id) || '.',
            'It is now ' || t.state || '.', 'Retention has deleted it.')), '{}')
        FROM unnest(ids) AS c (id) LEFT JOIN runlane.task_row t ON t.id = ANY (ARRAY[c.id])
        WHERE ('cancelled' IN (t.state, t.ending ->> 'state')) IS NOT TRUE);
END $$;
