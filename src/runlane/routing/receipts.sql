-- Routed calls. A receipt is written before each candidate is called and again after, so a crash leaves one too.

-- All that routing needs before it decides, from one snapshot.
CREATE FUNCTION runlane.look_at_route(
    of_route text, original text, of_task uuid, of_step text, of_conversation text, of_message text, continues boolean,
    message_before text
) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    declared runlane.route;
    before runlane.receipt;
BEGIN
    SELECT * INTO declared FROM runlane.route r WHERE r.id = of_route AND r.spec IS NOT NULL;
    IF NOT FOUND THEN
        RETURN json_build_object('routes', ARRAY(SELECT r.id FROM runlane.route r WHERE r.spec IS NOT NULL));
    END IF;
    SELECT * INTO before FROM runlane.receipt r WHERE r.message = message_before AND r.answered
    ORDER BY r.position DESC LIMIT 1;
    RETURN json_build_object(
        'version', declared.version, 'route', declared.spec, 'policies', runlane.decision_revision(),
        'models', (SELECT json_object_agg(m.id, m.spec) FROM runlane.model m WHERE m.id = ANY (declared.models || original)),
        'cooldowns', runlane.cooldowns(),
        'shortfall', runlane.budget_shortfall(of_task, false),
        'limited', runlane.limited_measures(of_task),
        -- The same turn: an earlier call of it, or this very call in an earlier attempt.
        'same', (
            SELECT json_build_array(r.record, r.standing) FROM runlane.receipt r
            WHERE r.message = of_message AND (continues OR r.task_id = of_task AND r.record ->> 'step' = of_step)
            ORDER BY r.position DESC LIMIT 1),
        'before', CASE WHEN before.id IS NOT NULL THEN json_build_array(before.record, before.standing) END,
        'before_is_last', (before.position < (
            SELECT r.position FROM runlane.receipt r WHERE r.conversation = of_conversation AND r.answered
            ORDER BY r.position DESC LIMIT 1)) IS NOT TRUE);
END $$;

-- Writes a receipt, and with it whichever of these `entry` has: the outcomes of its decisions and its rating of the
-- stage before, a call's charge, the step's result, and a model's cooldown. Outside a task there is no fence.
-- One that `starts` a call is written only once its budgets have room: see `begin_call`.
-- A cancelled run may still record a call that it has made, but may start none (promise 5).
CREATE FUNCTION runlane.store_receipt(of_task uuid, run bigint, entry jsonb, step json) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row;
    facts jsonb := entry -> 'record';
    starts boolean := (entry ->> 'starts')::boolean IS TRUE;
    is_new boolean;
    admission jsonb;
BEGIN
    IF of_task IS NOT NULL THEN
        SELECT * INTO t FROM runlane.task_row WHERE id = of_task;
        IF entry ?| '{charge,demand}' THEN
            PERFORM runlane.lock_charged_sessions(t);
        END IF;
        SELECT * INTO t FROM runlane.task_row WHERE id = of_task FOR NO KEY UPDATE;
        IF runlane.owns(t.fence, t.lease_until, run) IS NOT TRUE THEN
            PERFORM runlane.refuse('fenced', 'lost');
        ELSIF starts AND t.state = 'cancelled' THEN
            PERFORM runlane.refuse('fenced', 'cancelled');
        END IF;
        IF starts AND NOT EXISTS (
            SELECT FROM runlane.receipt r WHERE r.id = (facts ->> 'id')::uuid AND r.revision > (entry ->> 'revision')::integer
        ) THEN
            admission := runlane.begin_call(of_task, run, (facts ->> 'id')::uuid, entry -> 'estimate', entry -> 'demand');
            IF NOT admission ? 'excess' THEN
                RETURN admission;
            END IF;
        END IF;
    END IF;

    INSERT INTO runlane.receipt AS r (
        id, revision, tenant, task_id, route, conversation, message, answered, unknown_cost, record, standing,
        started_at, ended_at, answer)
    VALUES (
        (facts ->> 'id')::uuid, (entry ->> 'revision')::integer, facts ->> 'tenant', of_task, facts ->> 'route',
        entry ->> 'conversation', entry ->> 'message', facts ->> 'status' = 'answered',
        (entry ->> 'unknown_cost')::boolean, facts, entry -> 'standing', clock_timestamp(),
        CASE WHEN facts ->> 'status' <> 'unfinished' THEN clock_timestamp() END, entry ->> 'answer')
    ON CONFLICT (id) DO UPDATE SET
        revision = excluded.revision, answered = excluded.answered, unknown_cost = excluded.unknown_cost,
        record = excluded.record, standing = excluded.standing, ended_at = excluded.ended_at, answer = excluded.answer
    WHERE r.revision < excluded.revision;
    is_new := FOUND;

    IF is_new THEN
        IF entry ? 'decided' AND of_task IS NULL THEN
            PERFORM runlane.store_decisions('[]', (entry -> 'decided')::json, '[]', '[]');
        ELSIF entry ? 'decided' THEN
            PERFORM runlane.conclude_decisions(
                json_build_array(json_build_object('id', of_task, 'fence', run, 'decided', entry -> 'decided')), NULL);
        END IF;
        -- The step comes before its charge, so that a retry from the step sets both aside.
        IF step IS NOT NULL AND runlane.store_steps(json_build_array(step)) ->> run::text = 'lost' THEN
            PERFORM runlane.refuse('fenced', 'lost');
        END IF;
        IF NOT starts THEN
            DELETE FROM runlane.open_call c WHERE c.task_id = of_task AND c.id = (facts ->> 'id')::uuid;
        END IF;
        IF entry ? 'charge' THEN
            PERFORM runlane.charge_call(
                t, entry #>> '{charge,name}', (entry #>> '{charge,occurrence}')::integer, entry #> '{charge,amounts}');
        END IF;
        -- A rating from whole evidence is final.
        UPDATE runlane.receipt r SET rating = facts -> 'previous'
        WHERE r.message = entry ->> 'rates' AND r.record ->> 'stage' = facts #>> '{previous,stage}' AND r.answered
          AND r.rating ->> 'coverage' IS DISTINCT FROM 'complete';
        -- Last, since all tenants share these rows.
        IF entry ->> 'rest' IS NOT NULL THEN
            PERFORM runlane.cool_down(
                entry #>> '{rest,model}', (entry #>> '{rest,seconds}')::float8, (entry #>> '{rest,asked}')::boolean);
        ELSIF facts ->> 'status' = 'answered' THEN
            DELETE FROM runlane.cooldown c
            WHERE c.model = facts ->> 'model' AND (c.asked_until > clock_timestamp()) IS NOT TRUE;
        END IF;
    END IF;
    RETURN json_build_object(
        'shortfall', runlane.budget_shortfall(of_task, NOT starts), 'cooldowns', runlane.cooldowns(),
        'excess', admission -> 'excess', 'cancelled', t.state = 'cancelled');
END $$;
