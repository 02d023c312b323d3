-- Where goals join sessions, schedules, retention, notices, `why` and the test clock.

CREATE FUNCTION runlane.on_session_resuming__goals(of_tenant text, session_name text) RETURNS void LANGUAGE sql AS $$
    SELECT runlane.refuse('conflict', format(
        'Session %L is paused with its goal. Run `runlane goals resume %s`.', session_name, g.id))
    FROM runlane.goal g WHERE g.tenant = of_tenant AND g.status = 'paused' AND g.session = session_name
$$;

-- Tasks that carry a goal's terms become its first turn.
CREATE FUNCTION runlane.on_slots_fired__goals(tasks json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.open_goal(n.id, n.goal::json) FROM json_to_recordset(tasks) AS n (id uuid, goal text)
    WHERE n.goal IS NOT NULL AND EXISTS (SELECT FROM runlane.task_row t WHERE t.id = n.id OFFSET 0);
END $$;

-- A slot's goal is live from the end of its first turn to its own.
CREATE FUNCTION runlane.live_work__goals(of_tenant text, of_schedule text) RETURNS TABLE (id uuid, slot timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(g.current_task, g.id), g.scheduled_fire_time FROM runlane.goal g
    WHERE g.schedule_id = of_schedule AND g.tenant = of_tenant AND g.ended_at IS NULL AND g.current_task IS DISTINCT FROM g.id
    ORDER BY g.scheduled_fire_time LIMIT 1
$$;

CREATE FUNCTION runlane.on_schedule_renamed__goals(of_tenant text, was text, becomes text) RETURNS void LANGUAGE sql AS $$
    UPDATE runlane.goal SET schedule_id = becomes WHERE tenant = of_tenant AND schedule_id = was
$$;

CREATE FUNCTION runlane.work_begun_by__goals(t runlane.task_row) RETURNS TABLE (state text, fate text) LANGUAGE sql STABLE AS $$
    SELECT CASE g.status
            WHEN 'active' THEN CASE WHEN current.state IN ('needs_review', 'waiting_approval') OR g.turns = 0
                                    THEN current.state ELSE 'running' END
            WHEN 'paused' THEN 'needs_review' WHEN 'completed' THEN 'succeeded' WHEN 'cancelled' THEN 'cancelled'
            ELSE 'failed' END,
        'goal is ' || g.status || coalesce(' (' || rtrim(left(split_part(g.reason, E'\n', 1), 200), '.') || ')', '')
    FROM runlane.goal g LEFT JOIN runlane.task_row current ON current.id = g.current_task WHERE g.id = t.goal_id
$$;

CREATE FUNCTION runlane.references_to__goals(t runlane.task_row) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
    SELECT g.id FROM runlane.goal g WHERE g.id = t.goal_id
$$;

-- Few at a time, since one may be large. The next pass takes their tasks.
CREATE FUNCTION runlane.retention_stages__goals(current text, after text[], cutoff timestamptz, batch integer)
RETURNS TABLE (stage text, reached text[]) LANGUAGE sql AS $$
    SELECT 'goals', CASE WHEN current = 'goals' THEN runlane.prune_goals(cutoff, greatest(batch / 25, 1)) END
$$;

-- Deletes up to `batch` goals that ended before `older_than`, each whole. Gives null if there was none.
-- One stays while a task of it is unfinished, as that may still read it. Its tasks may go once it has gone.
CREATE FUNCTION runlane.prune_goals(older_than timestamptz, batch integer) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[] := ARRAY(
        SELECT g.id FROM runlane.goal g WHERE g.ended_at < older_than AND g.ended_at < runlane.cutoff_of(g.tenant)
        AND runlane.unfinished_for_goal(g.id) = '{}' ORDER BY g.ended_at LIMIT batch FOR UPDATE SKIP LOCKED);
BEGIN
    PERFORM runlane.delete_goals(ids);
    RETURN CASE WHEN ids <> '{}' THEN '{}'::text[] END;
END $$;

-- A goal's id is its first turn's, so deleting that task deletes a goal that is over, with all its tasks.
CREATE FUNCTION runlane.on_erasing__goals(roots uuid[]) RETURNS TABLE (root uuid, id uuid) LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[] := ARRAY(
        SELECT g.id FROM runlane.goal g WHERE g.id = ANY (roots) AND g.ended_at IS NOT NULL AND NOT EXISTS (
            SELECT FROM runlane.goal_task w, runlane.family_of(ARRAY[w.task_id]) f, runlane.task_row t
            WHERE w.goal_id = g.id AND t.id = ANY (ARRAY[f.id]) AND runlane.why_not_over(t) IS NOT NULL)
        ORDER BY g.id FOR UPDATE);
BEGIN
    RETURN QUERY SELECT w.goal_id, w.task_id FROM runlane.goal_task w WHERE w.goal_id = ANY (ids);
    PERFORM runlane.delete_goals(ids);
END $$;

CREATE FUNCTION runlane.delete_goals(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM runlane.goal_effect WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_check WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_version WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_requirement WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_mark WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_event WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal_task WHERE goal_id = ANY (ids);
    DELETE FROM runlane.goal WHERE id = ANY (ids);
END $$;

-- Never its args or what was published.
CREATE FUNCTION runlane.notify_goal() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.raise_notices(CASE NEW.status WHEN 'paused' THEN 'goal.paused' ELSE 'goal.ended' END, ARRAY[
        json_build_object(
            'tenant', NEW.tenant, 'goal_id', NEW.id, 'title', NEW.title, 'status', NEW.status, 'turns', NEW.turns,
            'reason', left(NEW.reason, 2000), 'task', NEW.task, 'schedule', NEW.schedule_id)]);
    PERFORM runlane.raise_notices('task.failed', ARRAY[(runlane.task_subject(t)::jsonb || jsonb_build_object(
        'state', NEW.status, 'error', left(NEW.reason, 2000), 'goal_id', NEW.id))::json])
    FROM runlane.task_row t WHERE t.id = NEW.id AND NEW.status NOT IN ('paused', 'completed', 'cancelled');
    RETURN NULL;
END $$;

CREATE TRIGGER notify_goal AFTER UPDATE OF status ON runlane.goal FOR EACH ROW
WHEN (OLD.status <> NEW.status AND NEW.status <> 'active')
EXECUTE FUNCTION runlane.notify_goal();

-- `goal` is null if the task has none, or retention has deleted it.
CREATE FUNCTION runlane.more_task_facts__goals(t runlane.task_row) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('goal', (
        SELECT json_build_object(
            'id', g.id, 'status', g.status, 'reason', left(g.reason, 1000), 'session', g.session,
            'current_task', g.current_task, 'role', w.role, 'turn', w.turn,
            'moved_on', w.role IS NOT NULL OR g.ended_at IS NOT NULL,
            'steps', (
                SELECT json_build_object('count', count(*), 'example',
                    (array_agg(c.id ORDER BY c.state NOT IN ('needs_review', 'waiting_approval'), c.id))[1])
                FROM runlane.task_row c WHERE c.parent_id = t.id AND c.ended_at IS NULL AND g.plan IS NOT NULL))
        FROM runlane.goal g LEFT JOIN runlane.goal_task w ON w.task_id = t.id WHERE g.id = t.goal_id))
$$;

CREATE FUNCTION runlane.on_skip_ahead__goals(span interval) RETURNS void LANGUAGE sql AS $$
    UPDATE runlane.goal SET deadline = deadline - span WHERE ended_at IS NULL AND deadline IS NOT NULL;
    UPDATE runlane.goal_version SET expires_at = expires_at - span WHERE runlane.goal_is_live(goal_id);
$$;
