-- Model calls against budgets. What a call uses is known only afterwards, so it first reserves the most that it may use.
-- One that was made is charged in full, even if that is more.

-- Every budget that covers a task: its own, its ancestors' and its sessions'.
CREATE FUNCTION runlane.budgets_over(t runlane.task_row)
RETURNS TABLE (key text, budget uuid, session text, asks boolean, granted jsonb, limits jsonb, used jsonb)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT b.task_id::text, b.task_id, NULL, b.asks, b.granted, b.limits, to_jsonb(b)
    FROM runlane.budget b WHERE b.task_id = ANY (t.budgets)
    UNION ALL
    SELECT json_build_array(s.tenant, s.name)::text COLLATE "default", NULL, s.name::text COLLATE "default", false, NULL,
        p.session_budget, to_jsonb(s)
    FROM runlane.tenant_policy p, unnest(ARRAY[t.session, nullif(t.charged_session, t.session)]) AS own (name), LATERAL (
        SELECT * FROM runlane.session x WHERE x.tenant = p.tenant AND x.name = own.name OFFSET 0) s
    WHERE p.tenant = t.tenant AND p.session_budget IS NOT NULL;
END $$;

-- Which of `tokens` and `cost` a budget limits.
CREATE FUNCTION runlane.limited_measures(of_task uuid) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT l.key FROM runlane.task_row t, runlane.budgets_over(t) o, jsonb_each_text(o.limits) l
        WHERE t.id = of_task AND l.key IN ('tokens', 'cost') AND l.value IS NOT NULL);
END $$;

CREATE FUNCTION runlane.total(amounts jsonb[]) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_build_object(
        'tokens', coalesce(sum((a ->> 'tokens')::numeric), 0), 'cost', trim_scale(coalesce(sum((a ->> 'cost')::numeric), 0)))
    FROM unnest(amounts) a
$$;

-- What the tightest of a task's budgets have left, after the calls that are under way but one. Null is no limit.
CREATE FUNCTION runlane.budget_room(of_task uuid, but uuid) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'tokens', min((o.limits ->> 'tokens')::numeric - (used.amounts ->> 'tokens')::numeric),
        'cost', min((o.limits ->> 'cost')::numeric - (used.amounts ->> 'cost')::numeric))
    FROM runlane.task_row t, runlane.budgets_over(t) o, runlane.total(o.used || ARRAY(
        SELECT c.charge FROM runlane.open_call c WHERE o.key = ANY (c.budgets) AND c.id IS DISTINCT FROM but)) used (amounts)
    WHERE t.id = of_task
$$;

-- How a call fits one budget. Its `demand` has the `least` and the `most` that it may use, and the `price` of a token of
-- output. It `must_wait` while its most does not fit beside what others have reserved. Once it is alone, its answer is
-- shortened by `excess` tokens, unless there is a `shortfall` even so.
CREATE FUNCTION runlane.fit(limits jsonb, used jsonb, reserved jsonb, demand jsonb)
RETURNS TABLE (must_wait boolean, excess numeric, shortfall text) LANGUAGE sql IMMUTABLE AS $$
    SELECT bool_or(m.held > 0 AND m.most > 0 AND m.held + m.most > m.room) IS TRUE,
        greatest(max(ceil((m.most - m.room) / nullif(unit.amount, 0))), 0),
        runlane.overdrawn(limits, used, demand -> 'least')
    FROM (VALUES ('tokens', 1), ('cost', (demand ->> 'price')::numeric)) AS unit (name, amount), LATERAL (
        SELECT (limits ->> unit.name)::numeric - (used ->> unit.name)::numeric AS room,
            (reserved ->> unit.name)::numeric AS held, (demand -> 'most' ->> unit.name)::numeric AS most) m
$$;

-- The demand's most, less the excess.
CREATE FUNCTION runlane.to_reserve(demand jsonb, excess numeric) RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'tokens', (demand #>> '{most,tokens}')::numeric - excess,
        'cost', (demand #>> '{most,cost}')::numeric - excess * (demand ->> 'price')::numeric,
        'until', runlane.from_now((demand ->> 'lease')::float8))
$$;

-- `fit`, for each of a task's budgets. A call that has reserved nothing may never end, so its estimate counts as used.
CREATE FUNCTION runlane.fits(t runlane.task_row, demand jsonb)
RETURNS TABLE (budget uuid, session text, asks boolean, granted jsonb, must_wait boolean, excess numeric, shortfall text)
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT o.budget, o.session, o.asks, o.granted, f.must_wait, f.excess, f.shortfall
    FROM runlane.budgets_over(t) o, LATERAL (
        SELECT array_agg(c.reserved) FILTER (WHERE it.holds) AS reserved, array_agg(c.charge) FILTER (WHERE NOT it.holds) AS others
        FROM runlane.open_call c, LATERAL (
            SELECT c.reserved IS NOT NULL AND ((c.reserved ->> 'until')::timestamptz > statement_timestamp()) IS NOT FALSE) it (holds)
        WHERE o.key = ANY (c.budgets)) calls,
        runlane.fit(o.limits, runlane.total(o.used || calls.others), runlane.total(calls.reserved), demand) f;
END $$;

CREATE FUNCTION runlane.reserved_from__routing(t runlane.task_row, charge jsonb) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT 'a model call' FROM runlane.fits(t, jsonb_build_object('most', charge)) f WHERE f.must_wait
$$;

CREATE FUNCTION runlane.spent_message(budget uuid, session text, words text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('The budget of %s is spent (%s).', coalesce('task ' || budget, 'session ' || quote_literal(session)), words)
$$;

-- The budgets in which a measure that model calls draw on is used up (or, with `past`, more than that).
CREATE FUNCTION runlane.spent_budgets(of_task uuid, past boolean)
RETURNS TABLE (budget uuid, session text, asks boolean, granted jsonb, message text) LANGUAGE sql STABLE AS $$
    SELECT o.budget, o.session, o.asks, o.granted, runlane.spent_message(o.budget, o.session, spent.words)
    FROM runlane.task_row t, runlane.budgets_over(t) o, LATERAL (
        SELECT string_agg(format('%s: %s used, of %s', l.key, o.used ->> l.key, l.value), '; ') AS words
        FROM jsonb_each_text(o.limits) l WHERE l.key IN ('tokens', 'cost')
          AND ((o.used ->> l.key)::numeric > l.value::numeric OR NOT past AND (o.used ->> l.key)::numeric = l.value::numeric)
    ) spent
    WHERE t.id = of_task AND spent.words IS NOT NULL
$$;

-- Why no call may start, in the form that `spend` gives; else null. With `past`, why the last call overdrew. A budget
-- that asks for more is never overdrawn in that sense: it asks before the next call.
CREATE FUNCTION runlane.budget_shortfall(of_task uuid, past boolean) RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT json_build_object('budget', s.budget, 'asks', s.asks, 'granted', s.granted, 'message', s.message)
        FROM runlane.spent_budgets(of_task, past) s WHERE NOT (past AND s.asks) ORDER BY s.asks, s.budget LIMIT 1);
END $$;

-- Uses an approval, once. Each measure that has no room for what a call `wanted` gets its first grant again, or that if
-- it is more, on top of any overdraft. A grant of nothing gets at least enough not to count as spent.
CREATE FUNCTION runlane.top_up_for_calls(of_task uuid, run bigint, top_up uuid, topped uuid, wanted jsonb DEFAULT '{}')
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.fenced_task(of_task, run);
    UPDATE runlane.budget b SET top_ups = b.top_ups || top_up, limits = b.limits || (
        SELECT coalesce(jsonb_object_agg(
            m.name, greatest(m.used, l.amount) + greatest((b.granted ->> m.name)::numeric, l.needed)), '{}')
        FROM (VALUES ('tokens', b.tokens, 1), ('cost', b.cost, 0.000001)) AS m (name, used, least_grant), LATERAL (
            SELECT (b.limits ->> m.name)::numeric AS amount, greatest((wanted ->> m.name)::numeric, m.least_grant) AS needed) l
        WHERE m.used + l.needed > l.amount)
    WHERE b.task_id = topped AND top_up <> ALL (b.top_ups);
END $$;

-- Before the task's own lock, by whoever is about to reserve or charge.
CREATE FUNCTION runlane.lock_charged_sessions(t runlane.task_row) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.lock_sessions(ARRAY[t.tenant, t.tenant], ARRAY[t.session, t.charged_session])
    FROM runlane.tenant_policy p WHERE p.tenant = t.tenant AND p.session_budget IS NOT NULL;
END $$;

-- The caller holds the locks of the task and its sessions. An amount that is unknown is null, and adds nothing.
CREATE FUNCTION runlane.charge_call(t runlane.task_row, of_name text, number integer, charge jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    more_tokens numeric := coalesce((charge ->> 'tokens')::numeric, 0);
    more_cost numeric := coalesce((charge ->> 'cost')::numeric, 0);
BEGIN
    PERFORM FROM runlane.budget b WHERE b.task_id = ANY (t.budgets) ORDER BY b.task_id FOR NO KEY UPDATE;
    -- `overdrawn_to` tells `audit` how far model calls, and nothing else, took a budget past its limits.
    UPDATE runlane.budget b SET tokens = b.tokens + more_tokens, cost = b.cost + more_cost,
        overdrawn_to = nullif(coalesce(b.overdrawn_to, '{}') || jsonb_strip_nulls(jsonb_build_object(
            'tokens', CASE WHEN more_tokens > 0 AND b.tokens + more_tokens > (b.limits ->> 'tokens')::numeric
                           THEN b.tokens + more_tokens END,
            'cost', CASE WHEN more_cost > 0 AND b.cost + more_cost > (b.limits ->> 'cost')::numeric
                         THEN b.cost + more_cost END)), '{}')
    WHERE b.task_id = ANY (t.budgets);
    UPDATE runlane.session s SET tokens = s.tokens + more_tokens, cost = s.cost + more_cost
    WHERE s.tenant = t.tenant AND s.name = ANY (ARRAY(SELECT o.session FROM runlane.budgets_over(t) o));
    PERFORM runlane.pause_session(t.tenant, o.session, format('its session budget ran out in task %s', t.id), 'budget')
    FROM runlane.spent_budgets(t.id, false) o WHERE o.session IS NOT NULL;

    IF runlane.budget_shortfall(t.id, true) IS NOT NULL THEN
        charge := charge || '{"overdrew": true}';
    END IF;
    PERFORM runlane.note_done(t, 'spend', of_name, number, charge::json);
END $$;

-- Use that has no receipt: a coding agent's, or that of an agent's own model. Gives the budget that is now overdrawn, in
-- words, or null. One that would ask for more counts too, since a coding agent cannot be paused.
CREATE FUNCTION runlane.charge_reported(of_task uuid, run bigint, of_name text, number integer, charge jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row := (SELECT x FROM runlane.task_row x WHERE x.id = of_task);
BEGIN
    PERFORM runlane.lock_charged_sessions(t);
    SELECT * INTO t FROM runlane.task_row WHERE id = of_task FOR NO KEY UPDATE;
    IF runlane.owns(t.fence, t.lease_until, run) IS NOT TRUE THEN  -- a cancelled run still pays for what it has used
        PERFORM runlane.refuse('fenced', 'lost');
    END IF;
    IF runlane.stored_value(of_task, 'spend', of_name, number) IS NULL THEN
        PERFORM runlane.charge_call(t, of_name, number, charge);
    END IF;
    RETURN (SELECT s.message FROM runlane.spent_budgets(of_task, true) s ORDER BY s.budget LIMIT 1);
END $$;

-- A provider bills a call whose answer nobody waited for. So its estimate is on record before it is made, and with it the
-- reservation for its `demand`, if it has one. Gives `must_wait`, a `shortfall`, or else the `excess`: see `fit`.
CREATE FUNCTION runlane.begin_call(of_task uuid, run bigint, call_id uuid, estimate jsonb, demand jsonb DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    t runlane.task_row;
    covering text[];
    tightest record;
    excess numeric;
    shortfall json;
BEGIN
    IF demand IS NOT NULL THEN
        PERFORM runlane.lock_charged_sessions(x) FROM runlane.task_row x WHERE x.id = of_task;
    END IF;
    t := runlane.fenced_task(of_task, run);
    covering := ARRAY(SELECT o.key FROM runlane.budgets_over(t) o);
    IF demand IS NOT NULL AND covering <> '{}' THEN
        -- Calls that share a budget queue here, so no two reserve the same room.
        PERFORM FROM runlane.budget b WHERE b.task_id = ANY (t.budgets) ORDER BY b.task_id FOR NO KEY UPDATE;
        DELETE FROM runlane.open_call c WHERE c.task_id = of_task AND c.id = call_id;
        SELECT f.budget, f.session, f.asks, f.granted, f.shortfall, bool_or(f.must_wait) OVER () AS must_wait,
            max(f.excess) OVER () AS excess
        INTO tightest FROM runlane.fits(t, demand) f ORDER BY f.shortfall IS NULL, f.asks, f.budget LIMIT 1;
        shortfall := runlane.budget_shortfall(of_task, false);
        IF shortfall IS NULL AND tightest.must_wait THEN
            RETURN '{"must_wait": true}';
        ELSIF shortfall IS NULL AND tightest.shortfall IS NOT NULL THEN
            shortfall := json_build_object('budget', tightest.budget, 'asks', tightest.asks, 'granted', tightest.granted,
                'message', runlane.spent_message(tightest.budget, tightest.session, tightest.shortfall));
            PERFORM runlane.pause_session(t.tenant, tightest.session, format('its session budget ran out in task %s', t.id), 'budget')
            WHERE tightest.session IS NOT NULL;
        END IF;
        IF shortfall IS NOT NULL THEN
            RETURN jsonb_build_object('shortfall', shortfall);
        END IF;
        excess := tightest.excess;
    END IF;
    INSERT INTO runlane.open_call
    VALUES (of_task, call_id, estimate, covering, CASE WHEN excess IS NOT NULL THEN runlane.to_reserve(demand, excess) END)
    ON CONFLICT (task_id, id) DO UPDATE SET charge = estimate;
    RETURN jsonb_build_object('excess', excess);
END $$;

CREATE FUNCTION runlane.drop_reservation(of_task uuid, call_id uuid) RETURNS void LANGUAGE sql AS $$
    UPDATE runlane.open_call c SET reserved = NULL WHERE c.task_id = of_task AND c.id = call_id
$$;

-- One that `is_charged` pays what it `used`, or else its estimate.
CREATE FUNCTION runlane.end_call(of_task uuid, run bigint, call_id uuid, is_charged boolean, used jsonb DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.charge_reported(
        of_task, run, CASE WHEN used IS NULL THEN 'unanswered ' ELSE 'model call ' END || c.id, 1, coalesce(used, c.charge))
    FROM runlane.open_call c WHERE c.task_id = of_task AND c.id = call_id AND is_charged;
    PERFORM FROM runlane.task_row t WHERE t.id = of_task AND runlane.owns(t.fence, t.lease_until, run) FOR NO KEY UPDATE;
    DELETE FROM runlane.open_call c WHERE c.task_id = of_task AND c.id = call_id AND FOUND;
END $$;

-- The calls that a run leaves open, as when its worker is lost, are charged as it ends.
CREATE FUNCTION runlane.charge_open_calls() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    c runlane.open_call;
BEGIN
    FOR c IN DELETE FROM runlane.open_call x WHERE x.task_id = NEW.task_id RETURNING * LOOP
        PERFORM runlane.lock_charged_sessions(t), runlane.charge_call(t, 'unanswered ' || c.id, 1, c.charge)
        FROM runlane.task_row t WHERE t.id = c.task_id;
        UPDATE runlane.step s SET started_at = NEW.ended_at, ended_at = NEW.ended_at
        WHERE (s.task_id, s.kind, s.name) = (c.task_id, 'spend', 'unanswered ' || c.id);
    END LOOP;
    RETURN NULL;
END $$;

CREATE TRIGGER charge_open_calls AFTER INSERT ON runlane.past_run FOR EACH ROW EXECUTE FUNCTION runlane.charge_open_calls();
