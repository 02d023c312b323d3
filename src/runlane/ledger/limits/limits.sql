-- Backpressure: limits on enqueuing, and on how many tasks start.
-- A tenant with no limit writes and locks no bucket.

-- The tasks that a batch adds, whether or not this transaction has written it yet. A repeated key adds none, and nor
-- does a batch that is sent again after a lost reply.
CREATE FUNCTION runlane.additions(tasks json) RETURNS TABLE (id uuid, tenant text, session text, key text)
LANGUAGE sql STABLE AS $$
    SELECT * FROM json_to_recordset(tasks) AS n (id uuid, tenant text, session text, key text)
    WHERE NOT EXISTS (SELECT FROM runlane.task_row t WHERE t.tenant = n.tenant AND t.key = n.key AND t.id <> n.id OFFSET 0)
      AND NOT EXISTS (SELECT FROM runlane.task t WHERE t.id = n.id AND t.joined_at <> now() OFFSET 0)
$$;

-- Charges a batch to its tenants' limits, or refuses all of it. A key may wait for an application's transaction, which
-- may need the locks that this takes. So a batch with keys is written first.
-- If another transaction is the `writer`, `own` is how many tasks it has in each tenant's backlog so far.
CREATE FUNCTION runlane.admit(tasks json, writer bigint DEFAULT pg_current_xact_id()::text::bigint, own json DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    limited text[] := ARRAY(
        SELECT p.tenant FROM runlane.tenant_policy p
        WHERE p.tenant = ANY (ARRAY(SELECT n.tenant FROM json_to_recordset(tasks) AS n (tenant text)))
          AND num_nonnulls(p.enqueues_per_second, p.session_enqueues_per_second, p.max_backlog) > 0
        ORDER BY p.tenant);
    part record;
    rules runlane.tenant_policy;
    places bigint;
BEGIN
    -- What follows must count the tasks, and find the keys, of the batch before.
    PERFORM runlane.lock_bucket(tenant, 'admissions') FROM unnest(limited) tenant;
    FOR part IN
        SELECT a.tenant, a.session, grouping(a.session) = 1 AS whole,
            count(DISTINCT a.key) + count(*) FILTER (WHERE a.key IS NULL) AS size
        FROM runlane.additions(tasks) a WHERE a.tenant = ANY (limited) GROUP BY a.tenant, ROLLUP (a.session) ORDER BY 1, 3 DESC, 2
    LOOP
        SELECT * INTO rules FROM runlane.tenant_policy p WHERE p.tenant = part.tenant;
        IF part.whole AND rules.max_backlog IS NOT NULL THEN
            places := part.size + coalesce((own ->> part.tenant)::bigint, 0);
            IF places + runlane.count_backlog(part.tenant, writer, rules.max_backlog)
                + runlane.count_latecomers(part.tenant, rules.max_backlog) > rules.max_backlog
            THEN
                PERFORM runlane.refuse('rate limited', format('Tenant %L may have %s unfinished tasks.', part.tenant, rules.max_backlog)
                    || CASE WHEN part.size > rules.max_backlog THEN format(' Split this batch of %s.', part.size) ELSE '' END, '1');
            ELSIF own IS NOT NULL THEN  -- in place of those that it had, since a savepoint or a conflict may have left some unused
                PERFORM runlane.draw(part.tenant, 'places', writer::text, 0,
                    places - coalesce((SELECT b.debt FROM runlane.bucket_of(part.tenant, 'places', writer::text) b), 0));
            END IF;
        END IF;
        IF part.whole AND rules.enqueues_per_second IS NOT NULL THEN
            PERFORM runlane.meter(
                part.tenant, 'enqueues', '', rules.enqueues_per_second, part.size, format('Tenant %L', part.tenant));
        ELSIF part.session IS NOT NULL AND rules.session_enqueues_per_second IS NOT NULL THEN
            PERFORM runlane.meter(part.tenant, 'session', part.session, rules.session_enqueues_per_second, part.size,
                format('Session %L', part.session));
        END IF;
    END LOOP;
END $$;

-- The arguments of `admit_once`, as the caller's transaction sees them. Its last statement has given it an id, so there
-- is no `writer` only if that committed by itself.
CREATE FUNCTION runlane.admission_request(tasks json) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    writer bigint := pg_current_xact_id_if_assigned()::text;
BEGIN
    tasks := (SELECT json_agg(a) FROM runlane.additions(tasks) a);
    RETURN json_build_object('tasks', tasks::text, 'writer', writer, 'own', (
        SELECT json_object_agg(n.tenant, (SELECT count(*) FROM runlane.task_row t WHERE runlane.is_counted(t, n.tenant, writer, writer)))
        FROM (SELECT DISTINCT * FROM json_to_recordset(tasks) AS x (tenant text)) n)::text);
END $$;

-- `admit` for a batch that the caller's transaction has yet to write, so that no task shows it to have been charged.
-- An empty bucket named after its first task does, in case the reply is lost. Retention deletes it with other idle ones.
CREATE FUNCTION runlane.admit_once(tasks json, writer bigint, own json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    first json := tasks -> 0;
BEGIN
    INSERT INTO runlane.bucket (tenant, kind, name, drawn_at)
    VALUES (first ->> 'tenant', 'admitted', first ->> 'id', clock_timestamp()) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM runlane.admit(tasks, writer, own);
    END IF;
END $$;

-- How many more of a tenant's tasks (of one name, if given) a limit lets start, once `leaving` have ended.
CREATE FUNCTION runlane.left_under_limit(of_tenant text, of_name text, at_once integer, rate float8, leaving uuid[])
RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    RETURN least(
        CASE WHEN at_once IS NOT NULL THEN at_once - runlane.count_leased(of_tenant, of_name, leaving) END,
        CASE WHEN rate IS NOT NULL THEN floor(least(greatest(rate, 1), 1e9) - coalesce((
            SELECT runlane.debt_now(b, rate) FROM runlane.bucket_of(of_tenant, 'starts', of_name) b), 0)) END);
END $$;

-- The same under a lock, less those `taken` earlier in this poll; null if another worker is deciding that.
CREATE FUNCTION runlane.allowance(
    of_tenant text, of_name text, at_once integer, rate float8, leaving uuid[], taken runlane.outbox[]
) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM runlane.bucket b WHERE b.tenant = of_tenant AND b.kind = 'claims') THEN
        PERFORM runlane.lock_bucket(of_tenant, 'claims');
    END IF;
    -- Workers visit tenants in different orders, so waiting here could deadlock.
    PERFORM FROM runlane.bucket b WHERE b.tenant = of_tenant AND b.kind = 'claims' FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    RETURN greatest(runlane.left_under_limit(of_tenant, of_name, at_once, rate, leaving)
        - (SELECT count(*) FROM unnest(taken) o WHERE o.tenant = of_tenant AND o.name = coalesce(of_name, o.name)), 0);
END $$;

CREATE FUNCTION runlane.set_tenant_policies(policies json, removed text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    named text[] := ARRAY(SELECT p ->> 'tenant' FROM json_array_elements(policies) p);
    counted text[] := ARRAY(SELECT p.tenant FROM runlane.tenant_policy p WHERE p.max_backlog IS NOT NULL);
BEGIN
    LOCK runlane.tenant_policy IN SHARE ROW EXCLUSIVE MODE;
    DELETE FROM runlane.tenant_policy p WHERE p.tenant = ANY (named || removed);
    INSERT INTO runlane.tenant_policy SELECT * FROM json_populate_recordset(NULL::runlane.tenant_policy, policies);
    -- A new backlog limit counts the tasks that were there before it, and looks out for those that have yet to commit.
    counted := ARRAY(
        SELECT p.tenant FROM runlane.tenant_policy p WHERE p.max_backlog IS NOT NULL AND p.tenant <> ALL (counted));
    IF counted <> '{}' THEN
        INSERT INTO runlane.bucket (tenant, kind, name, drawn_at, writers)
        SELECT unnest(counted), 'latecomers', '', clock_timestamp(), '{(,)}'::int8multirange
        ON CONFLICT (tenant, kind, name, draws) DO UPDATE SET writers = excluded.writers, drawn_at = excluded.drawn_at;
        PERFORM runlane.unpack(ARRAY(
            SELECT o.task_id FROM runlane.outbox o WHERE o.tenant = ANY (counted) AND o.ticket IS NOT NULL));
        UPDATE runlane.task_row t SET counted_by = pg_current_xact_id()::text::bigint
        WHERE t.tenant = ANY (counted) AND t.ended_at IS NULL AND t.counted_by IS NULL;
    END IF;
    PERFORM runlane.wake_workers();
END $$;
