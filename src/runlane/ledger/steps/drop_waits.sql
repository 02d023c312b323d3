-- Waits that end with no value: given up by their handler, or left behind by their run or their task.

-- Lets steps that are backing off be tried again, and gives their tasks.
CREATE FUNCTION runlane.end_backoffs(due_by timestamptz, VARIADIC ids uuid[]) RETURNS uuid[] LANGUAGE plpgsql AS $$
BEGIN
    WITH ended AS (
        UPDATE runlane.step s SET status = CASE WHEN s.effect THEN 'not_performed' ELSE 'unfinished' END
        WHERE runlane.task_of(s) = ANY (ids) AND s.status = 'waiting' AND s.failure IS NOT NULL AND s.due_at <= due_by
        RETURNING s.task_id
    )
    SELECT array_agg(ended.task_id) INTO ids FROM ended;
    RETURN ids;
END $$;

-- Drops a wait that the handler gave up, so that it asks nobody. A signal that it took unseen is unread again.
CREATE FUNCTION runlane.drop_wait(of_task uuid, of_kind text, of_name text, number integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    dropped runlane.step;
BEGIN
    UPDATE runlane.step s
    SET voided = s.position, status = CASE WHEN s.status = 'waiting' THEN 'abandoned' ELSE s.status END
    WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (of_task, of_kind, of_name, number, 0)
    RETURNING * INTO dropped;
    PERFORM runlane.withdraw_approvals(ARRAY[(dropped.awaits ->> 'approval')::uuid]);
    UPDATE runlane.signal g SET consumed_at = NULL
    WHERE (g.task_id, g.id) = (of_task, (dropped.call ->> 'signal')::uuid) AND dropped.arrival IS NULL;
END $$;

CREATE FUNCTION runlane.drop_open_waits(of_task uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.end_backoffs('infinity', of_task);
    PERFORM runlane.drop_wait(of_task, s.kind, s.name, s.occurrence) FROM runlane.step s
    WHERE runlane.task_of(s) = of_task AND s.status = 'waiting';
END $$;

-- Promise 7's one exception is a wait marked `live`: its run goes on, and only that run can use the answer.
CREATE FUNCTION runlane.drop_live_waits(VARIADIC ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.drop_wait(s.task_id, s.kind, s.name, s.occurrence) FROM runlane.step s
    WHERE runlane.task_of(s) = ANY (ids) AND s.status = 'waiting' AND s.awaits -> 'live' IS NOT NULL;
END $$;
