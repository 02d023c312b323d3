-- How runs end. Callers hold the locks of `lock_tasks`, and advance the sessions.

-- Ends a task's current run in any way, and gives the task's new state. `outcome` is an `Outcome` of schemas/runs.py.
-- Unless it is `alone`, the caller offers the task or follows up its end, along with others.
CREATE FUNCTION runlane.end_run(of_task uuid, outcome json, alone boolean DEFAULT true) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    most_deferrals constant integer := 100;
    least_cleanups constant integer := 3;
    t runlane.task_row;
    o record;
    how text;
    message text;
    next_state text;
    due timestamptz;
    unknown record;
    final boolean;
    cleans_up boolean;
BEGIN
    SELECT * INTO t FROM runlane.task_row WHERE id = of_task;
    SELECT * INTO o FROM json_to_record(outcome) AS x (
        how text, result text, types text, error text, traceback text, backoff float8, permanent boolean, spent boolean,
        deferred boolean, waits json, cut text, has_cleanup boolean, causes json, overspent uuid, args text,
        unwound json, killed boolean);
    how := o.how;
    message := o.error;
    PERFORM runlane.drop_live_waits(t.id);
    IF how <> 'suspended' THEN  -- what a step said before it began to wait stands meanwhile
        PERFORM runlane.drop_parts(t.id);
    END IF;
    t.losses := t.losses + (how = 'lost')::integer;
    t.has_cleanup := CASE WHEN how = 'lost' OR o.killed AND o.has_cleanup IS NULL
                          THEN EXISTS (SELECT FROM runlane.step s WHERE s.task_id = t.id)
                          ELSE coalesce(o.has_cleanup, t.has_cleanup) END;
    SELECT string_agg(CASE WHEN s.kind = 'undo' THEN 'that undoes ' ELSE '' END || quote_literal(s.name), ', ')
            FILTER (WHERE s.kind <> 'stop') AS effects, count(*) > 0 AS found,
        bool_and(s.reconcilable) AS reconcilable, min(s.failure ->> 'summary') FILTER (WHERE s.kind <> 'stop') AS cause,
        min(s.failure ->> 'summary') FILTER (WHERE s.kind = 'stop') AS stop
    INTO unknown FROM runlane.step s WHERE runlane.task_of(s) = t.id AND s.status = 'unknown';

    IF t.state = 'cancelled' THEN
        next_state := 'cancelled';
        how := 'cancelled';
    ELSIF unknown.found THEN
        -- Promise 9. One further attempt may run the effects' reconcile checks; it never repeats the effects.
        next_state := CASE WHEN unknown.reconcilable AND how <> 'expired' THEN 'queued' ELSE 'needs_review' END;
        UPDATE runlane.step s SET reconcilable = false WHERE runlane.task_of(s) = t.id AND s.status = 'unknown';
        message := CASE WHEN unknown.effects IS NULL THEN unknown.stop ELSE format(
            'The effect %s may or may not have happened. %s',
            unknown.effects, coalesce(unknown.cause, message, 'It was interrupted.')) END;
        how := CASE WHEN how IN ('succeeded', 'restarted', 'cleaned_up') THEN 'suspended' ELSE how END;
    ELSIF how IN ('succeeded', 'expired') THEN
        next_state := how;
    ELSIF how = 'cleaned_up' THEN
        next_state := t.ending ->> 'state';
    ELSIF how = 'released' THEN
        next_state := 'queued';
    ELSIF how = 'restarted' THEN
        PERFORM runlane.restart(t.id, o.args::json, o.types);
        SELECT 'queued', 0, 0, NULL, NULL INTO next_state, t.failures, t.losses, t.deferrals, t.has_cleanup;
    ELSIF o.waits IS NOT NULL THEN
        SELECT w.next_state, w.due INTO next_state, due
        FROM runlane.suspend(json_build_array(json_build_object('id', t.id, 'waits', o.waits))) w;
    ELSIF o.permanent THEN
        next_state := 'failed';
    ELSE
        IF o.deferred AND coalesce(t.deferrals, 0) < most_deferrals THEN
            t.deferrals := coalesce(t.deferrals, 0) + 1;
        ELSE
            t.failures := t.failures + 1;
        END IF;
        next_state := CASE
            WHEN o.spent OR t.failures >= greatest(t.max_attempts, CASE WHEN t.ending IS NOT NULL THEN least_cleanups END)
                THEN 'dead_letter'
            WHEN o.backoff > 0 THEN 'retrying' ELSE 'queued' END;
        due := CASE WHEN next_state = 'retrying' THEN runlane.from_now(o.backoff) END;
    END IF;
    INSERT INTO runlane.past_run (
        task_id, attempt, id, tenant, ticket, worker, started_at, ended_at, outcome, error, traceback, cut)
    VALUES (t.id, t.attempt, t.fence, t.tenant, t.ticket, t.worker, t.started_at, clock_timestamp(), how, message,
        o.traceback, o.cut);

    final := next_state IN ('succeeded', 'failed', 'dead_letter', 'cancelled', 'expired');
    IF final AND o.causes IS NOT NULL THEN  -- so that a retry by hand can tell them from failures that it went on from
        UPDATE runlane.step s SET call = coalesce(s.call, '{}') || '{"fatal": true}'
        WHERE s.task_id = t.id AND s.voided = 0 AND (s.kind, s.name, s.occurrence) IN (SELECT * FROM runlane.keys_in(o.causes));
    END IF;
    IF o.unwound IS NOT NULL THEN
        UPDATE runlane.step s SET call = coalesce(s.call, '{}') || '{"unwound": true}'
        WHERE s.task_id = t.id AND s.voided = 0 AND (s.kind, s.name, s.occurrence) IN (SELECT * FROM runlane.keys_in(o.unwound));
        PERFORM runlane.forget_unwinding(t.id) WHERE NOT final AND t.ending IS NULL;
    END IF;
    cleans_up := final AND next_state <> 'succeeded' AND runlane.owes_cleanup(t);
    IF t.state = 'cancelled' THEN
        message := t.error;
    ELSIF final AND t.ending IS NOT NULL THEN
        next_state := t.ending ->> 'state';
        message := runlane.report_on_cleanup(t, message);
        t.deadline := t.ending ->> 'deadline';
    END IF;
    IF cleans_up THEN
        PERFORM runlane.begin_cleanup(t.id, next_state, message);
        SELECT 'queued', false, 0, NULL INTO next_state, final, t.failures, t.deadline;
    END IF;

    UPDATE runlane.task_row SET
        state = next_state, failures = t.failures, losses = t.losses, deferrals = t.deferrals, due_at = due,
        isolated = o.killed IS TRUE OR t.isolated AND how <> 'restarted'
            OR t.losses >= 2 OR t.losses = 1 AND t.max_attempts - t.failures <= 1,
        fence = NULL, worker = NULL, started_at = NULL, lease_until = NULL, timeout_at = NULL, deadline = t.deadline,
        place = CASE WHEN NOT final THEN place END,
        ended_at = CASE WHEN final THEN coalesce(ended_at, clock_timestamp()) END,
        result = CASE WHEN next_state = 'succeeded' THEN o.result::json END,
        result_types = CASE WHEN next_state = 'succeeded' THEN o.types END,
        error = message, has_cleanup = t.has_cleanup, overspent = coalesce(o.overspent, overspent)
    WHERE id = t.id;

    IF alone AND next_state = 'queued' THEN
        PERFORM runlane.offer(ARRAY[t.id]);
    ELSIF alone AND final AND t.state <> 'cancelled' THEN
        PERFORM runlane.after_ending(ARRAY[t.id]);
    END IF;
    RETURN next_state;
END $$;

-- What `end_run` does for runs that have only come to a wait, for many at once.
CREATE FUNCTION runlane.end_suspended_runs(outcomes json, ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    states jsonb;
BEGIN
    PERFORM runlane.drop_live_waits(VARIADIC ids);
    SELECT jsonb_object_agg(w.id, w) INTO states FROM runlane.suspend(outcomes) w;
    WITH ended AS MATERIALIZED (
        SELECT o.*, states -> o.id::text AS next FROM json_to_recordset(outcomes) AS o (
            id uuid, error text, traceback text, cut text, has_cleanup boolean, traceparent text)
    ), moved AS (
        UPDATE runlane.task_row t SET
            state = o.next ->> 'next_state', due_at = (o.next ->> 'due')::timestamptz, error = o.error,
            has_cleanup = coalesce(o.has_cleanup, t.has_cleanup), traceparent = coalesce(o.traceparent, t.traceparent),
            fence = NULL, worker = NULL, started_at = NULL, lease_until = NULL, timeout_at = NULL
        FROM ended o WHERE t.id = ANY (ARRAY[o.id]) AND (t.state = 'running') IS TRUE
    )
    INSERT INTO runlane.past_run (
        task_id, attempt, id, tenant, ticket, worker, started_at, ended_at, outcome, error, traceback, cut)
    SELECT t.id, t.attempt, t.fence, t.tenant, t.ticket, t.worker, t.started_at, clock_timestamp(), 'suspended',
        o.error, o.traceback, o.cut
    FROM ended o, LATERAL (SELECT * FROM runlane.task_row x WHERE x.id = o.id OFFSET 0) t WHERE t.state = 'running';
    -- A join that has just ended may have cancelled some of them.
    PERFORM runlane.end_run(t.id, outcome) FROM json_array_elements(outcomes) outcome,
        LATERAL (SELECT x.id, x.fence FROM runlane.task_row x WHERE x.id = (outcome ->> 'id')::uuid OFFSET 0) t
    WHERE t.fence IS NOT NULL;
END $$;

-- Empties the journal. What the task did outside, spent or told its readers stays on record, voided.
CREATE FUNCTION runlane.restart(of_task uuid, new_args json, types text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.drop_open_waits(of_task);
    PERFORM runlane.drop_wait(of_task, s.kind, s.name, s.occurrence) FROM runlane.step s
    WHERE s.task_id = of_task AND s.kind = 'signal' AND s.voided = 0 AND s.arrival IS NULL;
    DELETE FROM runlane.step s
    WHERE s.task_id = of_task AND s.voided = 0 AND NOT runlane.is_act(s) AND s.kind NOT IN ('spend', 'emit');
    UPDATE runlane.step s SET voided = s.position WHERE s.task_id = of_task AND s.voided = 0;
    DELETE FROM runlane.stream s WHERE s.task_id = of_task AND s.kind = 'log' AND s.first <= (  -- it may restart for ever
        SELECT x.first FROM runlane.stream x WHERE x.task_id = of_task AND x.kind = 'log' ORDER BY x.first DESC OFFSET 1000 LIMIT 1);
    UPDATE runlane.stream s SET call = NULL WHERE s.task_id = of_task AND s.call IS NOT NULL;
    UPDATE runlane.task_row t SET args = new_args, arg_types = types, restarts = coalesce(t.restarts, 0) + 1
    WHERE t.id = of_task;
END $$;

-- Gives the fences that were refused, and whether anything but plain successes happened.
-- The arrays are columns of `outcomes`, which the caller has read once already. Only successes have a result.
CREATE FUNCTION runlane.settle(
    outcomes json, ids uuid[], fences bigint[], results text[], types text[], OUT refused bigint[], OUT eventful boolean
) LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    succeeded uuid[];
    settled bigint[];
    awaited boolean;  -- some task served a larger piece of work, which may go on now
    other record;
    found_state text;
    in_doubt boolean;
    moved uuid[] := '{}';
    ended uuid[] := '{}';
    suspended uuid[] := '{}';
    suspensions json[] := '{}';
BEGIN
    -- Plain successes are nearly all outcomes, so they go together.
    WITH plain AS (
        UPDATE runlane.task_row t SET
            state = 'succeeded', result = o.result::json, result_types = o.types, error = NULL, ended_at = moment,
            place = NULL, fence = NULL, worker = NULL, lease_until = NULL, timeout_at = NULL,
            final_fence = t.fence, final_worker = t.worker
        FROM unnest(ids, fences, results, types) AS o (id, fence, result, types)
        WHERE t.id = ANY (ARRAY[o.id]) AND o.result IS NOT NULL AND t.state = 'running'
          AND runlane.owns(t.fence, t.lease_until, o.fence)
          AND NOT EXISTS (SELECT FROM runlane.step s WHERE runlane.task_of(s) = o.id AND s.status = 'unknown' OFFSET 0)
        RETURNING t.id, t.parent_id, t.goal_id, o.fence
    )
    SELECT array_agg(plain.id), array_agg(plain.fence), bool_or(coalesce(plain.parent_id, plain.goal_id) IS NOT NULL)
    INTO succeeded, settled, awaited FROM plain;

    PERFORM runlane.on_succeeded(succeeded) WHERE EXISTS (SELECT FROM runlane.success_watchers());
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
        SELECT o.id, o.fence, o.traceparent, whole.outcome,
            o.how = 'suspended' AND o.waits IS NOT NULL AND o.killed IS NOT TRUE AS waits
        FROM json_array_elements(outcomes) AS whole (outcome),
            json_to_record(whole.outcome) AS o (id uuid, fence bigint, how text, waits json, killed boolean, traceparent text)
        WHERE (o.fence IN (SELECT unnest(settled))) IS NOT TRUE
    LOOP
        SELECT t.state, runlane.has_unknown_effect(t.id) INTO found_state, in_doubt FROM runlane.task_row t
        WHERE t.id = other.id AND runlane.owns(t.fence, t.lease_until, other.fence) IS TRUE;
        IF NOT FOUND THEN
            refused := refused || other.fence;
            PERFORM runlane.count_fenced(other.id, 'outcome');
            CONTINUE;
        END IF;
        moved := moved || other.id;
        IF other.waits AND found_state = 'running' AND NOT in_doubt THEN
            suspended := suspended || other.id;
            suspensions := array_append(suspensions, other.outcome);
            CONTINUE;
        ELSIF other.traceparent IS NOT NULL THEN
            UPDATE runlane.task_row t SET traceparent = other.traceparent WHERE t.id = other.id;
        END IF;
        PERFORM runlane.end_run(other.id, other.outcome, false);
        IF found_state <> 'cancelled' THEN
            ended := ended || other.id;
        END IF;
    END LOOP;
    ended := ARRAY(SELECT t.id FROM runlane.task_row t WHERE t.id = ANY (ended) AND t.ended_at IS NOT NULL);
    IF ended <> '{}' THEN
        PERFORM runlane.after_ending(ended);
    END IF;
    IF suspended <> '{}' THEN
        PERFORM runlane.end_suspended_runs(to_json(suspensions), suspended);
    END IF;
    PERFORM runlane.offer(moved);
END $$;
