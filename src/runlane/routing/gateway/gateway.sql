-- The gateway's requests. The items of one call are all of one key, whose row is locked before anything else.

-- What `begin_call` gives, for the key's own budget. With no demand, it only tells of a budget that is spent.
CREATE FUNCTION runlane.key_admission(k runlane.token, demand jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    spent text := CASE
        WHEN k.used_cost >= (k.budget ->> 'cost')::numeric
            THEN format('cost: %s used, of %s', trim_scale(k.used_cost), k.budget ->> 'cost')
        WHEN k.used_tokens >= (k.budget ->> 'tokens')::numeric
            THEN format('tokens: %s used, of %s', k.used_tokens, k.budget ->> 'tokens') END;
    must_wait boolean;
    excess numeric;
BEGIN
    IF k.budget IS NULL THEN
        RETURN NULL;
    ELSIF spent IS NULL AND demand IS NOT NULL THEN
        SELECT * INTO must_wait, excess, spent FROM runlane.fit(
            k.budget, jsonb_build_object('tokens', k.used_tokens, 'cost', trim_scale(k.used_cost)),
            runlane.total(ARRAY(SELECT r.value FROM jsonb_each(k.reserved) r)), demand);
    END IF;
    RETURN CASE WHEN must_wait THEN '{"must_wait": true}' WHEN spent IS NULL THEN jsonb_build_object('excess', excess)
        ELSE jsonb_build_object('shortfall', jsonb_build_object(
            'budget', NULL, 'message', format('The budget of this key is spent (%s).', spent))) END;
END $$;

-- `latest` is the conversation and the turn of the call whose answer the request repeats, if there is one.
CREATE FUNCTION runlane.look_for_keys(items json)
RETURNS TABLE (n bigint, situation json, latest text[], shortfall json, limited text[], attempt integer, fence bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    k runlane.token;
    item json;
    continues boolean;
BEGIN
    SELECT * INTO k FROM runlane.token t WHERE t.id = (items -> 0 ->> 'token')::uuid;
    shortfall := runlane.key_admission(k, NULL) -> 'shortfall';
    limited := ARRAY(SELECT l.key FROM jsonb_each_text(k.budget) l WHERE l.value IS NOT NULL);
    fence := k.fence;
    IF k.task_id IS NOT NULL THEN
        attempt := (SELECT t.attempt FROM runlane.task_row t WHERE t.id = k.task_id);
    END IF;
    FOR item, n IN SELECT * FROM json_array_elements(items) WITH ORDINALITY LOOP
        continues := item ->> 'continues';
        SELECT ARRAY[r.conversation, r.message] INTO latest FROM runlane.receipt r WHERE r.answer = item ->> 'repeats'
        ORDER BY r.position DESC LIMIT 1;
        situation := runlane.look_at_route(
            item ->> 'route', NULL, k.task_id, NULL, coalesce(latest[1], item ->> 'conversation'),
            coalesce(CASE WHEN continues THEN latest[2] END, item ->> 'message'), continues,
            coalesce(CASE WHEN NOT continues THEN latest[2] END, item ->> 'message_before'));
        RETURN NEXT;
    END LOOP;
END $$;

-- `store_receipt`, and the key's charge. A receipt has all that it has been charged, with the estimate for a call that is
-- under way, and each write charges the difference. So a call whose server dies keeps its estimate.
-- The rest of its reservation is on a lease that its server renews.
-- Each write waits for the disk and any synchronous standby, or a crash could lose a call that the provider bills.
CREATE FUNCTION runlane.store_for_keys(items jsonb) RETURNS TABLE (n bigint, reply json) LANGUAGE plpgsql AS $$
DECLARE
    k runlane.token;
    item jsonb;
    entry jsonb;
    receipt_id text;
    earlier record;
    without_it runlane.token;
    more_tokens bigint;
    more_cost numeric;
    admission jsonb;
BEGIN
    SELECT * INTO k FROM runlane.token t WHERE t.id = (items -> 0 ->> 'token')::uuid FOR NO KEY UPDATE;
    IF k.task_id IS NOT NULL THEN
        PERFORM runlane.lock_charged_sessions(t) FROM runlane.task_row t WHERE t.id = k.task_id;
    END IF;
    IF k.reserved IS NOT NULL THEN
        k.reserved := (
            SELECT jsonb_object_agg(r.key, r.value) FROM jsonb_each(k.reserved) r
            WHERE (r.value ->> 'until')::timestamptz > clock_timestamp());
    END IF;
    FOR item, n IN SELECT * FROM jsonb_array_elements(items) WITH ORDINALITY LOOP
        entry := item -> 'entry';
        receipt_id := entry #>> '{record,id}';
        -- The end of a run's key has charged the calls that it had under way.
        IF k.revoked_at IS NOT NULL AND (k.task_id IS NOT NULL OR entry ? 'starts') THEN
            PERFORM runlane.refuse('fenced', 'lost');
        END IF;
        SELECT r.revision, (r.record ->> 'charged_tokens')::bigint AS tokens, (r.record ->> 'charged_cost')::numeric AS cost
        INTO earlier FROM runlane.receipt r WHERE r.id = receipt_id::uuid;
        more_tokens := (entry #>> '{record,charged_tokens}')::bigint - coalesce(earlier.tokens, 0);
        more_cost := (entry #>> '{record,charged_cost}')::numeric - coalesce(earlier.cost, 0);
        admission := NULL;
        IF coalesce(earlier.revision, 0) <= (entry ->> 'revision')::integer THEN  -- also when it is sent again
            k.reserved := k.reserved - receipt_id;
            IF entry ? 'demand' THEN
                without_it := k;
                without_it.used_tokens := k.used_tokens + more_tokens - (entry #>> '{estimate,tokens}')::bigint;
                without_it.used_cost := k.used_cost + more_cost - coalesce((entry #>> '{estimate,cost}')::numeric, 0);
                admission := runlane.key_admission(without_it, entry -> 'demand');
            END IF;
        END IF;
        IF NOT admission ? 'excess' THEN
            reply := admission;
        ELSE
            reply := runlane.store_receipt((item ->> 'task')::uuid, (item ->> 'fence')::bigint, entry, NULL);
        END IF;
        IF reply -> 'cooldowns' IS NOT NULL AND coalesce(earlier.revision, 0) < (entry ->> 'revision')::integer THEN  -- it is stored
            k.used_tokens := k.used_tokens + more_tokens;
            k.used_cost := k.used_cost + more_cost;
            IF entry ? 'stored' THEN
                UPDATE runlane.receipt r SET stored = ARRAY(SELECT jsonb_array_elements_text(entry -> 'stored'))
                WHERE r.id = receipt_id::uuid;
            END IF;
        END IF;
        IF admission ? 'excess' THEN
            reply := reply::jsonb || admission;
            SELECT coalesce(k.reserved, '{}') || jsonb_build_object(receipt_id, whole || jsonb_build_object(
                'tokens', (whole ->> 'tokens')::numeric - (entry #>> '{estimate,tokens}')::numeric,
                'cost', (whole ->> 'cost')::numeric - coalesce((entry #>> '{estimate,cost}')::numeric, 0)))
            INTO k.reserved FROM runlane.to_reserve(entry -> 'demand', (admission ->> 'excess')::numeric) whole;
        END IF;
        RETURN NEXT;
    END LOOP;
    UPDATE runlane.token t SET used_tokens = k.used_tokens, used_cost = k.used_cost, reserved = k.reserved WHERE t.id = k.id;
END $$;

CREATE FUNCTION runlane.renew_reservation(token_id uuid, receipt_id text, seconds float8) RETURNS void LANGUAGE sql AS $$
    UPDATE runlane.token k SET reserved = jsonb_set(k.reserved, ARRAY[receipt_id, 'until'], to_jsonb(runlane.from_now(seconds)))
    WHERE k.id = token_id AND k.reserved ? receipt_id;
    UPDATE runlane.open_call c SET reserved = jsonb_set(c.reserved, '{until}', to_jsonb(runlane.from_now(seconds)))
    WHERE c.task_id = (SELECT k.task_id FROM runlane.token k WHERE k.id = token_id) AND c.id = receipt_id::uuid
$$;
