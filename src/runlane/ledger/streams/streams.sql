-- A task's stream. It is written under the task's lock, so its positions commit in order and a cursor misses nothing.

-- Whether the ledger has left its first server, by a restart, a failover or a restore, and so may have gone back.
CREATE FUNCTION runlane.has_moved() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM runlane.original o WHERE o.single AND o.first_server = pg_postmaster_start_time());
END $$;

-- New positions are above this. A reader may hold one that a promoted replica has missed, so they move on with the
-- fences' epoch, by four million for each second. That keeps them below 2^53, which JavaScript can still count.
CREATE FUNCTION runlane.stream_floor() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF NOT runlane.has_moved() THEN
        RETURN 0;
    END IF;
    PERFORM runlane.enter_epoch();
    RETURN (SELECT coalesce(max(e.fence), 0) >> 8 FROM runlane.epoch e);
END $$;

-- Text goes on in the last row while that is short and of the same part. So rows follow its length, not its tokens.
CREATE FUNCTION runlane.append_item(item runlane.stream) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tail runlane.stream;
    is_text boolean := item.kind IN ('text', 'draft');
    size integer := CASE WHEN is_text THEN length(item.body) ELSE 1 END;
    lowest bigint := runlane.stream_floor();
BEGIN
    SELECT * INTO tail FROM runlane.stream s WHERE s.task_id = item.task_id ORDER BY s.first DESC LIMIT 1;
    IF is_text AND tail.kind = item.kind AND tail.part = item.part AND octet_length(tail.body) < 1000 AND tail.last > lowest THEN
        UPDATE runlane.stream s SET body = s.body || item.body, last = s.last + size, number = item.number
        WHERE s.task_id = tail.task_id AND s.first = tail.first;
    ELSE
        IF item.kind = 'drop' THEN  -- it lists its part's events, for the readers who get those with no part
            SELECT coalesce(json_agg(s.first ORDER BY s.first), 'null') INTO item.body FROM runlane.stream s
            WHERE s.task_id = item.task_id AND s.part = item.part AND s.kind = 'event';
        END IF;
        item.first := greatest(tail.last, lowest) + 1;
        item.last := item.first + size - 1;
        INSERT INTO runlane.stream SELECT item.*;
    END IF;
END $$;

-- An item of the ledger's own.
CREATE FUNCTION runlane.announce(of_task uuid, of_tenant text, kind text, value json, part text, step text)
RETURNS void LANGUAGE sql AS $$
    SELECT runlane.append_item(
        (of_task, 0, 0, of_tenant, kind, value::text, part, step, NULL, NULL, NULL, NULL)::runlane.stream)
$$;

-- Tells readers to drop each part that gave no result which still stands. With `named`, it is instead the parts of
-- the steps whose names start so.
CREATE FUNCTION runlane.drop_parts(of_task uuid, named text DEFAULT NULL) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    p record;
BEGIN
    FOR p IN
        SELECT s.part, s.tenant, s.step, max(s.call) AS call, max(s.attempt) AS attempt FROM runlane.stream s
        WHERE s.task_id = of_task AND s.part IS NOT NULL
        GROUP BY s.part, s.tenant, s.step HAVING every(s.call IS NOT NULL) ORDER BY min(s.first)  -- a drop has no call
    LOOP
        IF coalesce(starts_with(p.step, named), NOT EXISTS (
            SELECT FROM runlane.stored_call(of_task, p.call[1], p.step, p.call[2]::integer) c
            WHERE c.status = 'done' AND c.attempt = p.attempt))
        THEN
            PERFORM runlane.announce(of_task, p.tenant, 'drop', 'null', p.part, p.step);
        END IF;
    END LOOP;
END $$;

-- Appends a batch of `Item`s. Those of a former owner are left out (promise 5), as are those that were sent before.
CREATE FUNCTION runlane.append_items(items json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    i record;
    earlier record;
BEGIN
    FOR i IN
        SELECT x.*, t.tenant, t.attempt
        FROM json_to_recordset(items) AS x (
            id uuid, fence bigint, number integer, kind text, body text, part text, step text, call text[],
            is_repeat boolean),
        LATERAL (
            SELECT t.tenant, t.attempt FROM runlane.task_row t
            WHERE t.id = x.id AND runlane.owns(t.fence, t.lease_until, x.fence) OFFSET 0) t
        ORDER BY x.number
    LOOP
        SELECT s.attempt, s.number INTO earlier FROM runlane.stream s
        WHERE s.task_id = i.id AND s.number IS NOT NULL ORDER BY s.first DESC LIMIT 1;
        CONTINUE WHEN earlier.attempt = i.attempt AND earlier.number >= i.number;
        IF earlier.attempt < i.attempt THEN  -- a step that waited, or that a retry by hand has voided, begins again
            PERFORM runlane.drop_parts(i.id);
        END IF;
        IF i.kind = 'drop' AND i.part IS NULL THEN
            PERFORM runlane.drop_parts(i.id, i.step);
        ELSE
            PERFORM runlane.append_item(
                (i.id, 0, 0, i.tenant, i.kind, i.body, i.part, i.step, i.call, i.is_repeat, i.attempt, i.number));
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION runlane.announce_approval() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.announce(NEW.task_id, NEW.tenant, 'approval', json_build_object(
        'id', NEW.id, 'name', NEW.name, 'status', NEW.status, 'details', NEW.details, 'context', NEW.context,
        'approvers', NEW.approvers), NULL, NULL);
    RETURN NULL;
END $$;

CREATE TRIGGER announce_approval AFTER INSERT OR UPDATE OF status ON runlane.approval FOR EACH ROW
WHEN (NEW.task_id IS NOT NULL) EXECUTE FUNCTION runlane.announce_approval();
