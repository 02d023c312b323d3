-- What its owner does to a goal.

CREATE FUNCTION runlane.pause_goal(wanted uuid, caller jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal_and_tasks(wanted, caller);
BEGIN
    PERFORM runlane.require_live_goal(g);
    IF g.status = 'active' THEN
        PERFORM runlane.mark_goal_paused(g, 'It was paused by hand.', jsonb_build_object('by', caller -> 'account'));
    END IF;
END $$;

CREATE FUNCTION runlane.resume_goal(wanted uuid, caller jsonb, request uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal_and_tasks(wanted, caller);
BEGIN
    IF NOT runlane.admit_goal_request(g, request) THEN
        RETURN;
    ELSIF g.status = 'paused' THEN
        -- Promise 9. The next turn is a retry of one that was cancelled, and would repeat its effect under a new key.
        PERFORM runlane.refuse('conflict', format(
            'An effect of task %1$s may or may not have happened. Run `runlane tasks review %1$s` first.', s.task_id))
        FROM (SELECT x.task_id FROM runlane.step x WHERE x.status = 'unknown' OFFSET 0) s
        WHERE (SELECT t.goal_id = wanted AND t.state = 'cancelled' FROM runlane.task_row t WHERE t.id = s.task_id);
        PERFORM runlane.refuse('conflict', dead_end) FROM runlane.goal_dead_end(g) dead_end
        WHERE dead_end IS NOT NULL AND g.current_task IS NULL AND runlane.goal_exhaustion(g) IS NULL;
        UPDATE runlane.goal SET status = 'active', reason = NULL, failures = 0, course = course - '{idle,refusals}'::text[]
        WHERE id = wanted RETURNING * INTO g;
        PERFORM runlane.note_goal(g, 'resumed', jsonb_build_object('by', caller -> 'account'), request);
        IF g.current_task IS NULL THEN
            PERFORM runlane.continue_goal(g, caller, 0);
        END IF;
    END IF;
    PERFORM runlane.resume_session(g.tenant, g.session);
END $$;

CREATE FUNCTION runlane.cancel_goal(wanted uuid, caller jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal_and_tasks(wanted, caller);
BEGIN
    IF g.status <> 'cancelled' THEN
        PERFORM runlane.require_live_goal(g);
        PERFORM runlane.end_goal(g, 'cancelled', 'It was cancelled.', jsonb_build_object('by', caller -> 'account'));
        PERFORM runlane.cancel_tasks(runlane.unfinished_for_goal(wanted), 'Its goal was cancelled.');
    END IF;
END $$;

-- Gives the gate's objections, which are none if it completed the goal.
CREATE FUNCTION runlane.complete_goal(wanted uuid, caller jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal_and_tasks(wanted, caller);
    objections text[] := '{}';
BEGIN
    IF g.status <> 'completed' THEN
        PERFORM runlane.require_live_goal(g);
        objections := runlane.pass_gate(g, caller);
        IF objections = '{}' THEN
            PERFORM runlane.cancel_tasks(runlane.unfinished_for_goal(wanted), 'Its goal was completed.');
        END IF;
    END IF;
    RETURN objections;
END $$;

-- `changes` holds only the terms to replace. Every edit raises the revision, and so voids all marks and bindings.
CREATE FUNCTION runlane.edit_goal(wanted uuid, caller jsonb, request uuid, expected bigint, changes json) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal_and_tasks(wanted, caller);
BEGIN
    IF NOT runlane.admit_goal_request(g, request) THEN
        RETURN;
    ELSIF expected <> g.revision THEN
        PERFORM runlane.refuse('conflict', format(
            'Goal %s is at revision %s, not %s. Read it again before you edit it.', g.id, g.revision, expected));
    END IF;
    g := json_populate_record(g, changes);
    IF runlane.lacks_evaluator(g) THEN
        PERFORM runlane.refuse('invalid', 'criteria need an evaluator, since nothing else can pass them.');
    ELSIF g.once && g.repeatable THEN
        PERFORM runlane.refuse('invalid', 'An effect cannot be listed under both once and repeatable.');
    END IF;
    UPDATE runlane.goal SET
        revision = revision + 1, title = g.title, criteria = g.criteria, evaluator = g.evaluator,
        max_turns = g.max_turns, max_calls = g.max_calls, cooldown = g.cooldown, once = g.once, repeatable = g.repeatable,
        max_idle_turns = g.max_idle_turns, max_versions = g.max_versions, course = '{}'
    WHERE id = wanted RETURNING * INTO g;
    PERFORM runlane.note_goal(g, 'edited', jsonb_build_object(
        'criteria', g.criteria, 'changed', ARRAY(SELECT json_object_keys(changes)), 'by', caller -> 'account'), request);

    -- The next turn may be waiting already, with a budget that no longer allows it.
    IF runlane.goal_exhaustion(g) IS NOT NULL AND EXISTS (
        SELECT FROM runlane.task_row t JOIN runlane.goal_task w ON w.task_id = g.current_task
        WHERE t.id = g.current_task AND t.attempt = 0 AND w.role = 'turn'
    ) THEN
        PERFORM runlane.end_goal(g, 'exhausted', runlane.goal_exhaustion(g));
        PERFORM runlane.cancel_tasks(ARRAY[g.current_task], 'Its goal had no budget left.');
    END IF;
END $$;
