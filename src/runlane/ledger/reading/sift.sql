-- Finds the tasks that match any mix of filters, newest first.
--
-- Each filter that has an index offers its next ids. The offer that reaches furthest back is that of the rarest filter,
-- so its tasks are the ones that are checked against all. What has no index, such as a search, is only checked.

-- A row for each tag, and one for the failures. Like those of pages.sql, the scans can use one index only.
CREATE FUNCTION runlane.offers(
    tenants text[], tags text[], of_cause text, has_failed boolean, before uuid, most integer
) RETURNS SETOF uuid[] LANGUAGE plpgsql STABLE SET enable_sort = off SET enable_incremental_sort = off AS $$
DECLARE
    of_tag text;
BEGIN
    FOREACH of_tag IN ARRAY coalesce(tags, '{}') LOOP
        RETURN NEXT ARRAY(SELECT o.task_id FROM unnest(tenants) own, LATERAL (
            SELECT g.task_id FROM runlane.tag g WHERE g.tenant = own AND (g.name, g.task_id) < (of_tag, before) AND g.name >= of_tag
            ORDER BY g.name DESC, g.task_id DESC LIMIT most) o ORDER BY 1 DESC LIMIT most);
    END LOOP;
    IF of_cause IS NOT NULL THEN
        RETURN NEXT ARRAY(SELECT o.task_id FROM unnest(tenants) own, LATERAL (
            SELECT f.task_id FROM runlane.failure f
            WHERE f.tenant = own AND (f.cause, f.task_id) < (of_cause, before) AND f.cause >= of_cause
            ORDER BY f.cause DESC, f.task_id DESC LIMIT most) o ORDER BY 1 DESC LIMIT most);
    ELSIF has_failed THEN
        RETURN NEXT ARRAY(SELECT o.task_id FROM unnest(tenants) own, LATERAL (
            SELECT f.task_id FROM runlane.failure f WHERE (f.tenant, f.task_id) < (own, before) AND f.tenant >= own
            ORDER BY f.tenant DESC, f.task_id DESC LIMIT most) o ORDER BY 1 DESC LIMIT most);
    END IF;
END $$;

-- The latest failures in a span of time, of one tenant or of all.
CREATE FUNCTION runlane.latest_failures(of_tenant text, since timestamptz, until timestamptz, most integer)
RETURNS SETOF runlane.failure LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
BEGIN
    RETURN QUERY SELECT o.* FROM unnest(runlane.tenants_meant(of_tenant)) own, LATERAL (
        SELECT * FROM runlane.failure f
        WHERE f.tenant = own AND f.failed_at >= coalesce(since, '-infinity') AND f.failed_at < coalesce(until, 'infinity')
        ORDER BY f.failed_at DESC LIMIT most) o
    ORDER BY o.failed_at DESC LIMIT most;
END $$;

CREATE FUNCTION runlane.tenants_meant(of_tenant text) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN of_tenant IS NULL THEN runlane.few_tenants(1000000000) ELSE ARRAY[of_tenant] END
$$;

-- The time in an id is that of a client's clock, or of a slot, which a backfill fires much later. These tasks were made in
-- a span of time, and their ids may say otherwise. It gives those from `oldest` on and before `before`, newest first.
CREATE FUNCTION runlane.skewed_tasks(of_tenant text, since timestamptz, until timestamptz, oldest uuid, before uuid)
RETURNS uuid[] LANGUAGE plpgsql STABLE SET enable_sort = off SET enable_incremental_sort = off AS $$
BEGIN
    since := coalesce(since, '-infinity');
    until := coalesce(until, 'infinity');
    RETURN ARRAY(SELECT s.id FROM unnest(runlane.tenants_meant(of_tenant)) own, LATERAL (
        (SELECT t.id FROM runlane.task_row t
         WHERE t.skewed AND t.tenant = own AND t.created_at BETWEEN since AND until AND t.id >= oldest AND t.id < before
         ORDER BY t.created_at OFFSET 0)
        UNION ALL
        (SELECT o.task_id FROM runlane.outbox o
         WHERE o.skewed AND o.tenant = own AND o.offered_at BETWEEN since AND until AND o.task_id >= oldest AND o.task_id < before
         ORDER BY o.offered_at OFFSET 0)) s ORDER BY 1 DESC);
END $$;

-- What a search reads, in the form that its pattern expects. See search.py.
CREATE FUNCTION runlane.searched(words text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN octet_length(words) = length(words) THEN words
        ELSE replace(replace(normalize(words, NFKC), 'ß', 'ss'), 'ẞ', 'ss') END
$$;

-- It stops once it has `most`, or has checked `budget`. `reached` is the id to go on before, or null at the end.
CREATE FUNCTION runlane.sift(wanted json, before uuid, most integer, budget integer, OUT ids uuid[], OUT reached uuid)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    skew constant interval := '5 s';  -- more than `is_skewed` allows
    no_id constant uuid := repeat('0', 32);
    few constant integer := 2000;
    w record;
    tenants text[];
    has_failed boolean;
    made_before timestamptz;
    oldest uuid;  -- only tasks that are `skewed` can match outside these two
    newest uuid;
    is_ahead boolean;
    listed uuid[];  -- all that can match, if one filter leaves so few that no order is needed
    offer uuid[];
    best uuid[];
    step integer := least(most, budget, 1001);
BEGIN
    SELECT * INTO w FROM json_to_record(wanted) AS x (
        tenant text, states text[], name text, session text, parent_id uuid, tags text[], cause text, pattern text,
        since timestamptz, until timestamptz, failed_since timestamptz, failed_until timestamptz, has_failed boolean,
        is_narrowed boolean, search text, reader text);
    has_failed := w.has_failed OR num_nonnulls(w.cause, w.failed_since, w.failed_until) > 0;
    tenants := CASE WHEN w.tenant IS NOT NULL OR w.tags IS NOT NULL OR has_failed THEN runlane.tenants_meant(w.tenant)
        WHEN w.is_narrowed THEN runlane.few_tenants() END;
    oldest := CASE WHEN w.since IS NULL THEN no_id ELSE runlane.first_id_at(w.since - skew) END;
    made_before := least(w.until, w.failed_until);
    newest := CASE WHEN made_before IS NOT NULL THEN runlane.first_id_at(made_before + skew) END;
    reached := coalesce(before, repeat('f', 32)::uuid);
    ids := '{}';
    IF w.parent_id IS NOT NULL THEN
        listed := ARRAY(SELECT t.id FROM runlane.task_row t WHERE t.parent_id = w.parent_id);
    ELSIF num_nonnulls(w.failed_since, w.failed_until) > 0 THEN
        listed := ARRAY(SELECT f.task_id FROM runlane.latest_failures(w.tenant, w.failed_since, w.failed_until, few + 1) f);
        listed := CASE WHEN cardinality(listed) <= few THEN listed END;
    END IF;
    WHILE reached IS NOT NULL AND (budget > 0 OR reached = oldest) AND cardinality(ids) < most LOOP
        best := NULL;
        is_ahead := listed IS NULL AND (reached > newest) IS TRUE;
        IF listed IS NULL AND NOT is_ahead AND reached <= oldest THEN
            listed := runlane.skewed_tasks(w.tenant, w.since, made_before, no_id, reached);
        END IF;
        IF is_ahead THEN
            best := runlane.skewed_tasks(w.tenant, w.since, made_before, newest, reached);
        ELSIF listed IS NOT NULL THEN
            best := ARRAY(SELECT id FROM unnest(listed) id WHERE id < reached ORDER BY id DESC);
        ELSE
            FOR offer IN SELECT runlane.offers(tenants, w.tags, w.cause, has_failed, reached, step) LOOP
                best := CASE WHEN best IS NULL OR offer[step] IS NULL OR offer[step] < best[step] THEN offer ELSE best END;
            END LOOP;
        END IF;
        IF best IS NULL AND tenants IS NULL THEN
            best := ARRAY(
                SELECT t.id FROM runlane.task t WHERE t.id < reached AND t.id > oldest AND (t.state = ANY (w.states)
                    AND t.name = coalesce(w.name, t.name) AND (w.session IS NULL OR t.session = w.session)) IS TRUE
                ORDER BY t.id DESC LIMIT step);
        ELSIF best IS NULL OR listed IS NULL AND NOT is_ahead AND w.is_narrowed AND best[step] > oldest AND cardinality(tenants) <= 100 THEN
            offer := ARRAY(  -- that of the state, the name and the session
                SELECT unnest(runlane.task_page(own, w.states, w.name, w.session, reached, step, oldest))
                FROM unnest(tenants) own ORDER BY 1 DESC LIMIT step);
            best := CASE WHEN (offer[step] >= best[step]) IS TRUE THEN best ELSE offer END;
        END IF;
        ids := ids || ARRAY(
            SELECT c FROM unnest(best) c, LATERAL (
                SELECT x.*, CASE WHEN w.pattern IS NOT NULL THEN concat_ws(chr(1), x.name, x.session, x.key,
                    left(CASE WHEN w.reader IS NULL OR x.created_by = w.reader THEN x.error ELSE split_part(x.error, ': ', 1) END, 500),
                    CASE WHEN length(w.search) >= 8 THEN x.id END,  -- a shorter one, such as 404, is in many by chance
                    CASE WHEN pg_column_size(x.args) <= 2000 AND (w.reader IS NULL OR x.created_by = w.reader) THEN x.args END
                ) END AS words FROM runlane.task x WHERE x.id = c LIMIT 1) t
            WHERE (c > oldest OR listed IS NOT NULL)
              AND t.tenant = coalesce(w.tenant, t.tenant) AND t.state = ANY (w.states) AND t.name = coalesce(w.name, t.name)
              AND (w.session IS NULL OR t.session = w.session)
              AND t.created_at >= coalesce(w.since, '-infinity') AND t.created_at < coalesce(w.until, 'infinity')
              AND (w.tags IS NULL OR w.tags <@ ARRAY(SELECT g.name::text FROM runlane.tag g WHERE g.task_id = c))
              AND (has_failed IS NOT TRUE OR (
                  SELECT f.cause = coalesce(w.cause, f.cause) AND f.failed_at >= coalesce(w.failed_since, '-infinity')
                      AND f.failed_at < coalesce(w.failed_until, 'infinity')
                  FROM runlane.failure f WHERE f.task_id = c))
              AND (w.pattern IS NULL OR runlane.searched(t.words) ~ w.pattern)
            LIMIT most - cardinality(ids));
        reached := coalesce(ids[most], CASE WHEN is_ahead THEN newest WHEN listed IS NOT NULL THEN NULL
            WHEN best[step] > oldest THEN best[step] WHEN w.since IS NOT NULL THEN oldest END);
        CONTINUE WHEN is_ahead;
        budget := budget - step;
        step := least(4 * step, budget, 1001);
    END LOOP;
END $$;
