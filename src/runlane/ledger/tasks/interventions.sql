-- What a person does to a task: cancel, expedite, retry.
-- A `request` is an id that makes a repeat after a lost reply harmless. The task remembers its latest.

CREATE FUNCTION runlane.cancel(wanted uuid, clean_up boolean DEFAULT true) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row;
BEGIN
    PERFORM runlane.cancel_tasks(ARRAY[wanted], 'It was cancelled.', clean_up);
    t := runlane.locked_task(wanted);
    PERFORM runlane.refuse_other_ending(t.id, t.state, t.ended_at, t.ending ->> 'state');
END $$;

CREATE FUNCTION runlane.refuse_other_ending(id uuid, state text, ended_at timestamptz, bound_for text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF state <> 'cancelled' AND ended_at IS NOT NULL THEN
        PERFORM runlane.refuse('conflict', format('Task %s has already ended (%s).', id, state));
    ELSIF state <> 'cancelled' AND bound_for <> 'cancelled' THEN
        PERFORM runlane.refuse('conflict', format('Task %s is cleaning up, and will then be %s.', id, bound_for));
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
      AND (runlane.is_act(s) OR s.call ? 'transaction') AND s.status = 'done' AND s.excused IS NULL;
    IF effects IS NOT NULL AND NOT repeat_effects THEN
        PERFORM runlane.refuse('conflict', format(
            'Retrying from %L would repeat effects or children that have already happened: %s.', from_step, effects),
            'effects');
    END IF;
    -- A call that was undone or excused keeps its number, so that its idempotency key goes out with no other.
    UPDATE runlane.step s SET voided = s.position
    WHERE s.task_id = of_task AND s.voided = 0 AND s.position >= first.position AND s.status <> 'undone'
      AND s.excused IS NULL;
END $$;

-- Ends a backoff, or brings `run_at` forward. The next sweep then queues the task, as it does any that is due.
CREATE FUNCTION runlane.expedite(wanted uuid, request uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := runlane.locked_task(wanted);
BEGIN
    IF t.retry_request = request THEN
        RETURN;
    ELSIF t.state NOT IN ('retrying', 'scheduled') OR t.due_at IS NULL THEN
        PERFORM runlane.refuse('conflict', format(
            'Task %s is %s, and is not waiting out a backoff or a start time. Run `runlane why %s`.', t.id, t.state, t.id));
    END IF;
    PERFORM runlane.end_backoffs('infinity', t.id);
    UPDATE runlane.task_row SET due_at = least(due_at, clock_timestamp()), retry_request = request WHERE id = t.id;
END $$;

-- Readies a journal for a retry by hand. Open waits begin again, and every step gets new attempts. So does a failure
-- that ended the task, or that nothing was stored after; that may be a join, since its children can be retried too.
CREATE FUNCTION runlane.renew_journal(of_task uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    went_on_until bigint;
BEGIN
    PERFORM runlane.forget_cleanup(of_task);
    PERFORM runlane.drop_open_waits(of_task);
    SELECT coalesce(max(s.position), 0) INTO went_on_until FROM runlane.step s
    WHERE s.task_id = of_task AND s.voided = 0 AND s.status <> 'failed'
      AND (s.kind <> 'join' OR s.value -> 'failed' IS NULL);
    UPDATE runlane.step s SET voided = s.position
    WHERE s.task_id = of_task AND s.voided = 0 AND (s.call ? 'fatal' OR s.position > went_on_until)
      AND NOT runlane.is_step(s.kind) AND (s.status <> 'done' OR runlane.can_time_out(s.kind));
    -- An effect whose result could not be stored is done. With its failure gone, the replay asks for the result.
    UPDATE runlane.step s SET
        status = CASE WHEN s.status <> 'failed' THEN s.status WHEN s.effect THEN 'not_performed' ELSE 'unfinished' END,
        failure = CASE WHEN s.status <> 'done' THEN s.failure END, arrival = NULL,
        call = s.call - '{fatal,tries,deferrals}'::text[]
    WHERE s.task_id = of_task AND s.voided = 0
      AND (s.call ? 'fatal' OR s.position > went_on_until OR s.status IN ('unfinished', 'not_performed'));
END $$;

-- Sends a task that ended badly to the tail of its line, with its steps kept and its retries renewed. One whose replay
-- stopped is replayed again where it stands.
CREATE FUNCTION runlane.retry(
    wanted uuid, request uuid, from_step text DEFAULT NULL, repeat_effects boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := runlane.locked_task(wanted);
    new_ticket bigint := nextval('runlane.ticket');
BEGIN
    IF t.retry_request = request THEN  -- the task may even have ended again since
        RETURN;
    ELSIF t.deleted_at IS NOT NULL THEN
        PERFORM runlane.refuse('conflict', format('Task %s was deleted, so it cannot run again.', t.id));
    ELSIF t.state = 'needs_review' AND from_step IS NULL AND NOT runlane.has_doubt(t.id) THEN
        UPDATE runlane.task_row SET retry_request = request WHERE id = t.id;
        PERFORM runlane.drop_stops(ARRAY[t.id]);
        PERFORM runlane.resume_reviewed(t.id);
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
    PERFORM runlane.renew_journal(t.id);
    IF from_step IS NOT NULL THEN
        PERFORM runlane.void_steps_from(t.id, from_step, repeat_effects);
    END IF;
    UPDATE runlane.task_row SET
        state = 'queued', failures = 0, error = NULL, ended_at = NULL, ticket = new_ticket, joined_at = now(),
        retry_request = request, ending = NULL, deferrals = NULL, overspent = NULL, has_cleanup = NULL,
        place = CASE WHEN session IS NOT NULL THEN new_ticket END,
        deadline = CASE WHEN deadline > clock_timestamp() THEN deadline END,
        counted_by = runlane.counted_by(t.tenant)
    WHERE id = t.id;
    PERFORM runlane.offer(ARRAY[t.id]);
    PERFORM runlane.wake_workers();
END $$;
