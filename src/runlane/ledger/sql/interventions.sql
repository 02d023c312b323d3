-- What a person does to a task: cancel, expedite, retry, review.
-- A `request` is an id that makes a repeat after a lost reply harmless. The task remembers its latest.

-- Cancels the unfinished among these tasks and all their descendants. A cancelled run keeps its lease and its session
-- until it settles or the lease ends.
CREATE FUNCTION runlane.cancel_tasks(roots uuid[], reason text) RETURNS void LANGUAGE plpgsql AS $$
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
    WITH cancelled AS (
        UPDATE runlane.task t SET
            state = 'cancelled', due_at = NULL, ended_at = clock_timestamp(),
            place = CASE WHEN t.state = 'running' THEN t.place END,
            error = CASE WHEN t.id = ANY (roots) THEN reason ELSE 'Its parent was cancelled.' END
        WHERE t.id = ANY (family) AND t.ended_at IS NULL RETURNING t.id
    )
    SELECT array_agg(cancelled.id) INTO ended FROM cancelled;
    PERFORM runlane.withdraw(ended);
END $$;

CREATE FUNCTION runlane.cancel(wanted uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task;
BEGIN
    PERFORM runlane.cancel_tasks(ARRAY[wanted], 'It was cancelled.');
    t := runlane.locked_task(wanted);
    IF t.state <> 'cancelled' THEN
        PERFORM runlane.refuse('conflict', format('Task %s has already ended (%s).', t.id, t.state));
    END IF;
END $$;

-- Sets aside a step and everything recorded after it, so that the next attempt does them again.
CREATE FUNCTION runlane.void_steps_from(of_task uuid, from_step text, repeat_effects boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    first runlane.step;
    effects text;
BEGIN
    SELECT * INTO first FROM runlane.step s
    WHERE s.task_id = of_task AND s.voided = 0 AND from_step IN (s.name, s.name || '#' || s.occurrence)
    ORDER BY s.position LIMIT 1;
    IF NOT FOUND THEN
        PERFORM runlane.refuse('invalid', format('Task %s has stored no step %L. `runlane tasks show %s` lists them.',
            of_task, from_step, of_task));
    END IF;
    -- What a step did inside itself was recorded before the step, and is named after it.
    first.position := least(first.position, (
        SELECT min(s.position) FROM runlane.step s
        WHERE s.task_id = of_task AND s.voided = 0 AND starts_with(s.name, first.name || '#' || first.occurrence || '/')));
    SELECT string_agg(quote_literal(s.name), ', ' ORDER BY s.position) INTO effects FROM runlane.step s
    WHERE s.task_id = of_task AND s.voided = 0 AND s.position >= first.position
      AND (s.effect OR s.kind = 'spawn') AND s.status = 'done';
    IF effects IS NOT NULL AND NOT repeat_effects THEN
        PERFORM runlane.refuse('conflict', format(
            'Retrying from %L would repeat effects or children that have already happened: %s.', from_step, effects),
            'effects');
    END IF;
    UPDATE runlane.step s SET voided = s.position
    WHERE s.task_id = of_task AND s.voided = 0 AND s.position >= first.position;
END $$;

-- Ends a backoff, or brings `run_at` forward. The next sweep then queues the task, as it does any that is due.
CREATE FUNCTION runlane.expedite(wanted uuid, request uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task := runlane.locked_task(wanted);
BEGIN
    IF t.retry_request = request THEN
        RETURN;
    ELSIF t.state NOT IN ('retrying', 'scheduled') OR t.due_at IS NULL THEN
        PERFORM runlane.refuse('conflict', format(
            'Task %s is %s, and is not waiting out a backoff or a start time. Run `runlane why %s`.', t.id, t.state, t.id));
    END IF;
    UPDATE runlane.task SET due_at = least(due_at, clock_timestamp()), retry_request = request WHERE id = t.id;
END $$;

-- Sends a task that ended badly to the tail of its line, with its steps kept and its retries renewed.
CREATE FUNCTION runlane.retry(
    wanted uuid, request uuid, from_step text DEFAULT NULL, repeat_effects boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task := runlane.locked_task(wanted);
    new_ticket bigint := nextval('runlane.ticket');
BEGIN
    IF t.retry_request = request THEN  -- the task may even have ended again since
        RETURN;
    ELSIF t.state NOT IN ('failed', 'dead_letter', 'cancelled', 'expired') THEN
        PERFORM runlane.refuse('conflict', format(
            'Task %s is %s. Only a failed, dead-lettered, cancelled or expired task can be retried.', t.id, t.state));
    ELSIF t.fence IS NOT NULL THEN
        PERFORM runlane.refuse('conflict', format('Task %s is still stopping. Try again shortly.', t.id), 'stopping');
    ELSIF runlane.has_unknown_effect(t.id) THEN
        PERFORM runlane.refuse('conflict', format(
            'An effect of task %s may or may not have happened. Run `runlane tasks review %s` first.', t.id, t.id));
    END IF;
    -- Open waits begin again, and so does a failed join that ended the task, since its children can be retried too.
    PERFORM runlane.drop_wait(t.id, s.kind, s.name, s.occurrence) FROM runlane.step s
    WHERE s.task_id = t.id AND s.voided = 0 AND (
        s.status = 'waiting' OR s.kind = 'join' AND s.value -> 'failed' IS NOT NULL
        AND s.position = (SELECT max(x.position) FROM runlane.step x WHERE x.task_id = t.id));
    IF from_step IS NOT NULL THEN
        PERFORM runlane.void_steps_from(t.id, from_step, repeat_effects);
    END IF;
    UPDATE runlane.task SET
        state = 'queued', failures = 0, error = NULL, ended_at = NULL, ticket = new_ticket, joined_at = now(),
        retry_request = request,
        place = CASE WHEN session IS NOT NULL THEN new_ticket END,
        deadline = CASE WHEN deadline > clock_timestamp() THEN deadline END,
        in_backlog = EXISTS (SELECT FROM runlane.tenant_policy p WHERE p.tenant = t.tenant AND p.max_backlog IS NOT NULL)
    WHERE id = t.id;
    PERFORM runlane.offer(ARRAY[t.id]);
    PERFORM runlane.ring();
END $$;

-- The worker that ran an effect, if it might still be making the call. An effect that stored its exception has stopped.
CREATE FUNCTION runlane.possible_caller(effect runlane.step) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT r.worker FROM runlane.task_run r
        WHERE r.task_id = effect.task_id AND r.attempt = effect.attempt AND effect.failure IS NULL
          AND NOT EXISTS (SELECT FROM runlane.worker w WHERE w.id = r.worker AND w.stopped_at IS NOT NULL));
END $$;

-- Records what became of an effect, and gives its `possible_caller`.
CREATE FUNCTION runlane.review_effect(
    review_id uuid, wanted uuid, of_effect text, did_happen boolean, returned json, person text, remark text
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task := runlane.locked_task(wanted);
    doubts runlane.step[] := ARRAY(
        SELECT s FROM runlane.step s WHERE s.task_id = t.id AND s.status = 'unknown'
        AND coalesce(of_effect, s.name) IN (s.name, s.name || '#' || s.occurrence));
    doubt runlane.step := doubts[1];
    earlier runlane.review;
BEGIN
    SELECT * INTO earlier FROM runlane.review r WHERE r.task_id = t.id AND r.id = review_id;
    IF FOUND THEN  -- its reply was lost
        RETURN (
            SELECT runlane.possible_caller(s) FROM runlane.step s
            WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (t.id, 'step', earlier.effect, earlier.occurrence, 0)
              AND s.started_at < earlier.reviewed_at);  -- else it has run again since
    ELSIF cardinality(doubts) = 0 OR t.state NOT IN ('needs_review', 'cancelled') THEN
        PERFORM runlane.refuse('conflict', format('Task %s is %s, with no effect %sto review.',
            t.id, t.state, quote_literal(of_effect) || ' '));
    ELSIF t.fence IS NOT NULL THEN
        PERFORM runlane.refuse('conflict', format('Task %s is still stopping. Try again shortly.', t.id), 'stopping');
    ELSIF cardinality(doubts) > 1 THEN
        PERFORM runlane.refuse('invalid', format('Task %s has several effects to review. Name one of: %s.', t.id,
            (SELECT string_agg(d.name || '#' || d.occurrence, ', ') FROM unnest(doubts) d)));
    END IF;
    INSERT INTO runlane.review (task_id, id, tenant, effect, occurrence, happened, by, note, reviewed_at)
    VALUES (t.id, review_id, t.tenant, doubt.name, doubt.occurrence, did_happen, person, remark, clock_timestamp());
    UPDATE runlane.step s SET
        status = CASE WHEN did_happen THEN 'done' ELSE 'not_performed' END,
        value = CASE WHEN did_happen THEN returned END, ended_at = clock_timestamp()
    WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (t.id, doubt.kind, doubt.name, doubt.occurrence, 0);
    IF t.state = 'needs_review' AND NOT runlane.has_unknown_effect(t.id) THEN
        UPDATE runlane.task SET state = 'queued', error = NULL WHERE id = t.id;
        PERFORM runlane.offer(ARRAY[t.id]);
        PERFORM runlane.ring();
    END IF;
    RETURN runlane.possible_caller(doubt);
END $$;
