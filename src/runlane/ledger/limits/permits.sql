-- How runs take permits and lose them. See lines.sql.

-- Changes with each new start of a task, and not when it merely resumes.
CREATE FUNCTION runlane.try_of(t runlane.task_row) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat_ws('.', t.failures, t.losses, coalesce(t.deferrals, 0), coalesce(t.restarts, 0))
$$;

-- Why a task could never have a line: an ancestor holds it until it ends, and may be waiting for this very task.
CREATE FUNCTION runlane.ancestor_in(l runlane.limit_line, t runlane.task_row) RETURNS text LANGUAGE sql STABLE AS $$
    WITH RECURSIVE above (id) AS (
        SELECT t.parent_id
        UNION ALL
        SELECT (SELECT x.parent_id FROM runlane.task_row x WHERE x.id = above.id) FROM above WHERE above.id IS NOT NULL)
    SELECT format('Its ancestor %s holds the limit %L with the same key until it ends, so the two could deadlock. '
        'Give the child another key, or no limit.', a.id, l.name)
    FROM above a WHERE EXISTS (SELECT FROM runlane.permit p WHERE (p.task_id, p.call, p.line) = (a.id, '', l.id)) LIMIT 1
$$;

-- Applies `overlap` and `debounce` to a task that has not started. Gives the tasks that have to go, and why.
CREATE FUNCTION runlane.displaced_by(p runlane.permit, l runlane.limit_line, rule runlane.named_limit, is_new boolean)
RETURNS TABLE (id uuid, reason text) LANGUAGE plpgsql AS $$
DECLARE
    all_states constant text[] := '{held,called,waiting,away}';
BEGIN
    IF rule.overlap = 'drop' AND is_new THEN
        RETURN QUERY SELECT p.task_id, format('It was dropped, since task %s had the limit %L.', x.task_id, l.name)
        FROM runlane.permits_in(l, '{held,called,waiting}') x WHERE rule.debounce IS NULL OR x.paid_in IS NOT NULL LIMIT 1;
        IF NOT FOUND THEN  -- so that it does not matter how long it waited for a worker
            RETURN QUERY SELECT p.task_id, format('It was dropped, since another task had the limit %L while it was queued.', l.name)
            WHERE p.ticket < l.newest OR EXISTS (  -- a look's id is drawn after its ticket
                SELECT FROM runlane.limit_look k WHERE k.line = l.id AND k.id > p.ticket AND k.ticket > p.ticket);
        END IF;
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    IF p.ticket < l.newest THEN
        RETURN QUERY SELECT p.task_id, format('A newer task replaced it under the limit %L.', l.name);
    ELSIF rule.overlap = 'replace' OR rule.debounce IS NOT NULL THEN
        IF NOT EXISTS (SELECT FROM runlane.permits_in(l, all_states) x WHERE x.paid_in IS NULL AND x.ticket >= l.newest) THEN
            l.burst_began := clock_timestamp();
        END IF;
        l.newest := p.ticket;
        l.newest_at := clock_timestamp();
        PERFORM runlane.save_line(l);
        RETURN QUERY SELECT x.task_id, format('Task %s replaced it under the limit %L.', p.task_id, l.name)
        FROM runlane.permits_in(l, all_states) x WHERE x.ticket < p.ticket AND (rule.overlap = 'replace' OR x.paid_in IS NULL);
    END IF;
END $$;

-- Grants all the `wanted` permits of one call, or puts it in the first line that has no room. Room is kept for it
-- meanwhile in the lines before that one. Calls name their lines in one order, so that cannot deadlock.
-- The caller holds the locks of the task and the lines. `t` is `limited` if it may have permits already.
CREATE FUNCTION runlane.ask_lines(t runlane.task_row, of_call text, wanted json) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    w record;
    l runlane.limit_line;
    rule runlane.named_limit;
    p runlane.permit;
    asked runlane.permit[] := '{}';
    was text;
    room record;
    refusal text;
    displaced jsonb := '[]';
    is_counted boolean := false;  -- it takes a place, and not only units of a rate
    turn timestamptz;  -- null while nothing is in its way
BEGIN
    FOR w IN SELECT * FROM json_to_recordset(wanted) AS x (line uuid, key text, cost float8) LOOP
        SELECT * INTO l FROM runlane.line_of(w.line);
        rule := runlane.in_force(l.name, l.tenant);
        IF rule.name IS NULL THEN
            RETURN json_build_object('undeclared', l.name);
        END IF;
        p := NULL;
        IF t.limited THEN
            SELECT * INTO p FROM runlane.permit x WHERE (x.task_id, x.call, x.line) = (t.id, of_call, l.id);
        END IF;
        was := p.state;
        p := (t.id, of_call, l.id, l.name, t.tenant, w.key, was,
            CASE WHEN was = 'held' OR p.paid_in = runlane.try_of(t) THEN 0 ELSE w.cost END,
            CASE was WHEN 'waiting' THEN p.place ELSE t.ticket - t.priority * 1e19 + l.version * 1e-19 END, t.ticket,
            rule.overlap IS NOT NULL, p.not_before, 'infinity'::timestamptz, p.paid_in)::runlane.permit;
        IF p.whole AND was IS NULL THEN
            refusal := runlane.ancestor_in(l, t);
            IF refusal IS NOT NULL THEN
                RETURN json_build_object('refusal', refusal);
            END IF;
        END IF;
        IF num_nonnulls(rule.overlap, rule.debounce) > 0 AND p.paid_in IS NULL THEN
            IF t.ending IS NOT NULL OR EXISTS (SELECT FROM runlane.step s WHERE s.task_id = t.id AND s.kind <> 'limit') THEN
                p.paid_in := '';  -- it began without this permit, and work that is half done only waits its turn
            ELSE
                displaced := displaced || (SELECT coalesce(jsonb_agg(d), '[]') FROM runlane.displaced_by(p, l, rule, was IS NULL) d);
                IF displaced @> jsonb_build_array(jsonb_build_object('id', t.id)) THEN
                    RETURN json_build_object('displaced', displaced);
                END IF;
                SELECT * INTO l FROM runlane.line_of(w.line);
                p.not_before := coalesce(
                    p.not_before, least(runlane.from_now(rule.debounce), l.burst_began + rule.max_debounce * interval '1 s'));
            END IF;
        END IF;
        IF was IS DISTINCT FROM 'held' AND turn IS NOT NULL THEN
            p.state := 'away';
        ELSIF was IS DISTINCT FROM 'held' THEN
            IF was IS DISTINCT FROM 'called' AND l.waiting <> '{}' THEN
                SELECT CASE WHEN x.place < floor(p.place) THEN 'infinity' END INTO turn
                FROM runlane.permits_in(l, '{waiting}') x WHERE runlane.still_counts(x, l) LIMIT 1;
            END IF;
            IF turn IS NULL THEN
                room := runlane.room_in(l, rule, p);
                turn := runlane.turn_of(p, rule, room.places, room.units);
            END IF;
            p.state := CASE WHEN turn IS NULL THEN 'called' ELSE 'waiting' END;
        END IF;
        asked := asked || p;
    END LOOP;

    FOREACH p IN ARRAY asked LOOP
        IF cardinality(asked) > 1 THEN
            SELECT * INTO l FROM runlane.line_of(p.line);
            rule := runlane.in_force(l.name, l.tenant);
        END IF;
        IF p.state <> 'waiting' THEN
            p.place := l.version;
        ELSIF NOT l.waiting @> p.place THEN  -- a long line notes only where it begins
            l.waiting := l.waiting + nummultirange(numrange(
                p.place, CASE WHEN (SELECT count(*) FROM unnest(l.waiting)) < 32 THEN p.place + 1e-19 END));
            PERFORM runlane.save_line(l);
        END IF;
        IF turn IS NULL THEN
            IF rule.rate IS NOT NULL THEN
                l.debt := runlane.line_debt(l, rule) + p.cost;
                l.drawn_at := clock_timestamp();
                PERFORM runlane.save_line(l);
            END IF;
            is_counted := is_counted OR rule.concurrency IS NOT NULL;
            p.state := 'held';
            p.paid_in := runlane.try_of(t);
        ELSE
            INSERT INTO runlane.limit_look (line, due_at) VALUES (p.line, clock_timestamp());
        END IF;
        INSERT INTO runlane.permit SELECT p.* ON CONFLICT (task_id, call, line) DO UPDATE
        SET state = p.state, place = p.place, cost = p.cost, called_until = p.called_until, paid_in = p.paid_in, whole = p.whole;
    END LOOP;
    IF turn IS NOT NULL THEN  -- opened here, so that it can be called up before its run has suspended
        INSERT INTO runlane.step (task_id, kind, name, occurrence, tenant, attempt, status, started_at)
        VALUES (t.id, 'limit', of_call, 1, t.tenant, t.attempt, 'waiting', clock_timestamp());
    END IF;
    RETURN json_build_object('displaced', displaced, 'granted', turn IS NULL, 'counted', is_counted,
        'seconds', extract(epoch FROM nullif(turn, 'infinity') - clock_timestamp()));
END $$;

-- Each of `calls` says which permits it wants now, and gives back any others that it has. A run that has lost its fence
-- is told so in the reply, since its last step's permits often come back just after its settle.
CREATE FUNCTION runlane.want_permits(calls json) RETURNS TABLE (n bigint, reply json) LANGUAGE plpgsql AS $$
DECLARE
    c record;
    t runlane.task_row;
    has_freed boolean := false;
    newcomers uuid[];  -- which have nothing to give back
BEGIN
    PERFORM FROM runlane.task_row x WHERE x.id = ANY (ARRAY(SELECT y.id FROM json_to_recordset(calls) AS y (id uuid)))
    ORDER BY x.id FOR NO KEY UPDATE;
    WITH marked AS (
        UPDATE runlane.task_row x SET limited = true
        WHERE x.id = ANY (ARRAY(SELECT y.id FROM json_to_recordset(calls) AS y (id uuid))) AND x.limited IS NULL
          AND (x.fence = ANY (ARRAY(SELECT y.fence FROM json_to_recordset(calls) AS y (fence bigint)))) IS TRUE
        RETURNING x.id
    )
    SELECT array_agg(marked.id) INTO newcomers FROM marked;
    WITH made AS (  -- the update never applies, but it locks those that exist
        INSERT INTO runlane.limit_line (id, name, tenant, debt, drawn_at)
        SELECT DISTINCT w.line, w.name, w.tenant, 0, now()
        FROM json_to_recordset(calls) AS y (wanted json), json_to_recordset(y.wanted) AS w (line uuid, name text, tenant text)
        ORDER BY 1 ON CONFLICT (id, version) DO UPDATE SET debt = 0 WHERE false RETURNING id
    )
    INSERT INTO runlane.limit_look (line, due_at) SELECT made.id, runlane.from_now(300) FROM made;  -- in case it stays empty
    FOR c IN
        SELECT * FROM ROWS FROM (json_to_recordset(calls) AS (id uuid, fence bigint, call text, wanted json))
            WITH ORDINALITY AS y (id, fence, call, wanted, n)
        ORDER BY y.n
    LOOP
        n := c.n;
        SELECT * INTO t FROM runlane.task_row x WHERE x.id = c.id;
        IF runlane.owns(t.fence, t.lease_until, c.fence) IS NOT TRUE THEN
            reply := '{"stopped": "lost"}';
        ELSIF t.state = 'cancelled' THEN
            reply := '{"stopped": "cancelled"}';
        ELSIF t.id = ANY (newcomers) THEN
            newcomers := array_remove(newcomers, t.id);
            t.limited := false;
            reply := runlane.ask_lines(t, c.call, c.wanted);
        ELSE
            DELETE FROM runlane.step s WHERE (s.task_id, s.kind, s.name) = (t.id, 'limit', c.call);
            WITH freed AS (
                DELETE FROM runlane.permit p WHERE p.task_id = t.id AND p.call = c.call
                  AND p.line NOT IN (SELECT w.line FROM json_to_recordset(c.wanted) AS w (line uuid))
                RETURNING p.line
            )
            INSERT INTO runlane.limit_look (line, due_at) SELECT freed.line, clock_timestamp() FROM freed;
            has_freed := has_freed OR FOUND;
            reply := runlane.ask_lines(t, c.call, c.wanted);
        END IF;
        RETURN NEXT;
    END LOOP;
    PERFORM runlane.move_lines() WHERE has_freed;
END $$;

-- Cancels what `displaced_by` gave. It is a transaction of its own, since no line may be locked while it waits for tasks.
CREATE FUNCTION runlane.cancel_displaced(of_task uuid, run bigint, displaced json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.lock_tasks(ARRAY(SELECT d.id FROM json_to_recordset(displaced) AS d (id uuid) UNION SELECT of_task));
    PERFORM runlane.fenced_task(of_task, run);
    PERFORM runlane.cancel_tasks(ARRAY[d.id], d.reason) FROM json_to_recordset(displaced) AS d (id uuid, reason text);
END $$;

-- Permits go with the lease, however it ends. Only one that is `whole` stays until its task has ended.
-- An effect in doubt gets one attempt for its reconcile check, which must not be spent on waiting in line.
CREATE FUNCTION runlane.free_permits() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    must_return boolean := NEW.state = 'queued' AND runlane.has_unknown_effect(NEW.id);
BEGIN
    WITH gone AS (
        DELETE FROM runlane.permit p
        WHERE p.task_id = NEW.id AND (NEW.ended_at IS NOT NULL OR p.state = 'held' AND p.call <> '') IS TRUE
        RETURNING p.line, CASE WHEN p.whole AND p.state = 'held' THEN nextval('runlane.ticket') END
    ), left_for_now AS (
        UPDATE runlane.permit p SET state = CASE WHEN must_return THEN 'called' ELSE 'away' END, cost = 0,
            place = 1e30,  -- above every version, since it lacks the line's lock
            called_until = runlane.from_now(10), paid_in = CASE WHEN must_return THEN runlane.try_of(NEW) ELSE p.paid_in END
        WHERE p.task_id = NEW.id AND (NEW.ended_at IS NULL AND p.state = 'held' AND p.call = '' AND NOT p.whole) IS TRUE
        RETURNING p.line, NULL::bigint
    )
    INSERT INTO runlane.limit_look (line, ticket, due_at) SELECT *, clock_timestamp() FROM (TABLE gone UNION TABLE left_for_now) f;
    RETURN NULL;
END $$;

CREATE TRIGGER free_permits AFTER UPDATE OF state ON runlane.task_row FOR EACH ROW
WHEN (NEW.limited AND NEW.fence IS NULL AND (OLD.fence IS NOT NULL OR NEW.ended_at IS NOT NULL))
EXECUTE FUNCTION runlane.free_permits();
