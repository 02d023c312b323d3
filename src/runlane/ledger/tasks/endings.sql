-- What follows from a task's end, and the ends that come from outside a run. Callers hold the locks of `lock_tasks`.

-- These tasks have just become final.
CREATE FUNCTION runlane.after_ending(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ended record;
    in_a_row integer;
BEGIN
    PERFORM runlane.withdraw_approvals(ARRAY(SELECT a.id FROM runlane.approval a WHERE a.task_id = ANY (ids)));
    PERFORM runlane.count_up(t.tenant, 'tasks_failed', ARRAY[t.state], count(*)) FROM runlane.task_row t
    WHERE t.id = ANY (ids) AND (t.state IN ('failed', 'dead_letter', 'expired')) IS TRUE GROUP BY t.tenant, t.state;

    FOR ended IN
        SELECT t.id, t.tenant, t.session, t.state, p.pause_after_failures,
            t.hold_on_failure OR p.on_failure = 'hold' AS holds
        FROM runlane.task_row t LEFT JOIN runlane.tenant_policy p ON p.tenant = t.tenant
        WHERE t.id = ANY (ids) AND t.session IS NOT NULL
          AND (t.state IN ('failed', 'dead_letter') OR t.state = 'succeeded' AND p.pause_after_failures IS NOT NULL)
    LOOP
        UPDATE runlane.session s
        SET failures = CASE WHEN ended.state = 'succeeded' OR ended.pause_after_failures IS NULL THEN 0
                            ELSE s.failures + 1 END
        WHERE s.tenant = ended.tenant AND s.name = ended.session RETURNING s.failures INTO in_a_row;
        IF ended.holds AND ended.state <> 'succeeded' THEN
            PERFORM runlane.pause_session(
                ended.tenant, ended.session, format('task %s failed, and on_failure is hold', ended.id), 'failure');
        ELSIF in_a_row >= ended.pause_after_failures THEN
            PERFORM runlane.pause_session(
                ended.tenant, ended.session, format('%s failures in a row, the last in task %s', in_a_row, ended.id), 'failure');
        END IF;
    END LOOP;

    PERFORM runlane.on_children_ended(t.parent_id, array_agg(t.id ORDER BY t.id),
        array_agg(t.id ORDER BY t.id) FILTER (WHERE t.state <> 'succeeded'))
    FROM (SELECT t.id, t.parent_id, t.state FROM runlane.task_row t WHERE t.id = ANY (ids) OFFSET 0) t
    WHERE t.parent_id IS NOT NULL GROUP BY t.parent_id ORDER BY t.parent_id;
END $$;

-- Tasks that ended outside a run leave their lines.
CREATE FUNCTION runlane.withdraw(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- A row that is locked is being taken, and its claim will find it a duplicate.
    DELETE FROM runlane.outbox WHERE ctid = ANY (ARRAY(
        SELECT o.ctid FROM runlane.outbox o WHERE o.task_id = ANY (ids) FOR UPDATE SKIP LOCKED));
    PERFORM runlane.after_ending(ids);
    PERFORM runlane.advance(array_agg(t.tenant), array_agg(t.session)) FROM runlane.task_row t WHERE t.id = ANY (ids);
    PERFORM runlane.wake_workers();
END $$;

CREATE FUNCTION runlane.expiry_error(state text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT format('Its deadline passed while it was %s.', replace(state, '_', ' for '))
$$;

-- A running task is ended by its worker, and one in review outlives its deadline.
CREATE FUNCTION runlane.expire(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    late uuid[] := ARRAY(
        SELECT t.id FROM runlane.task_row t WHERE t.id = ANY (ids) AND (t.deadline <= clock_timestamp()
            AND t.state IN ('scheduled', 'queued', 'retrying', 'waiting', 'waiting_approval')) IS TRUE);
    ended uuid[];
BEGIN
    IF late = '{}' THEN
        RETURN;
    END IF;
    UPDATE runlane.task_row t SET state = 'needs_review' WHERE t.id = ANY (late) AND runlane.has_unknown_effect(t.id);
    PERFORM runlane.begin_cleanup(t.id, 'expired', runlane.expiry_error(t.state))
    FROM runlane.task_row t WHERE t.id = ANY (late) AND runlane.owes_cleanup(t);
    WITH expired AS (
        UPDATE runlane.task_row t SET
            state = 'expired', place = NULL, due_at = NULL, ended_at = clock_timestamp(),
            error = runlane.expiry_error(t.state)
        WHERE t.id = ANY (late) AND t.state <> 'needs_review' AND t.ending IS NULL RETURNING t.id
    )
    SELECT array_agg(expired.id) INTO ended FROM expired;
    PERFORM runlane.withdraw(ended);
END $$;

-- Cancels the unfinished among these tasks and all their descendants. A cancelled run keeps its lease and its session
-- until it settles or the lease ends. One that has cleaning up to do ends only after that, unless `clean_up` is false.
CREATE FUNCTION runlane.cancel_tasks(roots uuid[], reason text, clean_up boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    family uuid[];
    locked uuid[] := '{}';
    ended uuid[];
BEGIN
    LOOP  -- until no child was spawned while the locks were being taken
        family := ARRAY(SELECT DISTINCT f.id FROM runlane.family_of(roots) f);
        EXIT WHEN cardinality(family) <= cardinality(locked);
        PERFORM runlane.lock_tasks(family);
        locked := family;
    END LOOP;
    IF NOT clean_up THEN  -- also for those that were cancelled before, and have yet to begin theirs
        UPDATE runlane.task_row t SET ending = '{}'
        WHERE t.id = ANY (family) AND (t.state = 'cancelled' AND runlane.bound_for(t.id) IS NOT NULL) IS TRUE;
    END IF;
    family := ARRAY(
        SELECT t.id FROM runlane.task_row t
        WHERE t.id = ANY (family) AND (t.ended_at IS NULL AND (t.ending IS NULL OR NOT clean_up)) IS TRUE);
    PERFORM runlane.drop_stops(family);
    PERFORM runlane.begin_cleanup(
        t.id, 'cancelled', CASE WHEN t.id = ANY (roots) THEN reason ELSE 'Its parent was cancelled.' END)
    FROM runlane.task_row t WHERE t.id = ANY (family) AND (clean_up AND t.state <> 'running' AND runlane.owes_cleanup(t)) IS TRUE;
    WITH cancelled AS (
        UPDATE runlane.task_row t SET
            state = 'cancelled', due_at = NULL, ended_at = clock_timestamp(),
            place = CASE WHEN t.state = 'running' THEN t.place END,
            error = CASE WHEN t.id = ANY (roots) THEN reason ELSE 'Its parent was cancelled.' END,
            ending = CASE WHEN NOT clean_up THEN coalesce(t.ending, '{}') END
        WHERE t.id = ANY (family) AND (t.ending IS NULL OR NOT clean_up) RETURNING t.id
    )
    SELECT array_agg(cancelled.id) INTO ended FROM cancelled;
    PERFORM runlane.withdraw(ended);
END $$;
