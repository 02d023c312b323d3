"""The audit's checks of goals. They judge the stored evidence afresh, and call none of the gate's routines."""

from runlane.ledger.audit import Checks

BUSY_SCHEDULES = """SELECT g.schedule_id, g.tenant FROM runlane.goal g
    WHERE g.ended_at IS NULL AND g.current_task IS DISTINCT FROM g.id"""
"""A schedule's next task may wait for the goal of its last one."""

_COMPLETIONS = """runlane.goal g JOIN runlane.goal_event e ON e.goal_id = g.id AND e.kind = 'completed'"""

CHECKS: Checks = {
    (None, "No goal completed past its gate"): f"""
        SELECT g.id::text FROM runlane.goal g
        WHERE (g.status = 'completed')::integer <> (
            SELECT count(*) FROM runlane.goal_event e WHERE e.goal_id = g.id AND e.kind = 'completed')
        UNION SELECT g.id::text FROM {_COMPLETIONS}
        WHERE e.at IS DISTINCT FROM g.ended_at OR (e.details ->> 'revision')::bigint IS DISTINCT FROM g.revision
        OR EXISTS (  -- a criterion that had not passed at this revision
            SELECT FROM json_object_keys(g.criteria) c WHERE (
                SELECT m.passed AND m.revision = g.revision AND m.marked_at <= e.at FROM runlane.goal_mark m
                WHERE m.goal_id = g.id AND m.criterion = c ORDER BY m.evaluation DESC LIMIT 1) IS NOT TRUE)
        OR EXISTS (  -- a requirement with no binding that held
            SELECT FROM runlane.goal_requirement r
            LEFT JOIN runlane.goal_check c ON (c.goal_id, c.key) = (r.goal_id, r.key)
            LEFT JOIN LATERAL (
                SELECT * FROM runlane.goal_version x WHERE (x.goal_id, x.slot) = (r.goal_id, r.slot)
                ORDER BY x.generation DESC LIMIT 1) v ON true
            WHERE r.goal_id = g.id AND CASE
                WHEN (encode(sha256(convert_to(v.content, 'UTF8')), 'hex') = v.sha256) IS NOT TRUE THEN true
                ELSE ((c.revision, c.goal_revision, c.version_id, c.sha256) = (r.revision, g.revision, v.id, v.sha256)
                    AND c.checked_at <= e.at AND v.expires_at > e.at
                    AND r.fields <@ ARRAY(
                        SELECT m.key FROM json_each(v.content::json) m WHERE json_typeof(m.value) <> 'null')
                    AND e.details -> 'requirements' -> r.key = jsonb_build_object(
                        'revision', r.revision, 'slot', r.slot, 'version_id', v.id, 'generation', v.generation,
                        'sha256', v.sha256)) IS NOT TRUE END)
        OR e.details -> 'caller' ? 'task' AND (  -- a run that had lost its lease, unless retention has taken the run
            ((e.details #>> '{{caller,lease_until}}')::timestamptz > e.at) IS NOT TRUE OR EXISTS (
                SELECT FROM runlane.task_run r WHERE r.task_id = (e.details #>> '{{caller,task}}')::uuid
                AND (r.id = (e.details #>> '{{caller,fence}}')::bigint) <> (r.outcome = 'succeeded')))
        UNION SELECT g.id::text FROM runlane.step s  -- an effect that was in doubt by then
        JOIN runlane.task_run r USING (task_id, attempt) JOIN runlane.task_row t ON t.id = s.task_id
        JOIN runlane.goal g ON g.id = t.goal_id
        WHERE s.status = 'unknown' AND g.status = 'completed' AND r.ended_at < g.ended_at""",
    (1, "Every active goal has one next turn, and no turn ran twice"): """
        SELECT g.id::text FROM runlane.goal g LEFT JOIN (
            SELECT w.goal_id, array_agg(t.id) AS ids FROM runlane.task_row t
            JOIN runlane.goal_task w ON w.task_id = t.id
            WHERE t.goal_id IS NOT NULL AND t.ended_at IS NULL AND w.role IN ('turn', 'evaluation') GROUP BY 1
        ) unfinished ON unfinished.goal_id = g.id
        WHERE coalesce(unfinished.ids, '{}') <> array_remove(ARRAY[g.current_task], NULL)
           OR g.status = 'active' AND g.current_task IS NULL OR g.ended_at IS NOT NULL AND g.current_task IS NOT NULL
        UNION SELECT w.goal_id::text FROM runlane.goal_task w JOIN runlane.task_row t ON t.id = w.task_id
        WHERE w.role = 'turn' AND t.attempt > 0 GROUP BY w.goal_id, w.turn HAVING count(*) > 1""",
}
