"""Checks from the stored rows that the promises were kept.

Each check is one statement, so it sees one snapshot and may run beside live workers. It gives one line of text for each
violation. None calls the routines that it judges.
"""

from collections.abc import Sequence
from types import ModuleType

from runlane.ledger.ops import Op, Query
from runlane.schemas.records import Finding

_FINAL = "('succeeded', 'failed', 'dead_letter', 'cancelled', 'expired')"

Checks = dict[tuple[int | None, str], str]
"""The statements, by their promise and what must hold."""

CHECKS: Checks = {
    # Sorting and set difference, since stale statistics can turn a join into a scan for each task.
    (1, "Every task that can run has an envelope"): """
        SELECT id::text FROM (
            SELECT id, attempt + 1 FROM runlane.task WHERE state = 'queued' AND session IS NULL
            UNION ALL SELECT id, attempt + 1 FROM (
                SELECT DISTINCT ON (tenant, session) * FROM (
                    SELECT tenant, session, place, id, attempt, state FROM runlane.task WHERE place IS NOT NULL
                    UNION ALL  -- a pause stands ahead of the whole line
                    SELECT tenant, name, -1, NULL, NULL, NULL FROM runlane.session WHERE paused_at IS NOT NULL) lines
                ORDER BY tenant, session, place) heads
            WHERE state = 'queued'
            EXCEPT SELECT task_id, attempt FROM runlane.outbox) bare""",
    (2, "No slot has two tasks"): """
        SELECT format('%%s at %%s', schedule_id, scheduled_fire_time) FROM runlane.task
        WHERE schedule_id IS NOT NULL GROUP BY schedule_id, tenant, scheduled_fire_time HAVING count(*) > 1""",
    (2, "Every schedule's task is the one that its slot records"): """
        SELECT format('%%s at %%s', s.id, coalesce(l.scheduled_fire_time, t.scheduled_fire_time))
        FROM (SELECT * FROM runlane.slot WHERE outcome = 'fired') l
        FULL JOIN (SELECT * FROM runlane.task WHERE schedule_id IS NOT NULL) t
            USING (schedule_id, tenant, scheduled_fire_time)
        JOIN runlane.schedule s ON s.id = schedule_id AND s.tenant = coalesce(l.tenant, t.tenant)
        WHERE CASE  -- retention deletes either of the two, but only once the task has ended
            WHEN l.outcome IS NULL THEN (t.scheduled_fire_time <= s.pruned_until
                OR t.scheduled_fire_time <> date_trunc('second', t.scheduled_fire_time)) IS NOT TRUE
            WHEN t.id IS NULL THEN l.task_id IS NULL OR l.fired_at IS NULL
            ELSE t.id IS DISTINCT FROM l.task_id OR t.session IS DISTINCT FROM l.session
                OR l.fired_at < l.scheduled_fire_time END""",
    (2, "Every slot that did not fire has a reason or a pending approval"): """
        SELECT format('%%s at %%s', l.schedule_id, l.scheduled_fire_time) FROM runlane.slot l
        LEFT JOIN runlane.approval a ON a.id = l.approval_id
        WHERE l.outcome <> 'fired' AND (l.missed_reason IS NULL OR l.task_id IS NOT NULL OR a.status = 'approved')
           OR (l.outcome = 'asking') <> coalesce(a.status = 'pending', false)""",
    (3, "Every attempt has one run, and every success one result"): """
        SELECT t.id::text FROM runlane.task t LEFT JOIN (
            SELECT task_id, count(*) AS runs, count(DISTINCT attempt) AS attempts, max(attempt) AS last,
                count(*) FILTER (WHERE outcome = 'succeeded') AS successes,
                max(attempt) FILTER (WHERE outcome = 'succeeded') AS succeeded_in,
                count(*) FILTER (WHERE ended_at IS NULL) AS open
            FROM runlane.task_run GROUP BY task_id) r ON r.task_id = t.id
        WHERE t.attempt <> coalesce(r.runs, 0) OR t.attempt <> r.attempts OR t.attempt <> r.last
           OR coalesce(r.successes, 0) <> (t.state = 'succeeded')::integer OR r.succeeded_in <> t.attempt
           OR coalesce(r.open, 0) <> (t.fence IS NOT NULL)::integer""",
    (4, "A session's tasks never interleave"): """
        SELECT task_id::text FROM (
            SELECT task_id, began, max(ended) OVER (
                PARTITION BY tenant, session ORDER BY began ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS free_at
            FROM (
                SELECT t.tenant, t.session, r.task_id, min(r.started_at) AS began,
                    max(coalesce(r.ended_at, 'infinity')) AS ended
                FROM runlane.task_run r JOIN runlane.task_row t ON t.id = r.task_id WHERE t.session IS NOT NULL
                GROUP BY t.tenant, t.session, r.task_id, r.ticket) stays) lined
        WHERE began < free_at""",
    (4, "Tasks that joined a line together start in order"): """
        SELECT id::text FROM (
            SELECT t.id, began.at,
                max(coalesce(began.at, CASE WHEN t.place = t.ticket THEN 'infinity'::timestamptz END)) OVER (
                PARTITION BY t.tenant, t.session, t.joined_at ORDER BY t.ticket
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS ahead
            FROM runlane.task_row t LEFT JOIN (
                SELECT task_id, ticket, min(started_at) AS at FROM runlane.task_run GROUP BY task_id, ticket
            ) began ON (began.task_id, began.ticket) = (t.id, t.ticket) WHERE t.session IS NOT NULL) lined
        WHERE at < ahead""",
    (5, "A task's runs never overlap"): """
        SELECT r.task_id::text FROM runlane.task_run r
        JOIN runlane.task_run later ON later.task_id = r.task_id AND later.attempt = r.attempt + 1
        WHERE later.attempt > 1 AND (r.ended_at IS NULL OR r.ended_at > later.started_at OR r.id >= later.id)""",
    (5, "No run wrote after its end"): """
        SELECT format('%%s of task %%s', w.name, w.task_id) FROM (
            SELECT task_id, attempt, name, started_at AS at FROM runlane.step
            UNION ALL SELECT task_id, attempt, name, ended_at FROM runlane.step WHERE kind = 'step' AND NOT effect
            UNION ALL SELECT task_id, attempt, name, stored_at FROM runlane.artifact) w
        LEFT JOIN runlane.task_run r USING (task_id, attempt) WHERE r.id IS NULL OR w.at > r.ended_at""",
    (7, "Only a run holds a lease, and a task that waits keeps its place"): f"""
        SELECT id::text FROM runlane.task
        WHERE state <> 'cancelled' AND (state = 'running') <> (fence IS NOT NULL AND lease_until IS NOT NULL)
           OR (state IN {_FINAL}) <> (ended_at IS NOT NULL)
           OR session IS NOT NULL AND CASE
                WHEN fence IS NOT NULL THEN (place < ticket) IS NOT TRUE
                WHEN state = 'scheduled' OR state IN {_FINAL} THEN place IS NOT NULL
                WHEN state = 'queued' THEN place IS NULL ELSE (place < ticket) IS NOT TRUE END""",
    (7, "Every task that waits has something to wake it"): """
        SELECT t.id::text FROM runlane.task t
        WHERE t.state IN ('scheduled', 'retrying') AND t.due_at IS NULL AND NOT (
                t.state = 'scheduled' AND (
                    (t.schedule_id, t.tenant) IN (
                        SELECT n.schedule_id, n.tenant FROM runlane.slot_news n {busy_schedules}
                        UNION ALL SELECT a.schedule_id, a.tenant FROM runlane.task a
                        WHERE a.schedule_id IS NOT NULL AND (a.place IS NOT NULL OR a.due_at IS NOT NULL)
                        UNION ALL SELECT s.id, s.tenant FROM runlane.schedule s WHERE s.after IS NOT NULL)) IS TRUE)
           OR t.state IN ('waiting', 'waiting_approval') AND (
                NOT EXISTS (
                    SELECT FROM runlane.step s WHERE runlane.task_of(s) = t.id AND s.status = 'waiting'
                    AND (s.due_at IS NULL OR t.due_at IS NOT NULL))
                OR EXISTS (
                    SELECT FROM runlane.step s WHERE runlane.task_of(s) = t.id AND s.status = 'waiting' AND CASE s.kind
                    WHEN 'approval' THEN NOT EXISTS (
                        SELECT FROM runlane.approval a
                        WHERE a.id = (s.awaits ->> 'approval')::uuid AND a.status = 'pending')
                    WHEN 'signal' THEN EXISTS (
                        SELECT FROM runlane.unread_signals(t.id, s.awaits ->> 'signal')
                        WHERE t.id NOT IN (SELECT id FROM runlane.nudge))
                        OR s.awaits -> 'event' IS NOT NULL
                        AND NOT EXISTS (SELECT FROM runlane.listener l WHERE l.task_id = t.id)
                    WHEN 'join' THEN (
                        SELECT coalesce((s.awaits ->> 'need')::integer NOT BETWEEN
                            count(*) FILTER (WHERE c.state = 'succeeded') + 1
                            AND count(*) FILTER (WHERE c.state = 'succeeded' OR c.ended_at IS NULL),
                            bool_and(c.ended_at IS NOT NULL))
                        FROM runlane.task c
                        WHERE c.id = ANY (ARRAY(SELECT json_array_elements_text(s.awaits -> 'children')::uuid)))
                    END))""",
    (7, "Every approval that a live run waits for has a limit, and ends with that run"): """
        SELECT a.id::text FROM runlane.approval a
        JOIN runlane.step s ON s.task_id = a.task_id AND s.awaits ->> 'approval' = a.id::text
        JOIN runlane.task t ON t.id = a.task_id
        WHERE a.status = 'pending' AND s.awaits -> 'live' IS NOT NULL
          AND (a.expires_at IS NULL OR t.state <> 'running' OR t.attempt <> s.attempt)""",
    (9, "Every effect of unknown outcome waits for a person"): """
        SELECT t.id::text FROM runlane.task t
        LEFT JOIN (SELECT DISTINCT task_id FROM runlane.step WHERE status = 'unknown') s ON s.task_id = t.id
        WHERE CASE WHEN s.task_id IS NULL THEN t.state = 'needs_review'
                   ELSE t.state NOT IN ('running', 'queued', 'needs_review', 'cancelled') END""",
    (None, "Every approval was decided by its rules"): """
        SELECT a.id::text FROM runlane.approval a LEFT JOIN runlane.task t ON t.id = a.task_id, LATERAL (
            SELECT count(*) FILTER (WHERE w.approved) AS ayes, count(*) FILTER (WHERE NOT w.approved) AS noes,
                bool_or(w.by <> ALL (a.approvers) OR w.approved AND w.by = a.barred) AS outsider
            FROM runlane.approval_answer w WHERE w.approval_id = a.id) votes
        WHERE votes.outsider OR (a.status = 'rejected') <> (votes.noes > 0)
           OR (a.status = 'approved') <> (votes.ayes >= a.quorum) OR a.status = 'pending' AND t.ended_at IS NOT NULL""",
    (None, "No budget is overdrawn"): """
        SELECT DISTINCT b.task_id::text FROM runlane.budget b, jsonb_each_text(b.limits) l
        WHERE (to_jsonb(b) ->> l.key)::numeric > greatest(l.value::numeric, (b.overdrawn_to ->> l.key)::numeric)""",
}

# Each reads whole tables, which stale statistics may call empty. Compiling a plan takes longer than it saves.
_COUNTED = """SET LOCAL enable_nestloop = off; SET LOCAL jit = off;
WITH found (example) AS MATERIALIZED ({}) SELECT count(*) OVER () AS total, example FROM found LIMIT 5"""


def checks(features: Sequence[ModuleType]) -> Checks:
    """A feature's `audit.py` has its own `CHECKS`, and `BUSY_SCHEDULES` if it can keep a schedule's task waiting."""
    busy = "".join(f" UNION ALL {it.BUSY_SCHEDULES}" for it in features if hasattr(it, "BUSY_SCHEDULES"))
    own = {title: sql.replace("{busy_schedules}", busy) for title, sql in CHECKS.items()}
    return own | {title: sql for feature in features for title, sql in feature.CHECKS.items()}


def audit(features: Sequence[ModuleType]) -> Op[list[Finding]]:
    findings = []
    for (promise, check), sql in checks(features).items():
        rows = yield Query(_COUNTED.format(sql))
        total, examples = rows[0]["total"] if rows else 0, [row["example"] for row in rows]
        findings.append(Finding(promise=promise, check=check, violations=total, examples=examples))
    return findings
