-- The effects of a goal's tasks, set beside each other. A task's journal knows only its own, so without this a later
-- turn, or the step that takes a failed one's place, would act again under a new key.

-- `outcome` is `done`, `under way`, `in doubt`, or null if it was not made, or was undone.
CREATE FUNCTION runlane.effect_standing(e runlane.goal_effect)
RETURNS TABLE (s runlane.step, turn integer, role text, outcome text) LANGUAGE sql STABLE AS $$
    SELECT found.s, w.turn, w.role, CASE
        WHEN t.fence = e.fence AND ((found.s).attempt IS DISTINCT FROM t.attempt OR (found.s).status = 'unknown')
            THEN 'under way'
        WHEN (found.s).status = 'unknown' THEN 'in doubt'
        WHEN (found.s).status IS DISTINCT FROM 'done' OR (found.s).call ?| '{recalled,declined}' OR undo.status = 'done'
            THEN NULL
        WHEN (found.s).call ? 'undo' AND (undo.status IS NOT NULL OR runlane.bound_for(t.id) IS NOT NULL) THEN 'in doubt'
        ELSE 'done' END
    FROM runlane.task_row t JOIN runlane.goal_task w ON w.task_id = e.work_id
    LEFT JOIN LATERAL (  -- also one that a restart has voided
        SELECT x AS s FROM runlane.step x
        WHERE (x.task_id, x.kind, x.name, x.occurrence) = (e.task_id, 'step', e.step, e.occurrence)
          AND (x.call ->> 'key' = e.key OR e.digest = '')
        ORDER BY x.status NOT IN ('done', 'unknown'), x.voided LIMIT 1) found ON true
    LEFT JOIN runlane.stored_call(e.task_id, 'undo', e.step || '#' || e.occurrence, 1) undo ON true
    WHERE t.id = e.task_id OFFSET 0
$$;

-- Whether each of one call's times is the other's, or has moved on as the clock has: it was read at some moment of its
-- turn, and is then as far ahead in both. A whole minute or day is a time that someone chose, unless it is the present.
-- Each has its `digest` and `unit`, and the range of how far `ahead` it may have been.
CREATE FUNCTION runlane.follow_the_clock(one jsonb, other jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT NOT EXISTS (
        SELECT FROM ROWS FROM (
            jsonb_to_recordset(one) AS (digest text, unit integer, ahead numrange),
            jsonb_to_recordset(other) AS (digest text, unit integer, ahead numrange)) p (a, a_unit, a_ahead, b, b_unit, b_ahead)
        WHERE a <> b AND NOT CASE WHEN a_unit > 0 AND b_unit > 0 THEN a_ahead * b_ahead @> 0.0 ELSE a_ahead && b_ahead END)
$$;

-- Gives null if the effect is to be made, and from then on others find it under way. Otherwise it gives the earlier one,
-- and whether that `stands_for` this one with no further question. `journal_digest` is the one that a review shows.
CREATE FUNCTION runlane.claim_goal_effect(wanted uuid, caller jsonb, effect json, journal_digest text) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal(wanted, caller);
    own runlane.goal_effect := json_populate_record(NULL::runlane.goal_effect, effect);
    w runlane.goal_task := runlane.goal_work(own.task_id);
    is_once boolean := own.name = ANY (g.once);
    answer text := (
        SELECT r.answer FROM runlane.step x JOIN runlane.review r ON (r.task_id, r.call) = (x.task_id, runlane.call_id(x))
        WHERE (x.task_id, x.kind, x.name) = (own.task_id, 'stop', 'repeat')
          AND (x.call #>> '{new,key}', x.call #>> '{new,digest}') = (own.key, journal_digest)
        ORDER BY x.position DESC LIMIT 1);
    number bigint;
    earlier record;
BEGIN
    -- A second allows for a time that was cut short, and for this call's way here.
    own.times := (
        SELECT jsonb_agg(x.time || jsonb_build_object('ahead', numrange(
            (x.time ->> 'ahead')::numeric - 1, (x.time ->> 'ahead')::numeric + (x.time ->> 'unit')::integer + 1
                + greatest(extract(epoch FROM clock_timestamp() - t.created_at), 0))) ORDER BY x.place)
        FROM jsonb_array_elements(own.times) WITH ORDINALITY x (time, place), runlane.task_row t WHERE t.id = w.task_id);
    -- Of several calls that are alike, the second stands only for the second.
    SELECT count(*) + 1 INTO number FROM runlane.goal_effect x
    WHERE own.name <> ALL (g.repeatable) AND (x.digest, x.work_id) = (own.digest, w.task_id) AND (x.position >= (
        SELECT y.position FROM runlane.goal_effect y WHERE (y.task_id, y.key) = (own.task_id, own.key))) IS NOT TRUE;
    -- One that kept no arguments is alike by its name, and only a person can say that it is the same.
    -- So it is with one that differs only in the ids that were drawn for it, or in the clock.
    SELECT x.*, alike.*, row_number() OVER (ORDER BY alike.by_name, (alike.e).position) = number AS is_counterpart
    INTO earlier FROM (
        SELECT e, false AS by_name FROM runlane.goal_effect e WHERE e.digest = own.digest
        UNION ALL SELECT e, e.digest = '' OR e.named_digest LIKE '~%'
            OR jsonb_path_query_array(e.times, '$.digest') IS DISTINCT FROM jsonb_path_query_array(own.times, '$.digest')
        FROM runlane.goal_effect e
        WHERE e.named_digest IN (own.named_digest, wanted || own.name) AND e.digest <> own.digest
          AND runlane.follow_the_clock(e.times, own.times)
    ) alike, runlane.effect_standing(alike.e) x
    WHERE own.name <> ALL (g.repeatable) AND answer IS DISTINCT FROM 'go_on' AND x.outcome IS NOT NULL
      AND ((alike.e).task_id, (alike.e).key) <> (own.task_id, own.key)
      -- Within one turn, a task and its children do as their code says, and so do the steps of a plan as it was declared.
      AND (is_once OR (alike.e).work_id <> w.task_id
           AND (x.turn <> w.turn OR w.stands_in OR x.role = 'evaluation' AND w.role = 'evaluation'))
    ORDER BY x.outcome = 'done', alike.by_name, is_counterpart DESC, (alike.e).position LIMIT 1;

    IF earlier.outcome IS NULL OR NOT is_once THEN
        INSERT INTO runlane.goal_effect (
            goal_id, tenant, work_id, task_id, key, step, occurrence, name, digest, named_digest, times, is_tool, fence)
        VALUES (
            wanted, g.tenant, w.task_id, own.task_id, own.key, own.step, own.occurrence, own.name, own.digest,
            own.named_digest, own.times, own.is_tool, CASE WHEN earlier.outcome IS NULL THEN (caller ->> 'fence')::bigint END)
        ON CONFLICT (task_id, key) DO UPDATE SET
            digest = excluded.digest, named_digest = excluded.named_digest, times = excluded.times, fence = excluded.fence;
    END IF;
    RETURN CASE WHEN earlier.outcome IS NOT NULL THEN json_build_object(
        'outcome', earlier.outcome, 'task_id', (earlier.e).task_id, 'turn', earlier.turn, 'by_name', earlier.by_name,
        'but_for_fresh', earlier.by_name AND (earlier.e).digest <> '',
        'value', (earlier.s).value::text, 'types', (earlier.s).types, 'reviewed', (earlier.s).call ? 'reviewed',
        'stands_for', earlier.outcome = 'done' AND (answer IS NOT DISTINCT FROM 'same' OR NOT earlier.by_name AND (
            is_once OR earlier.is_counterpart AND (own.is_tool OR w.stands_in AND earlier.role = 'step' AND (
                SELECT t.ended_at IS NOT NULL AND t.state <> 'succeeded' FROM runlane.task_row t WHERE t.id = (earlier.e).work_id)))))
    END;
END $$;
