-- A goal's life: its start, its owner's edits and its end.
--
-- A goal's lock comes after sessions and tasks, and before budgets. A `caller` is a run, {"task", "fence"}, or else an
-- account, {"account", "admin"}, which is null for whoever holds the database's own credentials.

-- The one place that says who may act on a goal, the gate included. Gives why not, or null. Called under its lock.
CREATE FUNCTION runlane.goal_caller_fault(g runlane.goal, caller jsonb) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF caller ? 'task' THEN
        RETURN CASE WHEN ((caller ->> 'lease_until')::timestamptz > clock_timestamp()) IS NOT TRUE
            THEN 'The run that asked no longer held its lease.' END;
    END IF;
    RETURN CASE WHEN caller ->> 'account' IS NULL THEN NULL
        WHEN runlane.account_bar(g.tenant, caller ->> 'account') IS NOT NULL
        THEN format('The account %L is not enabled.', caller ->> 'account')
        WHEN NOT caller ? 'admin' AND caller ->> 'account' IS DISTINCT FROM g.owner
        THEN format('The account %L does not own the goal.', caller ->> 'account') END;
END $$;

CREATE FUNCTION runlane.locked_goal(wanted uuid, caller jsonb) RETURNS runlane.goal LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task;
    g runlane.goal;
BEGIN
    IF caller ? 'task' THEN
        t := runlane.fenced_task((caller ->> 'task')::uuid, (caller ->> 'fence')::bigint);
        caller := caller || jsonb_build_object('lease_until', CASE WHEN t.goal_id = wanted THEN t.lease_until END);
    END IF;
    SELECT * INTO g FROM runlane.goal WHERE id = wanted FOR NO KEY UPDATE;
    IF FOUND AND runlane.goal_caller_fault(g, caller) IS NULL THEN
        RETURN g;
    ELSIF caller ? 'task' THEN  -- its lease ran out while it waited for the lock
        PERFORM runlane.refuse('fenced', 'lost');
    END IF;
    PERFORM runlane.refuse('not found', format('There is no goal %s.', wanted));
END $$;

-- For whoever may start or cancel the goal's tasks. No turn starts or ends while its session is locked.
CREATE FUNCTION runlane.locked_goal_and_tasks(wanted uuid, caller jsonb) RETURNS runlane.goal LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.lock_sessions(array_agg(s.tenant), array_agg(s.session)) FROM (
        SELECT g.tenant, g.session FROM runlane.goal g WHERE g.id = wanted
        UNION ALL SELECT t.tenant, t.session FROM runlane.task t WHERE t.goal_id = wanted AND t.ended_at IS NULL) s;
    PERFORM runlane.lock_tasks(runlane.unfinished_for_goal(wanted));
    RETURN runlane.locked_goal(wanted, caller);
END $$;

CREATE FUNCTION runlane.unfinished_for_goal(wanted uuid) RETURNS uuid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT t.id FROM runlane.task t WHERE t.goal_id = wanted AND t.ended_at IS NULL);
END $$;

CREATE FUNCTION runlane.require_live_goal(g runlane.goal) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF g.ended_at IS NOT NULL THEN
        PERFORM runlane.refuse('conflict', format('Goal %s is %s, and a finished goal is read-only.', g.id, g.status));
    END IF;
END $$;

CREATE FUNCTION runlane.note_goal(g runlane.goal, what text, facts jsonb DEFAULT '{}', asked uuid DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runlane.goal_event (goal_id, tenant, kind, turn, revision, at, details, request)
    VALUES (g.id, g.tenant, what, g.turns, g.revision, coalesce(g.ended_at, clock_timestamp()),
        jsonb_strip_nulls(facts), asked);
END $$;

CREATE FUNCTION runlane.goal_has_answered(wanted uuid, asked uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM runlane.goal_event e WHERE e.goal_id = wanted AND e.request = asked);
END $$;

-- Makes a task that this transaction wrote the first turn of a new goal, which takes its id, session and options.
CREATE FUNCTION runlane.open_goal(first_turn uuid, terms json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task;
    g runlane.goal;
BEGIN
    UPDATE runlane.task SET goal_id = id WHERE id = first_turn RETURNING * INTO t;
    INSERT INTO runlane.goal (
        id, tenant, session, owner, status, revision, title, criteria, evaluator, max_turns, max_calls, cooldown, task,
        args, queue, priority, deadline, budgets, plan, planner, reasoner, max_adaptations, schedule_id,
        scheduled_fire_time, current_task, created_at)
    SELECT t.id, t.tenant, t.session, t.created_by, 'active', 1, d.title, d.criteria, d.evaluator, d.max_turns,
        d.max_calls, d.cooldown, t.name, t.args, t.queue, t.priority, t.deadline, t.budgets, d.plan, d.planner,
        d.reasoner, d.max_adaptations, t.schedule_id, t.scheduled_fire_time, t.id, t.created_at
    FROM json_to_record(terms) AS d (
        title text, criteria json, evaluator text, max_turns integer, max_calls integer, cooldown float8, plan json,
        planner text, reasoner text, max_adaptations integer)
    RETURNING * INTO g;
    INSERT INTO runlane.goal_task (task_id, goal_id, tenant, role, turn, inherits_args)
    VALUES (t.id, g.id, g.tenant, 'turn', 1, g.plan IS NOT NULL);
    INSERT INTO runlane.goal_requirement (goal_id, key, tenant, revision, slot, fields)
    SELECT g.id, r.key, g.tenant, 1, r.value ->> 'slot', ARRAY(SELECT json_array_elements_text(r.value -> 'fields'))
    FROM json_each(terms -> 'requirements') r;
    PERFORM runlane.note_goal(g, 'created', jsonb_build_object('criteria', g.criteria, 'by', g.owner));
END $$;

-- Gives the goal's id, which is an earlier goal's if that has the first turn's key.
CREATE FUNCTION runlane.create_goal(first_turn json, terms json) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    wanted uuid := first_turn ->> 'id';
BEGIN
    IF NOT EXISTS (SELECT FROM runlane.goal g WHERE g.id = wanted) THEN
        PERFORM runlane.admit(json_build_array(first_turn));
        IF runlane.insert_tasks(json_build_array(first_turn)) = 1 THEN
            PERFORM runlane.open_goal(wanted, terms);
            PERFORM runlane.wake_workers();
        ELSIF first_turn ->> 'key' IS NOT NULL THEN
            wanted := coalesce((runlane.key_winners(json_build_array(first_turn)) ->> wanted::text)::uuid, wanted);
            -- An edited goal no longer shows the terms that it was created with.
            IF NOT EXISTS (
                SELECT FROM runlane.goal g
                WHERE g.id = wanted AND g.owner IS NOT DISTINCT FROM first_turn ->> 'created_by'
                    AND (g.revision > 1 OR g.title = terms ->> 'title')
            ) THEN
                PERFORM runlane.refuse('conflict', format(
                    'The key %L already names %s, which is no goal of this title and owner.', first_turn ->> 'key', wanted));
            END IF;
        END IF;
    END IF;
    RETURN wanted;
END $$;

-- For the tasks that a schedule has just fired. Those that carry a goal's terms become its first turn.
CREATE FUNCTION runlane.open_scheduled_goals(tasks json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.open_goal(n.id, n.goal::json) FROM json_to_recordset(tasks) AS n (id uuid, goal text)
    WHERE n.goal IS NOT NULL AND EXISTS (SELECT FROM runlane.task t WHERE t.id = n.id OFFSET 0);
END $$;

-- `g.ended_at`, if set, is the moment at which the gate judged it. The caller holds the goal's session.
CREATE FUNCTION runlane.end_goal(g runlane.goal, how text, why text, facts jsonb DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.goal SET
        status = how, reason = why, ended_at = coalesce(g.ended_at, clock_timestamp()), current_task = NULL, asked = false
    WHERE id = g.id RETURNING * INTO g;
    PERFORM runlane.note_goal(g, how, facts || jsonb_build_object('reason', why));
    UPDATE runlane.session s SET paused_at = NULL, pause_reason = NULL
    WHERE s.tenant = g.tenant AND s.name = g.session AND s.pause_reason = 'its goal is paused';
    IF g.schedule_id IS NOT NULL THEN
        INSERT INTO runlane.schedule_nudge (schedule_id) VALUES (g.schedule_id);
    END IF;
END $$;

-- Its session is paused too, so a run in progress goes on to its end and no other attempt starts.
CREATE FUNCTION runlane.hold_goal(g runlane.goal, why text, facts jsonb DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.goal SET status = 'paused', reason = why WHERE id = g.id;
    PERFORM runlane.pause_session(g.tenant, g.session, 'its goal is paused');
    PERFORM runlane.note_goal(g, 'paused', facts || jsonb_build_object('reason', why));
END $$;

CREATE FUNCTION runlane.pause_goal(wanted uuid, caller jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal_and_tasks(wanted, caller);
BEGIN
    PERFORM runlane.require_live_goal(g);
    IF g.status = 'active' THEN
        PERFORM runlane.hold_goal(g, 'It was paused by hand.', jsonb_build_object('by', caller -> 'account'));
    END IF;
END $$;

CREATE FUNCTION runlane.resume_goal(wanted uuid, caller jsonb, request uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal_and_tasks(wanted, caller);
BEGIN
    IF runlane.goal_has_answered(wanted, request) THEN
        RETURN;
    END IF;
    PERFORM runlane.require_live_goal(g);
    IF g.status = 'paused' THEN
        -- Promise 9. The next turn is a retry of one that was cancelled, and would repeat its effect under a new key.
        PERFORM runlane.refuse('conflict', format(
            'An effect of task %1$s may or may not have happened. Run `runlane tasks review %1$s` first.', s.task_id))
        FROM (SELECT x.task_id FROM runlane.step x WHERE x.status = 'unknown' OFFSET 0) s
        WHERE (SELECT t.goal_id = wanted AND t.state = 'cancelled' FROM runlane.task t WHERE t.id = s.task_id);
        UPDATE runlane.goal SET status = 'active', reason = NULL, failures = 0 WHERE id = wanted RETURNING * INTO g;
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
    IF runlane.goal_has_answered(wanted, request) THEN
        RETURN;
    END IF;
    PERFORM runlane.require_live_goal(g);
    IF expected <> g.revision THEN
        PERFORM runlane.refuse('conflict', format(
            'Goal %s is at revision %s, not %s. Read it again before you edit it.', g.id, g.revision, expected));
    END IF;
    g := json_populate_record(g, changes);
    UPDATE runlane.goal SET
        revision = revision + 1, title = g.title, criteria = g.criteria, evaluator = g.evaluator,
        max_turns = g.max_turns, max_calls = g.max_calls, cooldown = g.cooldown
    WHERE id = wanted RETURNING * INTO g;
    PERFORM runlane.note_goal(g, 'edited', jsonb_build_object(
        'criteria', g.criteria, 'changed', ARRAY(SELECT json_object_keys(changes)), 'by', caller -> 'account'), request);

    -- The next turn may be waiting already, with a budget that no longer allows it.
    IF runlane.goal_exhaustion(g) IS NOT NULL AND EXISTS (
        SELECT FROM runlane.task t JOIN runlane.goal_task w ON w.task_id = g.current_task
        WHERE t.id = g.current_task AND t.attempt = 0 AND w.role = 'turn'
    ) THEN
        PERFORM runlane.end_goal(g, 'exhausted', runlane.goal_exhaustion(g));
        PERFORM runlane.cancel_tasks(ARRAY[g.current_task], 'Its goal had no budget left.');
    END IF;
END $$;

CREATE FUNCTION runlane.goal_is_live(wanted uuid) RETURNS boolean LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN coalesce((SELECT g.ended_at IS NULL FROM runlane.goal g WHERE g.id = wanted), false);
END $$;

-- Deletes up to `batch` goals that ended before `older_than`, each whole, and gives how many.
-- One stays while a task of it is unfinished, as that may still read it. Its tasks may go once it has gone.
CREATE FUNCTION runlane.prune_goals(older_than timestamptz, batch integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[] := ARRAY(
        SELECT g.id FROM runlane.goal g WHERE g.ended_at < older_than AND runlane.unfinished_for_goal(g.id) = '{}'
        ORDER BY g.ended_at LIMIT batch FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM runlane.goal_check WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_version WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_requirement WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_mark WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_event WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_task WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal WHERE id = ANY (ids);
    RETURN cardinality(ids);
END $$;
