-- Clean-up. A task that ends badly is replayed once more if it has `finally` blocks or undos to run. Meanwhile it goes
-- through the ordinary states and holds its session, and `task.ending` keeps the end that it is bound for.

-- Each call that names an undo, and the status of that undo: null until it has begun.
CREATE FUNCTION runlane.undos(of_task uuid) RETURNS TABLE (kind text, name text, occurrence integer, status text)
LANGUAGE sql STABLE AS $$
    SELECT s.kind, s.name, s.occurrence, (
        SELECT u.status FROM runlane.step u
        WHERE (u.task_id, u.kind, u.name, u.occurrence, u.voided) = (of_task, 'undo', s.name || '#' || s.occurrence, 1, 0))
    FROM runlane.step s
    WHERE s.task_id = of_task AND s.voided = 0 AND s.call ? 'undo'
      AND (s.status = 'done' OR s.status = 'unfinished' AND s.failure IS NULL)  -- a step that was cut short
$$;

-- While an effect is in doubt nothing may run, so the clean-up is owed only once that has been reviewed.
CREATE FUNCTION runlane.owes_cleanup(t runlane.task_row) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN t.attempt > 0 AND t.ending IS NULL AND NOT runlane.has_unknown_effect(t.id)
        AND (t.has_cleanup IS TRUE OR EXISTS (SELECT FROM runlane.undos(t.id)));
END $$;

-- The end that a task is bound for, while it cleans up or may yet have to: once its run has stopped, or its effects in
-- doubt have been reviewed.
CREATE FUNCTION runlane.bound_for(of_task uuid) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT CASE
            WHEN t.ended_at IS NULL THEN t.ending ->> 'state'
            WHEN t.state = 'cancelled' AND t.ending IS NULL AND (t.fence IS NOT NULL OR runlane.has_doubt(t.id) AND (
                t.has_cleanup OR EXISTS (
                    SELECT FROM runlane.step s WHERE s.task_id = t.id AND s.voided = 0 AND s.call ? 'undo')))
            THEN t.state END
        FROM runlane.task_row t WHERE t.id = of_task);
END $$;

-- A running task is cancelled at once, and what it owes is known only when it has stopped. So that one is final
-- already, and its end has been announced.
CREATE FUNCTION runlane.begin_cleanup(of_task uuid, end_state text, message text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    new_ticket bigint := nextval('runlane.ticket');
BEGIN
    PERFORM runlane.drop_open_waits(of_task);
    UPDATE runlane.task_row t SET
        ending = jsonb_strip_nulls(jsonb_build_object(
            'state', end_state, 'error', message, 'deadline', runlane.iso(t.deadline),
            'announced', nullif(t.ended_at IS NOT NULL, false))),
        state = 'queued', error = message, failures = 0, deadline = NULL, due_at = NULL, ended_at = NULL,
        counted_by = runlane.counted_by(t.tenant),
        ticket = CASE WHEN t.session IS NOT NULL AND t.place IS NULL THEN new_ticket ELSE t.ticket END,
        joined_at = CASE WHEN t.session IS NOT NULL AND t.place IS NULL THEN now() ELSE t.joined_at END,
        place = CASE WHEN t.session IS NOT NULL THEN coalesce(t.place, new_ticket) END
    WHERE t.id = of_task;
    PERFORM runlane.offer(ARRAY[of_task]) FROM runlane.task_row t WHERE t.id = of_task AND t.fence IS NULL;  -- else its settle does
    PERFORM runlane.wake_workers();
END $$;

-- The task's error, with how far its undos got. `trouble` is what went wrong in the clean-up itself.
CREATE FUNCTION runlane.report_on_cleanup(t runlane.task_row, trouble text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat_ws(E'\n', t.ending ->> 'error',
        CASE WHEN count(*) > 0 THEN format('Undone: %s of %s.', count(*) FILTER (WHERE u.status = 'done'), count(*)) END
        || coalesce(' Not undone: ' || left(
            string_agg(quote_literal(u.name), ', ') FILTER (WHERE u.status IS DISTINCT FROM 'done'), 1000) || '.', ''),
        'Its clean-up failed: ' || trouble)
    FROM runlane.undos(t.id) u
$$;

-- A retry goes another way than the error did, so what its `except` and `finally` blocks stored is no part of the replay.
-- A step of a `finally` block runs again, and until it has been met a new effect asks a person. An effect always stays.
CREATE FUNCTION runlane.forget_unwinding(of_task uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.step s SET
        voided = CASE WHEN s.call ? 'cleans_up' THEN 0 ELSE s.position END,
        status = CASE WHEN s.call ? 'cleans_up' THEN 'unfinished' ELSE s.status END,
        call = s.call - 'unwound' || CASE WHEN s.call ? 'cleans_up' THEN '{"released": true}'::jsonb ELSE '{}' END,
        arrival = NULL
    WHERE s.task_id = of_task AND s.voided = 0 AND s.status = 'done' AND s.kind IN ('step', 'emit', 'spend', 'sleep')
      AND NOT s.effect AND (s.call ?| '{undo,drawn_at}') IS NOT TRUE AND strpos(s.name, '#') = 0
      AND (s.call ? 'unwound' OR s.position > (
        SELECT e.position FROM runlane.step e WHERE (e.task_id, e.kind, e.voided) = (of_task, 'ending', 0)))
      AND NOT EXISTS (
        SELECT FROM runlane.step x WHERE x.task_id = of_task AND starts_with(x.name, s.name || '#' || s.occurrence || '/'));
END $$;

-- For a retry by hand. What was undone is done again, as a new call with a new key.
CREATE FUNCTION runlane.forget_cleanup(of_task uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.step s SET status = 'undone'
    WHERE s.task_id = of_task AND s.voided = 0
      AND (s.kind, s.name, s.occurrence) IN (
        SELECT u.kind, u.name, u.occurrence FROM runlane.undos(of_task) u WHERE u.status = 'done');
    PERFORM runlane.forget_unwinding(of_task);
    -- The ids that were drawn for those calls alone are drawn anew.
    UPDATE runlane.step d SET voided = d.position
    WHERE d.task_id = of_task AND d.voided = 0 AND d.kind = 'uuid' AND (
        SELECT bool_and(s.status = 'undone') FROM runlane.step s
        WHERE s.task_id = of_task AND s.voided = 0 AND s.position > d.position
          AND (s.call -> 'uuids' ? (d.value #>> '{}') OR s.status = 'undone' AND s.origin = d.origin));
    UPDATE runlane.step s SET voided = s.position
    WHERE s.task_id = of_task AND s.voided = 0 AND (s.kind = 'ending' OR s.kind = 'undo' AND s.status <> 'done');
END $$;
