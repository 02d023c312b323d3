-- Named limits. Each key of a limit has a line, and each task or step under it has a permit there, in one of these states:
--   waiting  in line, by priority and then by age. Its task is suspended, so no poll reads it
--   called   there is room for it, which is kept until `called_until`. Its rate is drawn only when it comes
--   held     its code may be running
--   away     it has no claim on the line just now
--
-- A permit is added to the count only under its line's lock. Whatever frees room takes no such lock, and leaves a
-- `limit_look` for `move_lines`, which never waits for a lock. So a settle cannot deadlock over a limit.
--
-- While an old snapshot holds vacuum back, a busy line has the dead rows of all that has been through it. So it notes
-- which `place`s its permits of each state can have, and from which id on its looks can be, and only those are read.
-- The place of a permit that waits is made of its priority, its ticket and the line's version. Any other's is that version.

-- Version 0 is what is locked, and never changes. Each change takes a new key, as a bucket's does.
CREATE FUNCTION runlane.line_of(wanted uuid) RETURNS SETOF runlane.limit_line LANGUAGE sql STABLE AS $$
    SELECT * FROM runlane.limit_line l WHERE l.id = wanted ORDER BY l.version DESC LIMIT 1
$$;

CREATE FUNCTION runlane.save_line(l runlane.limit_line) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM runlane.limit_line x WHERE x.id = l.id AND x.version = nullif(l.version, 0);
    l.version := CASE l.version WHEN 0 THEN nextval('runlane.ticket') ELSE l.version + 1 END;  -- above its earlier lives
    INSERT INTO runlane.limit_line SELECT l.*;
END $$;

-- A limit's declaration, with an operator's numbers for the tenant, or else for all.
CREATE FUNCTION runlane.in_force(of_name text, of_tenant text) RETURNS runlane.named_limit LANGUAGE plpgsql STABLE AS $$
DECLARE
    rule runlane.named_limit;
    change runlane.limit_change;
BEGIN
    SELECT * INTO rule FROM runlane.named_limit n WHERE n.name = of_name;
    FOR change IN
        SELECT * FROM runlane.limit_change c WHERE c.name = of_name AND c.tenant IN ('', of_tenant) ORDER BY c.tenant
    LOOP
        rule.concurrency := coalesce(change.concurrency, rule.concurrency);
        rule.rate := coalesce(change.rate, rule.rate);
    END LOOP;
    RETURN rule;
END $$;

CREATE FUNCTION runlane.line_debt(l runlane.limit_line, rule runlane.named_limit) RETURNS float8 LANGUAGE sql AS $$
    SELECT greatest(l.debt - rule.rate / rule.per * extract(epoch FROM clock_timestamp() - l.drawn_at)::float8, 0)
$$;

-- In the order of their places, and in the words of the index `permit_line`.
CREATE FUNCTION runlane.permits_in(l runlane.limit_line, states text[]) RETURNS SETOF runlane.permit LANGUAGE sql STABLE AS $$
    SELECT p.* FROM unnest(states) s,
        unnest(CASE s WHEN 'waiting' THEN l.waiting WHEN 'called' THEN l.called WHEN 'held' THEN l.held ELSE '{(,)}' END) r,
        LATERAL (
            SELECT * FROM runlane.permit x
            WHERE uuid_hash_extended(x.line, 0) = uuid_hash_extended(l.id, 0) AND (x.line = l.id) IS TRUE AND x.state = s
              AND x.place >= coalesce(lower(r), '-Infinity') AND x.place < coalesce(upper(r), 'Infinity')
            ORDER BY x.place OFFSET 0) p
$$;

-- False for a task that has not started, once a newer one has replaced it.
CREATE FUNCTION runlane.still_counts(p runlane.permit, l runlane.limit_line) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (p.ticket < l.newest AND p.paid_in IS NULL) IS NOT TRUE
$$;

-- What a line has left for `asker`, in places and in units of its rate. Null is no limit.
CREATE FUNCTION runlane.room_in(
    l runlane.limit_line, rule runlane.named_limit, asker runlane.permit, OUT places integer, OUT units float8
) LANGUAGE plpgsql AS $$
DECLARE
    counted text[] := CASE WHEN rule.concurrency IS NULL THEN '{called}' ELSE '{called,held}' END;
BEGIN
    SELECT rule.concurrency - count(*),
        rule.rate - runlane.line_debt(l, rule) - coalesce(sum(p.cost) FILTER (WHERE p.state = 'called'), 0)
    INTO places, units FROM runlane.permits_in(l, counted) p
    WHERE runlane.still_counts(p, l) AND ((p.task_id, p.call) = (asker.task_id, asker.call)) IS NOT TRUE;
END $$;

-- Null if that room will do for a permit now. Else when it will, or infinity if something must end first.
-- A cost above the whole rate passes when nothing is owed, and later calls wait it off.
CREATE FUNCTION runlane.turn_of(p runlane.permit, rule runlane.named_limit, places integer, units float8)
RETURNS timestamptz LANGUAGE sql AS $$
    SELECT CASE
        WHEN p.not_before > clock_timestamp() THEN p.not_before
        WHEN places <= 0 THEN 'infinity'
        WHEN p.cost > 0 AND least(p.cost, rule.rate) - units > 1e-9 * rule.rate
            THEN runlane.from_now(least((least(p.cost, rule.rate) - units) * rule.per / rule.rate, 1e9)) END
$$;

-- Ends the wait of a task that the caller has locked, and will wake. Says whether room is kept for it: one that is
-- paused would only keep others out. It takes its old place again when it comes.
CREATE FUNCTION runlane.call_up(l runlane.limit_line, p runlane.permit, t runlane.task_row) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    lapse timestamptz := runlane.from_now(10);
    can_come boolean := t.state IN ('waiting', 'waiting_approval', 'queued', 'running')
        AND NOT EXISTS (SELECT FROM runlane.pauses_on(runlane.queue_of(t.queue, t.name), t.tenant, t.name))
        AND (SELECT s.paused_at FROM runlane.session s WHERE s.tenant = t.tenant AND s.name = t.session) IS NULL;
BEGIN
    WITH called AS (
        UPDATE runlane.permit x SET state = CASE WHEN can_come THEN 'called' ELSE 'away' END, called_until = lapse,
            place = CASE WHEN x.line = l.id THEN l.version ELSE x.place END
        WHERE x.task_id = p.task_id AND x.call = p.call AND (x.state = 'called' OR x.state = 'waiting' AND x.line = l.id) IS TRUE
        RETURNING x.line
    )
    INSERT INTO runlane.limit_look (line, due_at)
    SELECT c.line, CASE WHEN can_come THEN lapse ELSE clock_timestamp() END FROM called c WHERE c.line <> p.line;
    UPDATE runlane.step s SET due_at = clock_timestamp()
    WHERE (s.task_id, s.kind, s.name, s.occurrence, s.voided) = (p.task_id, 'limit', p.call, 1, 0);
    RETURN can_come;
END $$;

-- Calls up those at the head of a locked line that there is room for, and gives their tasks. It notes when to look again,
-- or deletes a line that has nothing left to remember. A look that committed late may lie below the others, as `first_due` can.
CREATE FUNCTION runlane.move_line(l runlane.limit_line, first_due bigint) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    batch constant integer := 500;
    rule runlane.named_limit := runlane.in_force(l.name, l.tenant);
    counted text[] := CASE WHEN rule.concurrency IS NULL THEN '{called}' ELSE '{called,held}' END;
    to_come nummultirange := nummultirange(numrange(l.version, NULL));
    room record;
    p runlane.permit;
    t runlane.task_row;
    called uuid[] := '{}';
    next_look timestamptz;
    first_lapse timestamptz;
    is_in_use boolean;
    taken_until bigint;
    own_look bigint := nextval('runlane.ticket');
    is_busy boolean;  -- it has been used in the last minute
BEGIN
    WITH seen AS (DELETE FROM runlane.limit_look k WHERE k.line = l.id AND k.id >= least(l.first_look, first_due) RETURNING k.*)
    SELECT max(k.ticket), bool_or(k.id <> l.first_look OR k.due_at > clock_timestamp()) INTO taken_until, is_busy FROM seen k;
    l.first_look := own_look;
    IF rule.overlap = 'drop' AND taken_until IS NOT NULL THEN
        l.newest := greatest(l.newest, taken_until);
        l.newest_at := clock_timestamp();
    END IF;
    -- The places of its permits, and of those to come. Neighbours are read together.
    SELECT coalesce(range_agg(numrange(x.place, x.place + 16)) FILTER (WHERE x.state = 'called'), '{}') + to_come,
        coalesce(range_agg(numrange(x.place, x.place + 16)) FILTER (WHERE x.state = 'held'), '{}')
            + CASE WHEN rule.concurrency IS NULL THEN l.held ELSE to_come END,
        min(x.called_until) FILTER (WHERE x.state = 'called'), count(*) > 0
    INTO l.called, l.held, first_lapse, is_in_use FROM runlane.permits_in(l, counted) x;
    IF first_lapse <= clock_timestamp() THEN
        UPDATE runlane.permit SET state = 'away' WHERE ctid = ANY (ARRAY(
            SELECT x.ctid FROM runlane.permits_in(l, '{called}') c, LATERAL (
                SELECT x.ctid FROM runlane.permit x WHERE (x.task_id, x.call, x.line) = (c.task_id, c.call, c.line)
                  AND (x.state = 'called' AND x.called_until <= clock_timestamp()) IS TRUE FOR UPDATE SKIP LOCKED) x
            WHERE c.called_until <= clock_timestamp()));
    END IF;
    IF l.waiting <> '{}' THEN
        room := runlane.room_in(l, rule, NULL);
        FOR p IN SELECT * FROM runlane.permits_in(l, '{waiting}') LOOP
            next_look := runlane.turn_of(p, rule, room.places, room.units);
            EXIT WHEN next_look IS NOT NULL;
            SELECT * INTO t FROM runlane.task_row x WHERE x.id = p.task_id FOR NO KEY UPDATE SKIP LOCKED;
            next_look := CASE WHEN NOT FOUND OR cardinality(called) = batch THEN clock_timestamp() END;
            EXIT WHEN next_look IS NOT NULL;
            called := called || p.task_id;
            IF runlane.call_up(l, p, t) THEN
                room.places := room.places - 1;
                room.units := room.units - p.cost;
            END IF;
        END LOOP;
    END IF;
    l.waiting := CASE WHEN next_look IS NULL THEN '{}' ELSE l.waiting * nummultirange(numrange(p.place, NULL)) END;

    IF next_look IS NOT NULL THEN  -- at the latest then, since a change of the limit cannot see a line that is being made
        next_look := least(next_look, runlane.from_now(300));
    ELSIF is_busy AND (l.version > 0 OR hashint8(own_look) % 16 = 0) THEN
        -- Made anew for each task, it would know of no dead row. Most new keys never come again, so few of those stay.
        next_look := runlane.from_now(60);
    ELSIF NOT is_in_use AND NOT EXISTS (SELECT FROM runlane.permits_in(l, '{called,held,away}')) THEN
        -- A task that was dropped or replaced may come late, as after a crash, and must still find that out.
        next_look := greatest(l.newest_at + interval '1 day',
            runlane.from_now(least(coalesce(runlane.line_debt(l, rule) * rule.per / rule.rate, 0), 1e9)));
        IF next_look <= clock_timestamp() THEN
            DELETE FROM runlane.limit_line x WHERE x.id = l.id;
            RETURN called;
        END IF;
    END IF;
    PERFORM runlane.save_line(l);
    IF first_lapse IS NOT NULL OR called <> '{}' THEN
        next_look := least(next_look, (SELECT min(x.called_until) FROM runlane.permits_in(l, '{called}') x));
    END IF;
    IF next_look < 'infinity' THEN
        INSERT INTO runlane.limit_look (line, id, due_at) VALUES (l.id, own_look, next_look);
    END IF;
    RETURN called;
END $$;

-- One bounded batch of the lines whose looks have come due `since`. Older ones are the sweep's, since a scan from the
-- start pays for every dead row that an old snapshot keeps. Gives how many tasks it called up, and whether more is due.
CREATE FUNCTION runlane.move_lines(since timestamptz DEFAULT now() - interval '1 s', OUT called integer, OUT more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    batch constant integer := 500;
    moment timestamptz := clock_timestamp();
    due record;
    l runlane.limit_line;
    ids uuid[] := '{}';
BEGIN
    more := false;
    FOR due IN
        SELECT k.line, min(k.id) AS first, sum(count(*)) OVER () = batch AS is_full FROM (
            SELECT x.line, x.id FROM runlane.limit_look x WHERE x.due_at BETWEEN since AND moment ORDER BY x.due_at LIMIT batch) k
        GROUP BY k.line
    LOOP
        more := due.is_full;
        PERFORM FROM runlane.limit_line x WHERE x.id = due.line AND x.version = 0 FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            SELECT * INTO l FROM runlane.line_of(due.line);
            ids := ids || runlane.move_line(l, due.first);
            EXIT WHEN cardinality(ids) >= batch;
        ELSE
            DELETE FROM runlane.limit_look WHERE ctid = ANY (ARRAY(
                SELECT k.ctid FROM runlane.limit_look k
                WHERE k.line = due.line AND k.id >= due.first AND NOT EXISTS (SELECT FROM runlane.line_of(due.line))
                FOR UPDATE SKIP LOCKED));
        END IF;
    END LOOP;
    called := cardinality(ids);
    more := more OR called >= batch;
    IF called > 0 THEN
        PERFORM runlane.wake(VARIADIC ids);
        PERFORM runlane.wake_workers();
    END IF;
END $$;

CREATE FUNCTION runlane.on_skip_ahead__lines(span interval) RETURNS void LANGUAGE sql AS $$
    UPDATE runlane.limit_line SET drawn_at = drawn_at - span, newest_at = newest_at - span, burst_began = burst_began - span;
    UPDATE runlane.permit SET not_before = not_before - span, called_until = called_until - span;
    UPDATE runlane.limit_look SET due_at = due_at - span;
$$;
