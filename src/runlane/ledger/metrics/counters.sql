-- What `/metrics` counts, in the transaction of the thing counted. A task that simply runs touches no counter.

-- Never waits, and so needs no place in the lock order: if the total's rows are all locked, it gets another.
CREATE FUNCTION runlane.count_up(of_tenant text, of_name text, of_labels text[], amount float8) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    free bigint;
BEGIN
    IF of_tenant IS NULL OR amount = 0 THEN
        RETURN;
    END IF;
    SELECT c.id INTO free FROM runlane.counter c
    WHERE c.tenant = of_tenant AND c.name = of_name AND c.labels = of_labels COLLATE "default"
    LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE runlane.counter c SET value = c.value + amount, raised_at = clock_timestamp() WHERE c.id = free;
    ELSE
        INSERT INTO runlane.counter (tenant, name, labels, value, raised_at)
        VALUES (of_tenant, of_name, of_labels, amount, clock_timestamp());
    END IF;
END $$;

-- `write` is `outcome`, `step` or `other`.
CREATE FUNCTION runlane.count_fenced(of_task uuid, write text) RETURNS void LANGUAGE sql AS $$
    SELECT runlane.count_up(t.tenant, 'fenced_writes', ARRAY[write], 1) FROM runlane.task_row t WHERE t.id = of_task
$$;

CREATE FUNCTION runlane.count_missed_slots() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_LEVEL = 'ROW' THEN
        PERFORM runlane.count_up(NEW.tenant, 'missed_slots', ARRAY[NEW.missed_reason], NEW.count);
    ELSE
        PERFORM runlane.count_up(l.tenant, 'missed_slots', ARRAY[l.missed_reason], sum(l.count))
        FROM added l WHERE l.outcome = 'missed' GROUP BY l.tenant, l.missed_reason;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER count_missed AFTER INSERT ON runlane.slot REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION runlane.count_missed_slots();

CREATE TRIGGER count_refused AFTER UPDATE OF outcome ON runlane.slot FOR EACH ROW
WHEN (OLD.outcome = 'asking' AND NEW.outcome = 'missed') EXECUTE FUNCTION runlane.count_missed_slots();

-- The upper bounds of a histogram of durations, in seconds.
CREATE FUNCTION runlane.duration_buckets() RETURNS numeric[] LANGUAGE sql IMMUTABLE AS $$
    SELECT '{0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30}'::numeric[]
$$;
