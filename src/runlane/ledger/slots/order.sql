-- Slots' tasks that wait: for their own schedule's task before them, or for another schedule's slot to succeed.
-- A blocked one is `scheduled` with no due time, until a scheduler gives it one.
-- A live one is any other that is unfinished or still stopping. Each has a session, so it has a place or a due time.

CREATE FUNCTION runlane.slot_at(of_tenant text, of_schedule text, at timestamptz) RETURNS runlane.slot
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT l FROM runlane.slot l
        WHERE (l.schedule_id, l.tenant, l.scheduled_fire_time, l.count) = (of_schedule, of_tenant, at, 1));
END $$;

CREATE FUNCTION runlane.first_blocked(of_tenant text, of_schedule text, OUT id uuid, OUT slot timestamptz)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT t.id, t.scheduled_fire_time INTO id, slot FROM runlane.task_row t
    WHERE t.schedule_id = of_schedule AND t.tenant = of_tenant AND t.state = 'scheduled' AND t.due_at IS NULL
    ORDER BY t.scheduled_fire_time LIMIT 1;
END $$;

CREATE FUNCTION runlane.first_live(of_tenant text, of_schedule text, OUT id uuid, OUT slot timestamptz)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT live.id, live.at INTO id, slot FROM (
        (SELECT t.id, t.scheduled_fire_time AS at FROM runlane.task_row t
         WHERE t.schedule_id = of_schedule AND t.tenant = of_tenant AND (t.place IS NOT NULL OR t.due_at IS NOT NULL)
         ORDER BY t.scheduled_fire_time LIMIT 1)
        UNION ALL SELECT * FROM runlane.live_work(of_tenant, of_schedule)
    ) live ORDER BY live.at LIMIT 1;
END $$;

CREATE FUNCTION runlane.is_busy(of_tenant text, of_schedule text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT (runlane.first_live(of_tenant, of_schedule)).id IS NOT NULL
        OR (runlane.first_blocked(of_tenant, of_schedule)).id IS NOT NULL
$$;

-- While late slots of `run_all` are unfinished, new ones line up behind them.
CREATE FUNCTION runlane.is_catching_up(of_tenant text, of_schedule text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM (
            SELECT * FROM runlane.first_blocked(of_tenant, of_schedule)
            UNION ALL SELECT * FROM runlane.first_live(of_tenant, of_schedule)) head
        WHERE head.slot IS NOT NULL AND (runlane.slot_at(of_tenant, of_schedule, head.slot)).policy_applied = 'run_all');
END $$;

-- A schedule's latest slot at or before `at`, if that has fired or asks to.
CREATE FUNCTION runlane.matching_slot(of_tenant text, of_schedule text, at timestamptz) RETURNS runlane.slot
LANGUAGE plpgsql STABLE AS $$
DECLARE
    latest runlane.slot;
BEGIN
    SELECT * INTO latest FROM runlane.slot l
    WHERE l.schedule_id = of_schedule AND l.tenant = of_tenant AND l.scheduled_fire_time <= at
      AND l.next_fire_time IS NOT NULL
    ORDER BY l.scheduled_fire_time DESC LIMIT 1;
    RETURN CASE WHEN latest.next_fire_time > at THEN latest END;
END $$;

-- The first of `after` whose matching slot has not succeeded. A trigger is no slot, and waits for none.
CREATE FUNCTION runlane.awaited_schedule(of_tenant text, after text[], at timestamptz, policy text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT other FROM unnest(after) other
    WHERE policy <> 'trigger' AND (runlane.matching_slot(of_tenant, other, at)).succeeded_at IS NULL LIMIT 1
$$;

-- The same for a task. Null if it waits for none.
CREATE FUNCTION runlane.awaited_by(t runlane.task_row) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT runlane.awaited_schedule(
        s.tenant, s.after, t.scheduled_fire_time, (runlane.slot_at(s.tenant, s.id, t.scheduled_fire_time)).policy_applied)
    FROM runlane.schedule s
    WHERE (s.id, s.tenant) = (t.schedule_id, t.tenant) AND s.after IS NOT NULL AND t.state = 'scheduled' AND t.due_at IS NULL
$$;

-- Writes the tasks of slots that have fired. Those that are `blocked` come with a `run_at` of infinity.
-- What they wait for may be ending just now, unseen, so they get another look once this has committed.
CREATE FUNCTION runlane.insert_slot_tasks(tasks json, blocked uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.insert_tasks(tasks);
    PERFORM runlane.on_slots_fired(tasks);
    WITH waiting AS (
        UPDATE runlane.task_row t SET due_at = NULL WHERE t.id = ANY (blocked)
        RETURNING t.schedule_id, t.tenant, t.scheduled_fire_time AS at)
    INSERT INTO runlane.slot_news (schedule_id, tenant, slots)
    SELECT w.schedule_id, w.tenant, tstzrange(min(w.at), max(w.at), '[]') FROM waiting w GROUP BY 1, 2;
END $$;

-- Work that outlives its slot's task reports its own success.
CREATE FUNCTION runlane.report_slot_ending() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runlane.slot_news (schedule_id, tenant, succeeded, succeeded_at) VALUES (
        NEW.schedule_id, NEW.tenant,
        CASE WHEN NEW.state = 'succeeded' AND NEW.goal_id IS NULL THEN NEW.scheduled_fire_time END, NEW.ended_at);
    RETURN NULL;
END $$;

CREATE TRIGGER report_slot_ending AFTER UPDATE OF state ON runlane.task_row FOR EACH ROW
WHEN (NEW.schedule_id IS NOT NULL AND NEW.ended_at IS NOT NULL AND NEW.place IS NULL)
EXECUTE FUNCTION runlane.report_slot_ending();

-- Makes those of a schedule's blocked tasks due that nothing is in the way of, and gives how many. The sweep then
-- starts them. Under `overlap: allow` only an older task is in the way, or new slots could keep a catch-up waiting.
CREATE FUNCTION runlane.release_blocked(s runlane.schedule, slots tstzrange) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    head record := runlane.first_blocked(s.tenant, s.id);
    live timestamptz := (runlane.first_live(s.tenant, s.id)).slot;
    free uuid[] := ARRAY(
        SELECT t.id FROM runlane.task_row t WHERE t.id = head.id AND runlane.awaited_by(t) IS NULL
          AND (live IS NULL OR live > head.slot AND s.overlap = 'allow'));
    released integer;
BEGIN
    IF slots IS NOT NULL AND s.overlap = 'allow' AND NOT runlane.is_catching_up(s.tenant, s.id) THEN
        free := free || ARRAY(
            SELECT t.id FROM runlane.task_row t
            WHERE t.schedule_id = s.id AND t.tenant = s.tenant AND t.state = 'scheduled' AND t.due_at IS NULL
              AND t.scheduled_fire_time BETWEEN lower(slots) AND upper(slots) AND t.id <> ALL (free)
              AND runlane.awaited_by(t) IS NULL
              AND (runlane.slot_at(s.tenant, s.id, t.scheduled_fire_time)).policy_applied <> 'run_all');
    END IF;
    UPDATE runlane.task_row t
    SET due_at = greatest(clock_timestamp(), (runlane.slot_at(s.tenant, s.id, t.scheduled_fire_time)).run_at)
    WHERE t.id = ANY (ARRAY(
        SELECT x.id FROM runlane.task_row x WHERE x.id = ANY (free) AND (x.state = 'scheduled') IS TRUE
        FOR NO KEY UPDATE SKIP LOCKED));
    GET DIAGNOSTICS released = ROW_COUNT;
    IF released < cardinality(free) THEN  -- someone else has one of them just now
        INSERT INTO runlane.slot_news (schedule_id, tenant, slots) VALUES (s.id, s.tenant, slots);
    END IF;
    RETURN released;
END $$;
