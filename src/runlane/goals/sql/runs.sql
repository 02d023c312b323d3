-- What a run reads from its goal and tells it. Every routine here checks the fence (promise 5).

-- What a run is told as it begins. An evaluation keeps the revision that it first saw, since its steps replay
-- judgments of those criteria.
CREATE FUNCTION runlane.briefing(wanted uuid, entering uuid) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    g runlane.goal := (SELECT x FROM runlane.goal x WHERE x.id = wanted);
    w runlane.goal_task := (SELECT x FROM runlane.goal_task x WHERE x.task_id = entering);
BEGIN
    IF w.role = 'evaluation' AND w.revision <> g.revision THEN
        SELECT e.revision, e.details -> 'criteria' INTO g.revision, g.criteria FROM runlane.goal_event e
        WHERE e.goal_id = wanted AND e.revision = w.revision AND e.kind IN ('created', 'edited');
    END IF;
    RETURN json_build_object(
        'role', coalesce(w.role, 'child'), 'turn', coalesce(w.turn, g.turns), 'title', g.title, 'revision', g.revision,
        'criteria', g.criteria, 'recheck', g.recheck, 'last_turn', g.last_turn, 'critique', w.critique,
        'inherits_args', coalesce(w.inherits_args, false), 'reasoner', g.reasoner,
        'seen', (SELECT coalesce(json_object_agg(r.key, json_build_object('slot', r.slot, 'revision', r.revision)), '{}')
                 FROM runlane.goal_requirement r WHERE r.goal_id = wanted),
        'recovered', w.role IS NOT DISTINCT FROM 'turn' AND g.interrupted
            OR (SELECT t.losses > 0 FROM runlane.task_row t WHERE t.id = entering));
END $$;

CREATE FUNCTION runlane.enter_goal(wanted uuid, caller jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal(wanted, caller);
    entering uuid := caller ->> 'task';
BEGIN
    UPDATE runlane.goal_task SET revision = g.revision WHERE task_id = entering AND revision IS NULL;
    UPDATE runlane.goal x SET turns = w.turn FROM runlane.goal_task w
    WHERE x.id = wanted AND w.task_id = entering AND w.turn > g.turns;
    RETURN runlane.briefing(wanted, entering);
END $$;

-- `notes` may hold `asked`, `concession`, `advice`, `choice` and `failure_kind`. They take effect when the task ends.
CREATE FUNCTION runlane.tell_goal(of_task uuid, run bigint, notes json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.fenced_task(of_task, run);
    UPDATE runlane.goal_task w SET
        asked = coalesce(n.asked, w.asked), concession = coalesce(n.concession, w.concession),
        advice = coalesce(n.advice, w.advice), failure_kind = coalesce(n.failure_kind, w.failure_kind),
        choice = coalesce(n.choice, w.choice)
    FROM json_to_record(notes) AS n (asked json, concession text, advice json, failure_kind text, choice text)
    WHERE w.task_id = of_task;
END $$;

-- Keeps one agent's tool receipts for the evaluator, with the turn or the step that it worked for.
CREATE FUNCTION runlane.keep_goal_receipts(wanted uuid, caller jsonb, agent text, kept jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := runlane.fenced_task((caller ->> 'task')::uuid, (caller ->> 'fence')::bigint);
BEGIN
    UPDATE runlane.goal_task w SET receipts = coalesce(w.receipts, '{}') || jsonb_build_object(t.id || ' ' || agent, kept)
    WHERE w.task_id = (runlane.goal_work(t.id)).task_id AND (w.goal_id = wanted) IS TRUE;
END $$;

CREATE FUNCTION runlane.mark_criterion(wanted uuid, caller jsonb, of_criterion text, met boolean, proof text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.require_live_goal(runlane.locked_goal(wanted, caller));
    INSERT INTO runlane.goal_mark (
        goal_id, criterion, evaluation, tenant, task_id, turn, revision, passed, evidence, marked_at)
    SELECT wanted, of_criterion, w.position, w.tenant, w.task_id, w.turn, w.revision, met, proof, clock_timestamp()
    FROM runlane.goal_task w WHERE w.task_id = (caller ->> 'task')::uuid AND w.role = 'evaluation'
    ON CONFLICT (goal_id, criterion, evaluation) DO UPDATE SET
        passed = excluded.passed, evidence = excluded.evidence, marked_at = excluded.marked_at;
    IF NOT FOUND THEN
        PERFORM runlane.refuse('invalid', 'Only the goal''s evaluator may mark a criterion.');
    END IF;
END $$;

-- Counts one model call, once. Gives null, or why it may not be made.
CREATE FUNCTION runlane.count_goal_call(wanted uuid, caller jsonb, of_name text, number integer) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal(wanted, caller);
    t runlane.task_row := (SELECT x FROM runlane.task_row x WHERE x.id = (caller ->> 'task')::uuid);
BEGIN
    IF runlane.stored_value(t.id, 'call', of_name, number) IS NOT NULL THEN
        RETURN NULL;
    ELSIF g.calls >= g.max_calls THEN
        RETURN format('Goal %s has used all of its %s model call(s).', g.id, g.max_calls);
    END IF;
    UPDATE runlane.goal SET calls = calls + 1 WHERE id = wanted AND ended_at IS NULL;
    PERFORM runlane.note_done(t, 'call', of_name, number, to_json(g.calls + 1));
    RETURN NULL;
END $$;

-- What the decision point sees: numbers and flags, and no text. Null unless this task's end decides the goal's next move.
CREATE FUNCTION runlane.goal_standing(wanted uuid, caller jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal(wanted, caller);
    t runlane.task_row := (SELECT x FROM runlane.task_row x WHERE x.id = (caller ->> 'task')::uuid);
    w runlane.goal_task := (SELECT x FROM runlane.goal_task x WHERE x.task_id = t.id);
    evaluated boolean := w.role = 'evaluation';
BEGIN
    IF g.current_task IS DISTINCT FROM t.id OR w.concession IS NOT NULL OR NOT evaluated AND g.evaluator IS NOT NULL THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT json_build_object(
            'turn', w.turn, 'max_turns', g.max_turns, 'calls', g.calls, 'max_calls', g.max_calls, 'cooldown', g.cooldown,
            'revision', g.revision, 'failures', g.failures, 'recovered', t.losses > 0, 'paused', g.status = 'paused',
            'evaluated', evaluated, 'stale', evaluated AND w.revision <> g.revision,
            'reevaluations', CASE WHEN evaluated THEN g.reevaluations ELSE 0 END,
            'completion_asked', runlane.asks_for_completion(t, w.asked) OR evaluated AND g.asked,
            'criteria', p.criteria, 'criteria_passed', p.passed, 'requirements', p.requirements, 'requirements_bound', p.bound)
        FROM runlane.goal_progress(g, clock_timestamp()) p);
END $$;

-- For a reasoner: the stall that this task's end will show, if any.
CREATE FUNCTION runlane.goal_stall(wanted uuid, caller jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    standing json := runlane.goal_standing(wanted, caller);
    g runlane.goal := (SELECT x FROM runlane.goal x WHERE x.id = wanted);
    refusal text[] := CASE WHEN (standing ->> 'completion_asked')::boolean THEN runlane.goal_objections(g, clock_timestamp()) END;
    stall text := runlane.goal_course(g, refusal) ->> 'stall';
BEGIN
    RETURN CASE WHEN standing IS NOT NULL AND stall IS NOT NULL AND refusal IS DISTINCT FROM '{}' THEN json_build_object(
        'goal', g, 'cause', array_to_string(stall || refusal, ' '), 'adaptations_left', runlane.goal_persists_left(g)) END;
END $$;
