-- The gate. `pass_gate` is the only routine that completes a goal, and its callers hold the goal's lock.

-- Each criterion with its latest mark, if it has one.
CREATE FUNCTION runlane.goal_criteria(g runlane.goal) RETURNS TABLE (
    id text, sentence text, status text, evidence text, revision bigint, turn integer, task_id uuid
) LANGUAGE sql STABLE AS $$
    SELECT c.key, c.value, CASE
            WHEN m.revision IS NULL THEN 'unmarked' WHEN m.revision <> g.revision THEN 'stale'
            WHEN m.passed THEN 'passed' ELSE 'failed' END,
        m.evidence, m.revision, m.turn, m.task_id
    FROM json_each_text(g.criteria) WITH ORDINALITY AS c (key, value, place) LEFT JOIN LATERAL (
        SELECT * FROM runlane.goal_mark x WHERE x.goal_id = g.id AND x.criterion = c.key COLLATE "C"
        ORDER BY x.evaluation DESC LIMIT 1) m ON true
    ORDER BY c.place
$$;

CREATE FUNCTION runlane.goal_progress(g runlane.goal, moment timestamptz)
RETURNS TABLE (criteria bigint, passed bigint, requirements bigint, bound bigint) LANGUAGE sql STABLE AS $$
    SELECT * FROM (SELECT count(*), count(*) FILTER (WHERE status = 'passed') FROM runlane.goal_criteria(g)) c,
        (SELECT count(*), count(*) FILTER (WHERE status = 'bound') FROM runlane.goal_bindings(g, moment)) r
$$;

-- What stands between the goal and its completion at `moment`, in sentences that say what to recheck.
CREATE FUNCTION runlane.goal_objections(g runlane.goal, moment timestamptz) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('Criterion %L ', c.id) || CASE
            WHEN c.status = 'failed' THEN 'has not passed: ' || left(c.evidence, 500)
            WHEN g.evaluator IS NULL THEN 'cannot pass, since the goal has no evaluator.'
            WHEN c.status = 'stale' THEN format('was marked at revision %s, and the goal is at %s.', c.revision, g.revision)
            ELSE 'has not been marked.' END
        FROM runlane.goal_criteria(g) c WHERE c.status <> 'passed'
    ) || ARRAY(
        SELECT b.reason FROM runlane.goal_bindings(g, moment) b WHERE b.status <> 'bound'
    ) || ARRAY(
        -- Only an unfinished or a cancelled task can have an effect in doubt (promise 9), so a long goal's others go unread.
        SELECT CASE WHEN s.kind = 'stop' THEN format('Task %s has stopped, and awaits review.', s.task_id)
            ELSE format('The effect %L of task %s may or may not have happened, and awaits review.', s.name, s.task_id) END
        FROM runlane.task_row t, LATERAL (
            SELECT x.task_id, x.kind, x.name FROM runlane.step x WHERE runlane.task_of(x) = t.id AND x.status = 'unknown' OFFSET 0) s
        WHERE t.goal_id = g.id AND (t.ended_at IS NULL OR t.state = 'cancelled') LIMIT 10);
END $$;

-- Completes the goal and gives no objection, or records the refusal and gives them all.
CREATE FUNCTION runlane.pass_gate(g runlane.goal, caller jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    objections text[] := array_remove(runlane.goal_objections(g, moment) || runlane.goal_caller_fault(g, caller), NULL);
BEGIN
    IF objections <> '{}' THEN
        PERFORM runlane.note_goal(g, 'refused', jsonb_build_object('recheck', objections, 'caller', caller));
        RETURN objections;
    END IF;
    g.ended_at := moment;
    UPDATE runlane.goal SET recheck = '{}' WHERE id = g.id;
    PERFORM runlane.end_goal(g, 'completed', NULL, jsonb_build_object(
        'caller', caller, 'revision', g.revision,
        'criteria', (
            SELECT coalesce(jsonb_object_agg(c.id, jsonb_build_object('turn', c.turn, 'task_id', c.task_id)), '{}')
            FROM runlane.goal_criteria(g) c),
        'requirements', (
            SELECT coalesce(jsonb_object_agg(b.key, jsonb_build_object(
                'revision', b.revision, 'slot', b.slot, 'version_id', b.version_id, 'generation', b.generation,
                'sha256', b.sha256)), '{}')
            FROM runlane.goal_bindings(g, moment) b)));
    RETURN objections;
END $$;

-- Everything that the gate reads, under the goal's lock. A finished goal is shown as it stood when it ended.
CREATE FUNCTION runlane.goal_snapshot(wanted uuid, caller jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal(wanted, caller);
    moment timestamptz := coalesce(g.ended_at, clock_timestamp());
BEGIN
    RETURN json_build_object(
        'goal', (SELECT to_json(x) FROM (SELECT g.*, runlane.unknown_tasks(g)) x), 'at', moment,
        'criteria', (SELECT coalesce(json_object_agg(c.id, c), '{}') FROM runlane.goal_criteria(g) c),
        'requirements', (SELECT coalesce(json_object_agg(b.key, b), '{}') FROM runlane.goal_bindings(g, moment) b),
        'versions', ARRAY(
            SELECT runlane.describe_version(v) FROM runlane.goal_version v WHERE v.goal_id = wanted
            ORDER BY v.slot, v.generation),
        'objections', CASE WHEN g.status = 'completed' THEN '{}' ELSE runlane.goal_objections(g, moment) END,
        'accepted', (
            SELECT e.details FROM runlane.goal_event e WHERE e.goal_id = wanted AND g.status = 'completed'
            ORDER BY e.position DESC LIMIT 1));
END $$;
