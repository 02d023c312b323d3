-- Reviews. Each question for a person is a step row with the status `unknown`: an effect in doubt, or a row of the kind
-- `stop`, which a replay writes when it cannot go on. That row's `call` is a `Stop` of schemas/runs.py.

-- An effect that is run again and falls in doubt again does so in a later attempt, so that question has another id.
CREATE FUNCTION runlane.call_id(s runlane.step) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT s.position || '-' || s.attempt
$$;

-- `name` is that of the call in doubt, the new call or the stale one. `subject` falls back on the first unmet call's.
CREATE FUNCTION runlane.question_in(s runlane.step)
RETURNS TABLE (id text, kind text, name text, occurrence integer, subject text) LANGUAGE sql STABLE AS $$
    SELECT runlane.call_id(s), CASE WHEN s.kind = 'stop' THEN s.name ELSE 'doubt' END, called.name,
        CASE WHEN s.kind = 'stop' THEN (s.call #>> '{about,2}')::integer ELSE s.occurrence END,
        coalesce(called.name, s.call #>> '{unmet,0,1}')
    FROM (SELECT CASE WHEN s.kind = 'stop' THEN coalesce(s.call #>> '{new,name}', s.call #>> '{about,1}') ELSE s.name END)
        AS called (name)
$$;

-- Whether a person may give the value of an entry of this kind.
CREATE FUNCTION runlane.is_replaceable(kind text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT kind IN ('undo', 'signal') OR runlane.is_step(kind)
$$;

-- Those that `answer_review` would take.
CREATE FUNCTION runlane.answers_to(s runlane.step) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN s.kind <> 'stop' THEN '{happened,not_happened}'::text[]
        WHEN s.name = 'repeat' THEN '{same,go_on}'
        WHEN s.name <> 'stale' THEN CASE
            WHEN s.call #>> '{new,kind}' <> 'approval'
                AND s.call #>> '{new,kind}' IN (SELECT k.kind FROM runlane.keys_in((s.call -> 'unmet')::json) k)
            THEN '{same,go_on}'::text[] ELSE '{go_on}' END
        WHEN s.call -> 'about' IS NULL THEN '{happened}'
        WHEN NOT runlane.is_replaceable(s.call #>> '{about,0}') THEN '{}'
        WHEN EXISTS (
            SELECT FROM runlane.stored_call(
                s.task_id, s.call #>> '{about,0}', s.call #>> '{about,1}', (s.call #>> '{about,2}')::integer) stale
            WHERE stale.effect AND stale.status = 'done' AND (stale.call ? 'reviewed') IS NOT TRUE) THEN '{happened}'
        ELSE '{happened,not_happened}' END
$$;

-- An answer about a value stands open until the task's next attempt begins.
CREATE FUNCTION runlane.can_correct(s runlane.step, latest_attempt integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN s.kind = 'stop' THEN s.name = 'stale' AND s.attempt = latest_attempt
                ELSE s.voided = 0 AND (s.call ->> 'reviewed')::integer = latest_attempt AND NOT EXISTS (
                    SELECT FROM runlane.step x WHERE (x.task_id, x.kind, x.attempt) = (s.task_id, 'stop', latest_attempt))
           END AND EXISTS (SELECT FROM runlane.review r WHERE r.task_id = s.task_id AND r.call = runlane.call_id(s))
$$;

-- The worker that ran an effect, if it might still be making the call. An effect that stored its exception has stopped.
CREATE FUNCTION runlane.possible_caller(effect runlane.step) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT r.worker FROM runlane.task_run r
        WHERE r.task_id = effect.task_id AND r.attempt = effect.attempt AND effect.failure IS NULL AND effect.kind <> 'stop'
          AND NOT EXISTS (SELECT FROM runlane.worker w WHERE w.id = r.worker AND w.stopped_at IS NOT NULL));
END $$;

-- Once no question is left, a task goes on. One that was cancelled meanwhile cleans up, if it has to.
CREATE FUNCTION runlane.resume_reviewed(of_task uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := (SELECT x FROM runlane.task_row x WHERE x.id = of_task);
BEGIN
    IF t.state = 'needs_review' AND NOT runlane.has_unknown_effect(t.id) THEN
        UPDATE runlane.task_row SET state = 'queued', error = ending ->> 'error' WHERE id = t.id;
        PERFORM runlane.offer(ARRAY[t.id]);
        PERFORM runlane.wake_workers();
    ELSIF t.state = 'cancelled' AND runlane.owes_cleanup(t) THEN
        PERFORM runlane.begin_cleanup(t.id, 'cancelled', t.error);
    END IF;
END $$;

-- A worker that starts may bring the code that mends a stale value, so the tasks that stopped for one are replayed.
CREATE FUNCTION runlane.resume_mended(serves jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[] := ARRAY(
        SELECT s.task_id FROM runlane.step s WHERE s.status = 'unknown' AND (s.kind = 'stop' AND s.name = 'stale') IS TRUE
          AND (SELECT serves ? t.name FROM runlane.task_row t WHERE t.id = s.task_id));
BEGIN
    PERFORM runlane.lock_tasks(ids);
    ids := ARRAY(SELECT t.id FROM runlane.task_row t WHERE t.id = ANY (ids) AND (t.state = 'needs_review') IS TRUE);
    PERFORM runlane.drop_stops(ids);
    PERFORM runlane.resume_reviewed(id) FROM unnest(ids) id;
END $$;

-- The stored call takes the identity of the new one, which the next replay finds by where it is made.
-- If only the name differs, the others of that name that were not met are renamed with it.
CREATE FUNCTION runlane.take_as_same(stop runlane.step, same_as text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    new jsonb := stop.call -> 'new';
    old runlane.step;
    is_rename boolean;
BEGIN
    SELECT s.* INTO old FROM runlane.keys_in((stop.call -> 'unmet')::json) WITH ORDINALITY k
    JOIN runlane.step s ON (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (stop.task_id, k.kind, k.name, k.occurrence, 0)
    WHERE s.kind = new ->> 'kind' AND runlane.call_id(s) = coalesce(same_as, runlane.call_id(s))
    ORDER BY k.ordinality LIMIT 1;
    IF NOT FOUND THEN
        PERFORM runlane.refuse('invalid', CASE
            WHEN new IS NULL THEN 'The replay made no new call, so the only answer is to go on.'
            ELSE 'That names no stored call of the same kind that the replay did not meet.' END);
    ELSIF old.kind = 'approval' THEN
        PERFORM runlane.refuse('invalid', 'An approval covers only its own details. Mend the code, or go on to ask anew.');
    ELSIF old.name = new ->> 'name' THEN
        UPDATE runlane.step s SET digest = '?', origin = new ->> 'origin'
        WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (old.task_id, old.kind, old.name, old.occurrence, 0);
        RETURN;
    END IF;
    is_rename := old.digest IS NULL OR old.digest = new ->> 'digest';
    WITH renamed AS (
        SELECT s.* FROM runlane.keys_in((stop.call -> 'unmet')::json) k
        JOIN runlane.step s ON (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (old.task_id, k.kind, k.name, k.occurrence, 0)
        WHERE (s.kind, s.name) = (old.kind, old.name) AND (is_rename OR s.occurrence = old.occurrence)
    ), excused AS (  -- they keep their numbers, and so their keys
        UPDATE runlane.step s SET excused = true, call = s.call - 'undo'
        WHERE (s.task_id, s.kind, s.name, s.voided) = (old.task_id, old.kind, old.name, 0)
          AND s.occurrence IN (SELECT r.occurrence FROM renamed r)
    )
    INSERT INTO runlane.step (
        task_id, kind, name, occurrence, tenant, attempt, status, effect, started_at, ended_at, value, failure, digest,
        origin, arrival, types, call)
    SELECT r.task_id, r.kind, new ->> 'name',
        row_number() OVER (ORDER BY r.occurrence) + (
            SELECT coalesce(max(s.occurrence), 0) FROM runlane.step s
            WHERE (s.task_id, s.kind, s.name, s.voided) = (r.task_id, r.kind, new ->> 'name', 0)),
        r.tenant, r.attempt, r.status, r.effect, r.started_at, r.ended_at, r.value, r.failure,
        CASE WHEN is_rename THEN r.digest ELSE '?' END,
        CASE WHEN r.occurrence = old.occurrence THEN new ->> 'origin' ELSE r.origin END, r.arrival, r.types, r.call
    FROM renamed r;
END $$;

-- The calls that were not met no longer hold the task up, and the ids that were drawn for them are drawn anew.
CREATE FUNCTION runlane.go_on(stop runlane.step) RETURNS void LANGUAGE sql AS $$
    UPDATE runlane.step s SET excused = true WHERE s.task_id = stop.task_id AND s.voided = 0
      AND (s.kind, s.name, s.occurrence) IN (SELECT * FROM runlane.keys_in((stop.call -> 'unmet')::json));
    UPDATE runlane.step s SET voided = s.position WHERE s.task_id = stop.task_id AND s.voided = 0
      AND (s.kind, s.name, s.occurrence) IN (SELECT * FROM runlane.keys_in((stop.call -> 'uuids')::json))
$$;

-- Gives a call the result that a person states, or has it made again. The replay checks that result against its hint.
CREATE FUNCTION runlane.state_result(s runlane.step, did_happen boolean, returned json, returned_types text)
RETURNS void LANGUAGE sql AS $$
    UPDATE runlane.step x SET
        status = CASE WHEN did_happen THEN 'done' WHEN x.effect THEN 'not_performed' ELSE 'unfinished' END,
        value = CASE WHEN NOT did_happen THEN NULL
                     WHEN x.kind = 'signal' THEN json_build_object('value', returned) ELSE returned END,
        types = CASE WHEN did_happen THEN returned_types END, arrival = CASE WHEN did_happen THEN x.arrival END,
        ended_at = CASE WHEN x.effect THEN clock_timestamp() ELSE x.ended_at END,
        call = coalesce(x.call, '{}') - 'tries' || jsonb_build_object(
            'reviewed', (SELECT t.attempt FROM runlane.task_row t WHERE t.id = x.task_id))
    WHERE (x.task_id, x.kind, x.name, x.occurrence, x.voided) = (s.task_id, s.kind, s.name, s.occurrence, 0)
$$;

CREATE FUNCTION runlane.mend_value(stop runlane.step, did_happen boolean, returned json, returned_types text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    key jsonb := stop.call -> 'about';
    stale runlane.step := (SELECT s FROM runlane.stored_call(stop.task_id, key ->> 0, key ->> 1, (key ->> 2)::integer) s);
BEGIN
    IF key IS NULL AND did_happen AND json_typeof(returned) = 'object' THEN
        UPDATE runlane.task_row t SET args = returned, arg_types = returned_types WHERE t.id = stop.task_id;
    ELSIF key IS NULL THEN
        PERFORM runlane.refuse('invalid', 'The stale value is the task''s args. Give new ones as the result, or mend the code.');
    ELSIF runlane.is_replaceable(stale.kind) IS NOT TRUE THEN
        PERFORM runlane.refuse('invalid', 'This value cannot be replaced. Mend the code, or cancel the task.');
    ELSIF NOT did_happen AND stale.effect AND stale.status = 'done' AND (stale.call ? 'reviewed') IS NOT TRUE THEN
        PERFORM runlane.refuse('invalid', format('The effect %L did happen. Give its result, or mend the code.', stale.name));
    ELSIF NOT did_happen AND stale.kind = 'signal' THEN
        PERFORM runlane.drop_wait(stale.task_id, stale.kind, stale.name, stale.occurrence);
    ELSE
        PERFORM runlane.state_result(stale, did_happen, returned, returned_types);
    END IF;
END $$;

-- Answers the question whose id is `of_call`, and gives its `possible_caller`. `answer` is happened, not_happened, same
-- or go_on. With `corrects`, it replaces an answer about a value, until the task's next attempt begins.
CREATE FUNCTION runlane.answer_review(
    review_id uuid, wanted uuid, of_call text, answer text, returned json, returned_types text, same_as text,
    corrects boolean, person text, remark text
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := runlane.locked_task(wanted);
    asked runlane.step := (
        SELECT s FROM runlane.step s WHERE s.task_id = t.id AND runlane.call_id(s) = of_call LIMIT 1);
    about_a_value boolean := asked.kind <> 'stop' OR asked.name = 'stale';
    earlier runlane.review := (
        SELECT r FROM runlane.review r WHERE r.task_id = t.id AND r.call = of_call ORDER BY r.reviewed_at DESC LIMIT 1);
BEGIN
    IF EXISTS (SELECT FROM runlane.review r WHERE r.task_id = t.id AND r.id = review_id) THEN  -- its reply was lost
        RETURN runlane.possible_caller(asked);
    ELSIF corrects AND runlane.can_correct(asked, t.attempt) IS NOT TRUE THEN
        PERFORM runlane.refuse('conflict', format(
            'Call %s of task %s has no answer that can still be corrected: that ends when the task goes on.', of_call, t.id));
    ELSIF NOT corrects AND (asked.status = 'unknown' AND t.state IN ('needs_review', 'cancelled')) IS NOT TRUE THEN
        PERFORM runlane.refuse('conflict', CASE
            WHEN earlier."by" IS NOT NULL THEN format('Call %s was already reviewed by %s.', of_call, earlier."by")
            ELSE format('Task %s is %s, with no call %s to review.', t.id, t.state, of_call) END);
    ELSIF t.fence IS NOT NULL THEN
        PERFORM runlane.refuse('conflict', format('Task %s is still stopping. Try again shortly.', t.id), 'stopping');
    ELSIF about_a_value <> (answer IN ('happened', 'not_happened')) THEN
        PERFORM runlane.refuse('invalid', CASE
            WHEN about_a_value THEN 'This review asks whether the call happened, and with what result.'
            ELSE 'This review asks whether the new call is the same as a stored one, or the task is to go on.' END);
    END IF;
    INSERT INTO runlane.review (task_id, id, tenant, effect, occurrence, happened, by, note, reviewed_at, call, answer)
    VALUES (
        t.id, review_id, t.tenant,
        coalesce((SELECT q.subject FROM runlane.question_in(asked) q), 'args'),
        CASE WHEN asked.kind = 'stop' THEN 1 ELSE asked.occurrence END, answer IN ('happened', 'same'), person, remark,
        clock_timestamp(), of_call, answer);
    CASE
    WHEN asked.kind <> 'stop' THEN PERFORM runlane.state_result(asked, answer = 'happened', returned, returned_types);
    WHEN about_a_value THEN PERFORM runlane.mend_value(asked, answer = 'happened', returned, returned_types);
    WHEN asked.name = 'repeat' THEN NULL;  -- the next attempt reads the review
    WHEN answer = 'same' THEN PERFORM runlane.take_as_same(asked, same_as);
    ELSE PERFORM runlane.go_on(asked);
    END CASE;
    IF asked.kind = 'stop' THEN
        PERFORM runlane.drop_stops(ARRAY[t.id]);
    END IF;
    PERFORM runlane.resume_reviewed(t.id);
    RETURN runlane.possible_caller(asked);
END $$;

-- Gives the reasons for the questions that it left, by id.
CREATE FUNCTION runlane.answer_batch(
    review_id uuid, ids uuid[], calls text[], answer text, returned json, returned_types text, person text, remark text
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    refused jsonb := '{}';
BEGIN
    PERFORM runlane.lock_tasks(ids);
    FOR i IN 1 .. cardinality(ids) LOOP
        BEGIN
            PERFORM runlane.answer_review(
                encode(substr(sha256(convert_to(review_id || calls[i], 'UTF8')), 1, 16), 'hex')::uuid,
                ids[i], calls[i], answer, returned, returned_types, NULL, false, person, remark);
        EXCEPTION WHEN SQLSTATE 'RL400' OR SQLSTATE 'RL404' OR SQLSTATE 'RL409' THEN
            refused := refused || jsonb_build_object(calls[i], SQLERRM);
        END;
    END LOOP;
    RETURN refused;
END $$;
