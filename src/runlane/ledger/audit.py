"""Checks from the stored rows that the promises were kept.

Each check is one statement, so it sees one snapshot and may run beside live workers. It gives one line of text for each
violation. None calls the routines that it judges.
"""

from runlane.goals import audit as goal_audit
from runlane.ledger.ops import Op, Query
from runlane.schemas.records import Finding

_FINAL = "('succeeded', 'failed', 'dead_letter', 'cancelled', 'expired')"

CHECKS: list[tuple[int | None, str, str]] = [
    (
        1,
        "Every task that can run has an envelope",
        # Sorting and set difference, since stale statistics can turn a join into a scan for each task.
        """SELECT id::text FROM (
            SELECT id, attempt + 1 FROM runlane.task WHERE state = 'queued' AND session IS NULL
            UNION ALL SELECT id, attempt + 1 FROM (
                SELECT DISTINCT ON (tenant, session) * FROM (
                    SELECT tenant, session, place, id, attempt, state FROM runlane.task WHERE place IS NOT NULL
                    UNION ALL  -- a pause stands ahead of the whole line
                    SELECT tenant, name, -1, NULL, NULL, NULL FROM runlane.session WHERE paused_at IS NOT NULL) lines
                ORDER BY tenant, session, place) heads
            WHERE state = 'queued'
            EXCEPT SELECT task_id, attempt FROM runlane.outbox) bare""",
    ),
    (
        2,
        "No slot has two tasks",
        """SELECT format('%%s at %%s', schedule_id, scheduled_fire_time) FROM runlane.task
        WHERE schedule_id IS NOT NULL GROUP BY schedule_id, scheduled_fire_time HAVING count(*) > 1""",
    ),
    (
        2,
        "Every schedule's task is the one that its slot records",
        """SELECT format('%%s at %%s', s.id, coalesce(l.scheduled_fire_time, t.scheduled_fire_time))
        FROM (SELECT * FROM runlane.slot WHERE outcome = 'fired') l
        FULL JOIN (SELECT * FROM runlane.task WHERE schedule_id IS NOT NULL) t USING (schedule_id, scheduled_fire_time)
        JOIN runlane.schedule s ON s.id = schedule_id
        WHERE CASE  -- retention deletes either of the two, but only once the task has ended
            WHEN l.outcome IS NULL THEN (t.scheduled_fire_time <= s.pruned_until
                OR t.scheduled_fire_time <> date_trunc('second', t.scheduled_fire_time)) IS NOT TRUE
            WHEN t.id IS NULL THEN l.task_id IS NULL OR l.fired_at IS NULL
            ELSE t.id IS DISTINCT FROM l.task_id OR t.session IS DISTINCT FROM l.session
                OR l.fired_at < l.scheduled_fire_time END""",
    ),
    (
        2,
        "Every slot that did not fire has a reason or a pending approval",
        """SELECT format('%%s at %%s', l.schedule_id, l.scheduled_fire_time) FROM runlane.slot l
        LEFT JOIN runlane.approval a ON a.id = l.approval_id
        WHERE l.outcome <> 'fired' AND (l.missed_reason IS NULL OR l.task_id IS NOT NULL OR a.status = 'approved')
           OR (l.outcome = 'asking') <> coalesce(a.status = 'pending', false)""",
    ),
    (
        3,
        "Every attempt has one run, and every success one result",
        """SELECT t.id::text FROM runlane.task t LEFT JOIN (
            SELECT task_id, count(*) AS runs, count(DISTINCT attempt) AS attempts, max(attempt) AS last,
                count(*) FILTER (WHERE outcome = 'succeeded') AS successes,
                max(attempt) FILTER (WHERE outcome = 'succeeded') AS succeeded_in,
                count(*) FILTER (WHERE ended_at IS NULL) AS open
            FROM runlane.task_run GROUP BY task_id) r ON r.task_id = t.id
        WHERE t.attempt <> coalesce(r.runs, 0) OR t.attempt <> r.attempts OR t.attempt <> r.last
           OR coalesce(r.successes, 0) <> (t.state = 'succeeded')::integer OR r.succeeded_in <> t.attempt
           OR coalesce(r.open, 0) <> (t.fence IS NOT NULL)::integer""",
    ),
    (
        4,
        "A session's tasks never interleave",
        """SELECT task_id::text FROM (
            SELECT task_id, began, max(ended) OVER (
                PARTITION BY tenant, session ORDER BY began ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS free_at
            FROM (
                SELECT t.tenant, t.session, r.task_id, min(r.started_at) AS began,
                    max(coalesce(r.ended_at, 'infinity')) AS ended
                FROM runlane.task_run r JOIN runlane.task t ON t.id = r.task_id WHERE t.session IS NOT NULL
                GROUP BY t.tenant, t.session, r.task_id, r.ticket) stays) lined
        WHERE began < free_at""",
    ),
    (
        4,
        "Tasks that joined a line together start in order",
        """SELECT id::text FROM (
            SELECT t.id, began.at,
                max(coalesce(began.at, CASE WHEN t.place > 0 THEN 'infinity'::timestamptz END)) OVER (
                PARTITION BY t.tenant, t.session, t.joined_at ORDER BY t.ticket
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS ahead
            FROM runlane.task t, LATERAL (
                SELECT min(r.started_at) AS at FROM runlane.task_run r WHERE (r.task_id, r.ticket) = (t.id, t.ticket)
            ) began WHERE t.session IS NOT NULL) lined
        WHERE at < ahead""",
    ),
    (
        5,
        "A task's runs never overlap",
        """SELECT r.task_id::text FROM runlane.task_run r
        JOIN runlane.task_run later ON later.task_id = r.task_id AND later.attempt = r.attempt + 1
        WHERE r.ended_at IS NULL OR r.ended_at > later.started_at OR r.id >= later.id""",
    ),
    (
        5,
        "No run wrote after its end",
        """SELECT format('%%s of task %%s', w.name, w.task_id) FROM (
            SELECT task_id, attempt, name, started_at AS at FROM runlane.step
            UNION ALL SELECT task_id, attempt, name, ended_at FROM runlane.step WHERE kind = 'step' AND NOT effect
            UNION ALL SELECT task_id, attempt, name, stored_at FROM runlane.artifact) w
        LEFT JOIN runlane.task_run r USING (task_id, attempt) WHERE r.id IS NULL OR w.at > r.ended_at""",
    ),
    (
        7,
        "Only a run holds a lease, and a task that waits keeps its place",
        f"""SELECT id::text FROM runlane.task
        WHERE state <> 'cancelled' AND (state = 'running') <> (fence IS NOT NULL AND lease_until IS NOT NULL)
           OR (state IN {_FINAL}) <> (ended_at IS NOT NULL)
           OR session IS NOT NULL AND CASE
                WHEN fence IS NOT NULL THEN place IS DISTINCT FROM 0
                WHEN state = 'scheduled' OR state IN {_FINAL} THEN place IS NOT NULL
                WHEN state = 'queued' THEN place IS NULL ELSE place IS DISTINCT FROM 0 END""",
    ),
    (
        7,
        "Every task that waits has something to wake it",
        """SELECT t.id::text FROM runlane.task t
        WHERE t.state IN ('scheduled', 'retrying') AND t.due_at IS NULL AND NOT (
                t.state = 'scheduled' AND (
                    t.schedule_id IN (SELECT n.schedule_id FROM runlane.schedule_nudge n)
                    OR t.schedule_id IN (
                        SELECT g.schedule_id FROM runlane.goal g
                        WHERE g.ended_at IS NULL AND g.current_task IS DISTINCT FROM g.id)
                    OR t.schedule_id IN (
                        SELECT a.schedule_id FROM runlane.task a
                        WHERE a.schedule_id IS NOT NULL AND (a.place IS NOT NULL OR a.due_at IS NOT NULL))) IS TRUE)
           OR t.state IN ('waiting', 'waiting_approval') AND (
                NOT EXISTS (
                    SELECT FROM runlane.step s WHERE s.task_id = t.id AND s.status = 'waiting'
                    AND (s.due_at IS NULL OR t.due_at IS NOT NULL))
                OR EXISTS (
                    SELECT FROM runlane.step s WHERE s.task_id = t.id AND s.status = 'waiting' AND CASE s.kind
                    WHEN 'approval' THEN NOT EXISTS (
                        SELECT FROM runlane.approval a
                        WHERE a.id = (s.awaits ->> 'approval')::uuid AND a.status = 'pending')
                    WHEN 'signal' THEN EXISTS (
                        SELECT FROM runlane.signal g
                        WHERE g.task_id = t.id AND g.name = s.awaits ->> 'signal' AND g.consumed_at IS NULL)
                    WHEN 'join' THEN (
                        SELECT coalesce((s.awaits ->> 'need')::integer NOT BETWEEN
                            count(*) FILTER (WHERE c.state = 'succeeded') + 1
                            AND count(*) FILTER (WHERE c.state = 'succeeded' OR c.ended_at IS NULL),
                            bool_and(c.ended_at IS NOT NULL))
                        FROM runlane.task c
                        WHERE c.id = ANY (ARRAY(SELECT json_array_elements_text(s.awaits -> 'children')::uuid)))
                    END))""",
    ),
    (
        7,
        "Every approval that a run keeps its slot for has a limit, and ends with that run",
        """SELECT a.id::text FROM runlane.approval a
        JOIN runlane.step s ON s.task_id = a.task_id AND s.awaits ->> 'approval' = a.id::text
        JOIN runlane.task t ON t.id = a.task_id
        WHERE a.status = 'pending' AND s.awaits -> 'live' IS NOT NULL
          AND (a.expires_at IS NULL OR t.state <> 'running' OR t.attempt <> s.attempt)""",
    ),
    (
        9,
        "Every effect of unknown outcome waits for a person",
        """SELECT t.id::text FROM runlane.task t
        LEFT JOIN (SELECT DISTINCT task_id FROM runlane.step WHERE status = 'unknown') s ON s.task_id = t.id
        WHERE CASE WHEN s.task_id IS NULL THEN t.state = 'needs_review'
                   ELSE t.state NOT IN ('running', 'queued', 'needs_review', 'cancelled') END""",
    ),
    (
        10,
        "No decision was made at a point that was off, and none in shadow changed a value",
        """SELECT d.id::text FROM runlane.decision d
        LEFT JOIN runlane.decision_policy p ON (p.point, p.version) = (d.point, d.policy_version)
        WHERE (p.mode IN (d.mode, 'enforce')) IS NOT TRUE
           OR d.mode = 'shadow' AND d.source <> 'guard' AND d.effective::jsonb IS DISTINCT FROM d.baseline::jsonb""",
    ),
    (
        10,
        "Every decision without an answer followed its failure semantics",
        """SELECT d.id::text FROM runlane.decision d
        JOIN runlane.decision_policy p ON (p.point, p.version) = (d.point, d.policy_version)
        WHERE d.mode = 'enforce' AND d.status <> 'decided' AND d.source <> 'override' AND (
            (d.reason = 'low_confidence' OR d.fallback = p.policy ->> 'on_error')
            AND CASE WHEN d.fallback IN ('open', 'flag')
                THEN d.source = 'baseline' AND d.effective::jsonb IS NOT DISTINCT FROM d.baseline::jsonb
                ELSE d.source = 'safe_answer' END) IS NOT TRUE""",
    ),
    (
        10,
        "Every decision that a task applied was enforced, and applied by a run that held the task",
        """SELECT o.decision_id::text FROM runlane.decision_outcome o
        JOIN runlane.decision d ON d.id = o.decision_id JOIN runlane.task t ON t.id = d.task_id
        WHERE o.outcome = 'applied' AND (d.mode <> 'enforce' OR o.fence IS NOT NULL AND NOT EXISTS (
            SELECT FROM runlane.task_run r WHERE r.task_id = t.id AND r.id = o.fence
              AND o.at BETWEEN r.started_at AND coalesce(r.ended_at, 'infinity')))""",
    ),
    (
        None,
        "Every approval was decided by its rules",
        """SELECT a.id::text FROM runlane.approval a LEFT JOIN runlane.task t ON t.id = a.task_id, LATERAL (
            SELECT count(*) FILTER (WHERE w.approved) AS ayes, count(*) FILTER (WHERE NOT w.approved) AS noes,
                bool_or(w.by <> ALL (a.approvers) OR w.approved AND w.by = a.barred) AS outsider
            FROM runlane.approval_answer w WHERE w.approval_id = a.id) votes
        WHERE votes.outsider OR (a.status = 'rejected') <> (votes.noes > 0)
           OR (a.status = 'approved') <> (votes.ayes >= a.quorum) OR a.status = 'pending' AND t.ended_at IS NOT NULL""",
    ),
    (
        None,
        "No budget is overdrawn",
        """SELECT DISTINCT b.task_id::text FROM runlane.budget b, jsonb_each_text(b.limits) l
        WHERE (to_jsonb(b) ->> l.key)::numeric > greatest(l.value::numeric, (b.overdrawn_to ->> l.key)::numeric)""",
    ),
    (
        5,
        "Every receipt was written by a live run, and its use charged once",
        """SELECT coalesce(r.id::text, charged.receipt) FROM runlane.receipt r
        LEFT JOIN runlane.task_run run ON (run.task_id, run.attempt) = (r.task_id, (r.record ->> 'attempt')::integer)
        FULL JOIN (
            SELECT s.value ->> 'receipt' AS receipt, sum((s.value ->> 'tokens')::numeric) AS tokens
            FROM runlane.step s WHERE s.kind = 'spend' GROUP BY 1) charged ON charged.receipt = r.id::text
        WHERE (r.task_id IS NOT NULL OR charged.receipt IS NOT NULL) AND (
            run.id IS NULL OR coalesce(r.ended_at, r.started_at) > run.ended_at OR charged.tokens
            IS DISTINCT FROM (r.record ->> 'input_tokens')::numeric + (r.record ->> 'output_tokens')::numeric)""",
    ),
    *goal_audit.CHECKS,
]


def audit() -> Op[list[Finding]]:
    findings = []
    for promise, check, sql in CHECKS:
        rows = yield Query(f"SELECT count(*) OVER () AS total, example FROM ({sql}) AS found (example) LIMIT 5")
        examples = [row["example"] for row in rows]
        findings.append(
            Finding(promise=promise, check=check, violations=rows[0]["total"] if rows else 0, examples=examples)
        )
    return findings
