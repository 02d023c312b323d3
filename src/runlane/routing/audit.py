"""The audit's checks of receipts."""

from runlane.ledger.audit import Checks

CHECKS: Checks = {
    (5, "Every receipt was written by a live run, and its use charged once"): """
        SELECT coalesce(r.id::text, charged.receipt) FROM runlane.receipt r
        LEFT JOIN runlane.task_run run ON (run.task_id, run.attempt) = (r.task_id, (r.record ->> 'attempt')::integer)
        FULL JOIN (
            SELECT s.value ->> 'receipt' AS receipt,
                sum((s.value ->> 'tokens')::numeric) FILTER (WHERE s.value -> 'estimated' IS NULL) AS tokens
            FROM runlane.step s WHERE s.kind = 'spend' GROUP BY 1) charged ON charged.receipt = r.id::text
        WHERE (r.task_id IS NOT NULL OR charged.receipt IS NOT NULL) AND (
            run.id IS NULL OR coalesce(r.ended_at, r.started_at) > run.ended_at OR charged.tokens
            IS DISTINCT FROM (r.record ->> 'input_tokens')::numeric + (r.record ->> 'output_tokens')::numeric)""",
}
