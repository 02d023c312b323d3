-- How runs end, and what follows from a task's end. Callers hold the locks of `lock_tasks`, and advance the sessions.

CREATE FUNCTION runlane.has_unknown_effect(of_task uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM runlane.step s WHERE s.task_id = of_task AND s.status = 'unknown');
END $$;

-- These tasks have just become final.
CREATE FUNCTION runlane.after_ending(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ended record;
    in_a_row integer;
BEGIN
    PERFORM runlane.withdraw_approvals(ARRAY(SELECT a.id FROM runlane.approval a WHERE a.task_id = ANY (ids)));

    FOR ended IN
        SELECT t.id, t.tenant, t.session, t.state, p.pause_after_failures,
            t.hold_on_failure OR p.on_failure = 'hold' AS holds
        FROM runlane.task t LEFT JOIN runlane.tenant_policy p ON p.tenant = t.tenant
        WHERE t.id = ANY (ids) AND t.session IS NOT NULL
          AND (t.state IN ('failed', 'dead_letter') OR t.state = 'succeeded' AND p.pause_after_failures IS NOT NULL)
    LOOP
        UPDATE runlane.session s
        SET failures = CASE WHEN ended.state = 'succeeded' OR ended.pause_after_failures IS NULL THEN 0
                            ELSE s.failures + 1 END
        WHERE s.tenant = ended.tenant AND s.name = ended.session RETURNING s.failures INTO in_a_row;
        IF ended.holds AND ended.state <> 'succeeded' THEN
            PERFORM runlane.pause_session(
                ended.tenant, ended.session, format('task %s failed, and on_failure is hold', ended.id));
        ELSIF in_a_row >= ended.pause_after_failures THEN
            PERFORM runlane.pause_session(
                ended.tenant, ended.session, format('%s failures in a row, the last in task %s', in_a_row, ended.id));
        END IF;
    END LOOP;

    PERFORM runlane.wake(family.parent_id)
    FROM (SELECT DISTINCT t.parent_id FROM runlane.task t WHERE t.id = ANY (ids) OFFSET 0) family
    WHERE family.parent_id IS NOT NULL;
END $$;

-- Ends a task's current run in any way, and gives the task's new state.
CREATE FUNCTION runlane.end_run(
    of_task uuid, how text, message text DEFAULT NULL, trace text DEFAULT NULL, returned json DEFAULT NULL,
    backoff float8 DEFAULT NULL, permanent boolean DEFAULT false, waits json DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task;
    next_state text;
    due timestamptz;
    unknown record;
    final boolean;
BEGIN
    SELECT * INTO t FROM runlane.task WHERE id = of_task;
    PERFORM runlane.drop_live_waits(t.id);
    t.losses := t.losses + (how = 'lost')::integer;
    SELECT string_agg(quote_literal(s.name), ', ') AS names, bool_and(s.reconcilable) AS reconcilable,
        min(s.failure ->> 'summary') AS cause
    INTO unknown FROM runlane.step s WHERE s.task_id = t.id AND s.status = 'unknown';

    IF t.state = 'cancelled' THEN
        next_state := 'cancelled';
        how := 'cancelled';
    ELSIF unknown.names IS NOT NULL THEN
        -- Promise 9. One further attempt may run the effects' reconcile checks; it never repeats the effects.
        next_state := CASE WHEN unknown.reconcilable AND how <> 'expired' THEN 'queued' ELSE 'needs_review' END;
        UPDATE runlane.step s SET reconcilable = false WHERE s.task_id = t.id AND s.status = 'unknown';
        message := format('The effect %s may or may not have happened. %s',
            unknown.names, coalesce(unknown.cause, message, 'It was interrupted.'));
        how := CASE WHEN how = 'succeeded' THEN 'suspended' ELSE how END;
    ELSIF how IN ('succeeded', 'expired') THEN
        next_state := how;
    ELSIF how = 'released' THEN
        next_state := 'queued';
    ELSIF how = 'suspended' THEN
        SELECT w.next_state, w.due INTO next_state, due FROM runlane.suspend(t, waits) w;
    ELSIF permanent THEN
        next_state := 'failed';
    ELSE
        t.failures := t.failures + 1;
        next_state := CASE WHEN t.failures >= t.max_attempts THEN 'dead_letter'
                           WHEN backoff > 0 THEN 'retrying' ELSE 'queued' END;
        due := CASE WHEN next_state = 'retrying' THEN runlane.from_now(backoff) END;
    END IF;
    final := next_state IN ('succeeded', 'failed', 'dead_letter', 'cancelled', 'expired');

    UPDATE runlane.task SET
        state = next_state, failures = t.failures, losses = t.losses, due_at = due,
        solo = t.losses >= 2 OR t.losses = 1 AND t.max_attempts - t.failures <= 1,
        fence = NULL, worker = NULL, lease_until = NULL, timeout_at = NULL,
        place = CASE WHEN NOT final THEN place END,
        ended_at = CASE WHEN final THEN coalesce(ended_at, clock_timestamp()) END,
        result = CASE WHEN next_state = 'succeeded' THEN returned END,
        error = CASE WHEN next_state = 'cancelled' THEN error ELSE message END
    WHERE id = t.id;
    UPDATE runlane.task_run r SET ended_at = clock_timestamp(), outcome = how, error = message, traceback = trace
    WHERE r.task_id = t.id AND r.attempt = t.attempt;

    IF next_state = 'queued' THEN
        PERFORM runlane.offer(ARRAY[t.id]);
    ELSIF final AND t.state <> 'cancelled' THEN
        PERFORM runlane.after_ending(ARRAY[t.id]);
    END IF;
    RETURN next_state;
END $$;

-- Gives the fences that were refused, and whether anything but plain successes happened.
-- The arrays are columns of `outcomes`, which the caller has read once already. Only successes have a result.
CREATE FUNCTION runlane.settle(
    outcomes json, ids uuid[], fences bigint[], results text[], OUT refused bigint[], OUT eventful boolean
) LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    succeeded uuid[];
    settled bigint[];
    awaited boolean;  -- by a parent or a goal
    other record;
BEGIN
    -- Plain successes are nearly all outcomes, so they go together.
    WITH plain AS (
        UPDATE runlane.task t SET
            state = 'succeeded', result = o.result::json, error = NULL, ended_at = moment, place = NULL,
            fence = NULL, worker = NULL, lease_until = NULL, timeout_at = NULL
        FROM unnest(ids, fences, results) AS o (id, fence, result)
        WHERE t.id = ANY (ARRAY[o.id]) AND o.result IS NOT NULL AND t.state = 'running'
          AND runlane.owns(t.fence, t.lease_until, o.fence)
          AND NOT EXISTS (SELECT FROM runlane.step s WHERE s.task_id = o.id AND s.status = 'unknown' OFFSET 0)
        RETURNING t.id, t.attempt, t.parent_id, t.goal_id, o.fence
    ), recorded AS (
        UPDATE runlane.task_run r SET ended_at = moment, outcome = 'succeeded'
        FROM plain WHERE r.task_id = ANY (ARRAY[plain.id]) AND r.attempt = ANY (ARRAY[plain.attempt])
    )
    SELECT array_agg(plain.id), array_agg(plain.fence), bool_or(coalesce(plain.parent_id, plain.goal_id) IS NOT NULL)
    INTO succeeded, settled, awaited FROM plain;

    PERFORM runlane.notify_succeeded(succeeded) WHERE EXISTS (SELECT FROM runlane.notify_rule);
    eventful := coalesce(awaited, false);
    IF eventful OR EXISTS (SELECT FROM runlane.approval a WHERE a.task_id = ANY (succeeded))
        OR EXISTS (SELECT FROM runlane.tenant_policy p WHERE p.pause_after_failures IS NOT NULL)
    THEN
        PERFORM runlane.after_ending(succeeded);
    END IF;
    IF cardinality(succeeded) = cardinality(ids) THEN
        RETURN;
    END IF;

    eventful := true;
    FOR other IN
        SELECT * FROM json_to_recordset(outcomes) AS o (
            id uuid, fence bigint, how text, result text, error text, traceback text, backoff float8,
            permanent boolean, waits json, traceparent text)
        WHERE (o.fence IN (SELECT unnest(settled))) IS NOT TRUE
    LOOP
        IF (SELECT runlane.owns(t.fence, t.lease_until, other.fence) FROM runlane.task t WHERE t.id = other.id) THEN
            IF other.traceparent IS NOT NULL THEN
                UPDATE runlane.task t SET traceparent = other.traceparent WHERE t.id = other.id;
            END IF;
            PERFORM runlane.end_run(other.id, other.how, other.error, other.traceback, other.result::json,
                other.backoff, coalesce(other.permanent, false), other.waits);
        ELSE
            refused := refused || other.fence;
            PERFORM runlane.count_fenced(other.id, 'outcome');
        END IF;
    END LOOP;
END $$;

-- Tasks that ended outside a run leave their lines.
CREATE FUNCTION runlane.withdraw(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- A row that is locked is being taken, and its claim will find it a duplicate.
    DELETE FROM runlane.outbox WHERE ctid = ANY (ARRAY(
        SELECT o.ctid FROM runlane.outbox o WHERE o.task_id = ANY (ids) FOR UPDATE SKIP LOCKED));
    PERFORM runlane.after_ending(ids);
    PERFORM runlane.advance(array_agg(t.tenant), array_agg(t.session)) FROM runlane.task t WHERE t.id = ANY (ids);
    PERFORM runlane.ring();
END $$;

-- A running task is ended by its worker, and one in review outlives its deadline.
CREATE FUNCTION runlane.expire(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    late uuid[] := ARRAY(
        SELECT t.id FROM runlane.task t WHERE t.id = ANY (ids) AND (t.deadline <= clock_timestamp()
            AND t.state IN ('scheduled', 'queued', 'retrying', 'waiting', 'waiting_approval')) IS TRUE);
    ended uuid[];
BEGIN
    IF late = '{}' THEN
        RETURN;
    END IF;
    UPDATE runlane.task t SET state = 'needs_review' WHERE t.id = ANY (late) AND runlane.has_unknown_effect(t.id);
    WITH expired AS (
        UPDATE runlane.task t SET
            state = 'expired', place = NULL, due_at = NULL, ended_at = clock_timestamp(),
            error = format('Its deadline passed while it was %s.', replace(t.state, '_', ' for '))
        WHERE t.id = ANY (late) AND t.state <> 'needs_review' RETURNING t.id
    )
    SELECT array_agg(expired.id) INTO ended FROM expired;
    PERFORM runlane.withdraw(ended);
END $$;
