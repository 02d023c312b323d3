-- Joins. Reading all its children each time that some end would make a large join quadratic, so it keeps a countdown:
-- it cannot end before `to_end` more children succeed (with no `need`: end), or `to_fail` more fail. Every sibling with
-- an id from `first_child` to `last_child` is counted, so the countdown may run out early, and never late.
-- Only then are the children read, which ends the join or sets its countdown anew.

-- The value that ends a join, or null while it is open. Children that are no longer needed are cancelled.
-- With no `need`, it ends when every child has.
CREATE FUNCTION runlane.join_value(s runlane.step) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    children uuid[] := ARRAY(SELECT json_array_elements_text(s.awaits -> 'children')::uuid);
    need integer := s.awaits ->> 'need';
    succeeded uuid[];
    failed uuid[];
    unfinished uuid[];
    failures json;
    undecided uuid[];
BEGIN
    SELECT coalesce(array_agg(t.id) FILTER (WHERE t.state = 'succeeded'), '{}'),
        array_agg(t.id) FILTER (WHERE t.state <> 'succeeded' AND t.ended_at IS NOT NULL),
        array_agg(t.id) FILTER (WHERE t.ended_at IS NULL),
        array_agg(t.id ORDER BY t.id) FILTER (WHERE t.state <> 'succeeded')  -- one that failed may be retried
    INTO succeeded, failed, unfinished, undecided FROM runlane.task_row t WHERE t.id = ANY (children);
    IF cardinality(succeeded) >= need THEN
        IF unfinished IS NOT NULL THEN
            PERFORM runlane.cancel_tasks(unfinished, 'Its parent no longer needed it.');
        END IF;
        RETURN json_build_object('succeeded', succeeded);
    ELSIF NOT coalesce(cardinality(succeeded || unfinished) < need, unfinished IS NULL) THEN
        UPDATE runlane.step w SET
            to_end = coalesce(need - cardinality(succeeded), cardinality(unfinished)),
            to_fail = cardinality(succeeded || unfinished) - need + 1,
            first_child = undecided[1], last_child = undecided[cardinality(undecided)]
        WHERE (w.task_id, w.kind, w.name, w.occurrence, w.voided) = (s.task_id, s.kind, s.name, s.occurrence, 0);
        RETURN NULL;
    END IF;
    -- A budget that a child was given for itself is no concern of its parent's.
    SELECT coalesce(json_agg(json_build_object(
        'id', t.id, 'name', t.name, 'state', t.state, 'error', left(t.error, 1000),
        'overspent', nullif(t.overspent, t.id))), '[]')
    INTO failures FROM runlane.task_row t WHERE t.id = ANY (failed);
    RETURN CASE WHEN need IS NULL THEN json_build_object('succeeded', succeeded, 'unsuccessful', failures)
                ELSE json_build_object('failed', failures) END;
END $$;

CREATE FUNCTION runlane.count_between(sorted uuid[], low uuid, high uuid) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(width_bucket(high, sorted) - width_bucket(low, sorted), 0)
        + (sorted[width_bucket(low, sorted)] IS NOT DISTINCT FROM low)::integer
$$;

-- The caller holds the parent's lock. A join with no countdown yet, as in a migrated ledger, is read at the next look.
CREATE FUNCTION runlane.count_down(parent uuid, ended uuid[], failed uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.step s SET
        to_end = s.to_end - runlane.count_between(ended, s.first_child, s.last_child)
            + CASE WHEN s.to_fail IS NULL THEN 0 ELSE runlane.count_between(failed, s.first_child, s.last_child) END,
        to_fail = s.to_fail - runlane.count_between(failed, s.first_child, s.last_child)
    WHERE runlane.task_of(s) = parent AND s.status = 'waiting'
      AND (runlane.count_between(ended, s.first_child, s.last_child) > 0 AND s.to_end IS NOT NULL) IS TRUE;
END $$;
