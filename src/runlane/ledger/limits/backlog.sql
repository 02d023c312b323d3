-- A tenant's `max_backlog`. Each task under it has in `counted_by` the transaction that added it.
--
-- Nobody else sees the tasks of an application's open transaction, and it may hold no lock of a limit. So it has `places`
-- kept for them, in a bucket that is named after it. Those count for as long as it is unseen, and then its tasks do, if any.

-- For a task that has ended, and comes back.
CREATE FUNCTION runlane.counted_by(of_tenant text) RETURNS bigint LANGUAGE sql AS $$
    SELECT pg_current_xact_id()::text::bigint FROM runlane.tenant_policy p WHERE p.tenant = of_tenant AND p.max_backlog IS NOT NULL
$$;

-- A tenant's tasks and kept places, apart from `writer`'s, under the lock of its `admissions`. It may stop at `most`.
-- While an old snapshot holds vacuum back, every task that has ended is still in the index. So a count notes which
-- transactions' tasks stand or have yet to be seen, and the next on this server reads only those.
CREATE FUNCTION runlane.count_backlog(of_tenant text, writer bigint, most integer) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    span constant integer := 16;  -- neighbours are read together, so a long backlog is few ranges
    server text := extract(epoch FROM pg_postmaster_start_time());
    last runlane.bucket := (SELECT b FROM runlane.bucket_of(of_tenant, 'backlog', server) b);
    total bigint;
    standing int8multirange;
BEGIN
    SELECT sum(x.size), range_agg(int8range(x.block * span, (x.block + 1) * span))
        + int8multirange(int8range((runlane.unseen())[1] / span * span, NULL))
    INTO total, standing FROM (
        SELECT t.counted_by / span, count(*) FROM (
            SELECT t.counted_by FROM unnest(coalesce(last.writers, '{[0,)}')) r, LATERAL (
                SELECT t.counted_by FROM runlane.task_row t
                WHERE runlane.is_counted(t, of_tenant, lower(r), coalesce(upper(r) - 1, 9e18::bigint)) OFFSET 0) t
            WHERE t.counted_by <> writer LIMIT most) t
        GROUP BY 1
        UNION ALL SELECT open / span, (SELECT b.debt::bigint FROM runlane.bucket_of(of_tenant, 'places', open::text) b)
        FROM unnest(runlane.unseen()) open WHERE open <> writer
        UNION ALL SELECT writer / span, 0) AS x (block, size);
    IF total < most AND standing IS DISTINCT FROM last.writers THEN
        UPDATE runlane.bucket b SET writers = standing, drawn_at = clock_timestamp(), draws = b.draws + 1
        WHERE (b.tenant, b.kind, b.name, b.draws) = (of_tenant, 'backlog', server, last.draws);
        INSERT INTO runlane.bucket (tenant, kind, name, drawn_at, writers)
        SELECT of_tenant, 'backlog', server, clock_timestamp(), standing WHERE NOT FOUND;
    END IF;
    RETURN total;
END $$;

-- A tenant's unfinished tasks that have no `counted_by`, up to `most`.
CREATE FUNCTION runlane.uncounted(of_tenant text, most integer) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT count(*) FROM (
        SELECT FROM runlane.outbox o
        WHERE runlane.hashed(o.tenant) = runlane.hashed(of_tenant) AND o.chose_queue IS NOT NULL AND (o.tenant = of_tenant) IS TRUE
        UNION ALL SELECT FROM runlane.task_row t
        WHERE t.tenant = of_tenant AND nullif(t.state, 'running') IS NOT NULL AND t.counted_by IS NULL
          AND t.state IN ('scheduled', 'queued', 'retrying', 'waiting', 'waiting_approval', 'needs_review')
        UNION ALL SELECT FROM runlane.leased() t WHERE t.tenant = of_tenant AND t.state = 'running' AND t.counted_by IS NULL
        LIMIT most) found);
END $$;

-- Those come from transactions that were open when the limit was set. A bucket has the `writers` that may still be, and a
-- `debt` while any such task is left. So the tasks are read only then, or when a writer has ended.
CREATE FUNCTION runlane.count_latecomers(of_tenant text, most integer) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    last runlane.bucket := (SELECT b FROM runlane.bucket_of(of_tenant, 'latecomers', '') b);
    still_open int8multirange;
    total bigint;
BEGIN
    IF last.writers IS NULL THEN
        RETURN 0;
    END IF;
    SELECT last.writers * range_agg(int8range(r.low, greatest(r.low, r.high), '[]')) INTO still_open
    FROM runlane.ranges(runlane.unseen(), pg_current_xact_id()::text::bigint) r;
    total := CASE WHEN still_open = last.writers AND last.debt = 0 THEN 0 ELSE runlane.uncounted(of_tenant, most) END;
    IF total = 0 AND still_open = '{}' THEN
        DELETE FROM runlane.bucket b WHERE (b.tenant, b.kind) = (of_tenant, 'latecomers');
    ELSIF (still_open, sign(total)) <> (last.writers, last.debt) THEN
        UPDATE runlane.bucket b SET writers = still_open, debt = sign(total) WHERE (b.tenant, b.kind) = (of_tenant, 'latecomers');
    END IF;
    RETURN total;
END $$;

-- In the words of the index `task_backlog`, which no other can answer.
CREATE FUNCTION runlane.is_counted(t runlane.task_row, of_tenant text, low bigint, high bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT runlane.hashed(t.tenant) = runlane.hashed(of_tenant) AND t.counted_by BETWEEN low AND high
        AND t.ended_at IS NULL AND (t.tenant = of_tenant) IS TRUE
$$;
