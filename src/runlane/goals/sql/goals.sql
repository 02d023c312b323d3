-- A goal's lock, its start and its end.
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
        WHEN (SELECT a.status <> 'enabled' FROM runlane.account a WHERE a.tenant = g.tenant AND a.id = caller ->> 'account')
        THEN format('The account %L is not enabled.', caller ->> 'account')
        WHEN NOT caller ? 'admin' AND caller ->> 'account' IS DISTINCT FROM g.owner
        THEN format('The account %L does not own the goal.', caller ->> 'account') END;
END $$;

CREATE FUNCTION runlane.locked_goal(wanted uuid, caller jsonb) RETURNS runlane.goal LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row;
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
        UNION ALL SELECT t.tenant, t.session FROM runlane.task_row t WHERE t.goal_id = wanted AND t.ended_at IS NULL) s;
    PERFORM runlane.lock_tasks(runlane.unfinished_for_goal(wanted));
    RETURN runlane.locked_goal(wanted, caller);
END $$;

CREATE FUNCTION runlane.unfinished_for_goal(wanted uuid) RETURNS uuid[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT t.id FROM runlane.task_row t WHERE t.goal_id = wanted AND t.ended_at IS NULL)
$$;

-- The turn, evaluation, step or planner that a task is, or descends from.
CREATE FUNCTION runlane.goal_work(of_task uuid) RETURNS runlane.goal_task LANGUAGE plpgsql STABLE AS $$
DECLARE
    w runlane.goal_task;
BEGIN
    WHILE of_task IS NOT NULL LOOP
        SELECT * INTO w FROM runlane.goal_task x WHERE x.task_id = of_task;
        EXIT WHEN FOUND;
        of_task := (SELECT t.parent_id FROM runlane.task_row t WHERE t.id = of_task);
    END LOOP;
    RETURN w;
END $$;

-- The tasks that a live goal names, and that no worker has ever declared.
-- The planner so overrates the recursion that it would compile the query for each goal, which takes 10 ms.
CREATE FUNCTION runlane.unknown_tasks(g runlane.goal) RETURNS text[] LANGUAGE sql STABLE SET jit = off AS $$
    WITH RECURSIVE node (it) AS (
        SELECT g.plan WHERE g.ended_at IS NULL
        UNION ALL SELECT step FROM node, json_array_elements(it -> 'steps') step
    ), named (name) AS (
        SELECT unnest(ARRAY[CASE WHEN g.plan IS NULL THEN g.task END, g.evaluator, g.planner]) WHERE g.ended_at IS NULL
        UNION SELECT it ->> 'task' FROM node UNION SELECT json_array_elements_text(it -> 'alternatives') FROM node)
    SELECT ARRAY(
        SELECT n.name FROM named n
        WHERE n.name IS NOT NULL AND NOT EXISTS (SELECT FROM runlane.handler h WHERE h.name = n.name) ORDER BY 1)
$$;

CREATE FUNCTION runlane.lacks_evaluator(g runlane.goal) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT g.evaluator IS NULL AND g.criteria::jsonb <> '{}'
$$;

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

-- False for a repeat, after a lost reply, of a request that was carried out.
CREATE FUNCTION runlane.admit_goal_request(g runlane.goal, asked uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM runlane.goal_event e WHERE e.goal_id = g.id AND e.request = asked) THEN
        RETURN false;
    END IF;
    PERFORM runlane.require_live_goal(g);
    RETURN true;
END $$;

-- Makes a task that this transaction wrote the first turn of a new goal, which takes its id, session and options.
CREATE FUNCTION runlane.open_goal(first_turn uuid, terms json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row;
    g runlane.goal;
BEGIN
    UPDATE runlane.task_row SET goal_id = id WHERE id = first_turn RETURNING * INTO t;
    INSERT INTO runlane.goal (
        id, tenant, session, owner, status, revision, title, criteria, evaluator, max_turns, max_calls, cooldown, task,
        args, queue, priority, deadline, budgets, plan, planner, reasoner, max_adaptations, schedule_id,
        scheduled_fire_time, current_task, created_at, once, repeatable, max_idle_turns, max_versions)
    SELECT t.id, t.tenant, t.session, t.created_by, 'active', 1, d.title, d.criteria, d.evaluator, d.max_turns,
        d.max_calls, d.cooldown, t.name, t.args, t.queue, t.priority, t.deadline, t.budgets, d.plan, d.planner,
        d.reasoner, d.max_adaptations, t.schedule_id, t.scheduled_fire_time, t.id, t.created_at,
        coalesce(d.once, '{}'), coalesce(d.repeatable, '{}'), coalesce(d.max_idle_turns, 5), coalesce(d.max_versions, 32)
    FROM json_populate_record(NULL::runlane.goal, terms) d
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
    IF EXISTS (SELECT FROM runlane.goal g WHERE g.id = wanted) THEN
        RETURN wanted;
    END IF;
    IF runlane.insert_tasks(json_build_array(first_turn)) = 1 THEN
        PERFORM runlane.admit(json_build_array(first_turn));
        PERFORM runlane.open_goal(wanted, terms);
        PERFORM runlane.wake_workers();
    ELSIF first_turn ->> 'key' IS NOT NULL THEN
        wanted := coalesce((runlane.key_winners(json_build_array(first_turn)) ->> wanted::text)::uuid, wanted);
        PERFORM runlane.refuse('conflict', format(
            'The key %L already names %s, which is no goal of this title and owner.', first_turn ->> 'key', wanted))
        WHERE NOT EXISTS (
            SELECT FROM runlane.goal g WHERE g.id = wanted AND g.owner IS NOT DISTINCT FROM first_turn ->> 'created_by'
              AND (g.revision > 1 OR g.title = terms ->> 'title'));  -- an edited goal no longer shows its first terms
    END IF;
    RETURN wanted;
END $$;

-- `g.ended_at`, if set, is the moment at which the gate judged it. The caller holds the goal's session.
CREATE FUNCTION runlane.end_goal(g runlane.goal, how text, why text, facts jsonb DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.goal SET
        status = how, reason = why, ended_at = coalesce(g.ended_at, clock_timestamp()), current_task = NULL, asked = false
    WHERE id = g.id RETURNING * INTO g;
    PERFORM runlane.note_goal(g, how, facts || jsonb_build_object('reason', why));
    UPDATE runlane.session s SET paused_at = NULL, pause_reason = NULL, pause_cause = NULL
    WHERE s.tenant = g.tenant AND s.name = g.session AND s.pause_cause = 'goal';
    IF g.schedule_id IS NOT NULL THEN
        INSERT INTO runlane.slot_news (schedule_id, tenant, succeeded, succeeded_at)
        VALUES (g.schedule_id, g.tenant, CASE WHEN how = 'completed' THEN g.scheduled_fire_time END, g.ended_at);
    END IF;
END $$;

-- Its session is paused too, so a run in progress goes on to its end and no other attempt starts.
CREATE FUNCTION runlane.mark_goal_paused(g runlane.goal, why text, facts jsonb DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.goal SET status = 'paused', reason = why WHERE id = g.id;
    PERFORM runlane.pause_session(g.tenant, g.session, 'its goal is paused', 'goal');
    PERFORM runlane.note_goal(g, 'paused', facts || jsonb_build_object('reason', why));
END $$;

CREATE FUNCTION runlane.goal_is_live(wanted uuid) RETURNS boolean LANGUAGE sql STABLE STRICT AS $$
    SELECT EXISTS (SELECT FROM runlane.goal g WHERE g.id = wanted AND g.ended_at IS NULL)
$$;
