-- Where decisions join the core's transactions and its metrics.

CREATE FUNCTION runlane.claim_facts__decisions(ids uuid[], tenants text[], creators text[])
RETURNS TABLE (task_id uuid, name text, value jsonb) LANGUAGE sql STABLE AS $$
    SELECT NULL::uuid, 'policies', to_jsonb(max(p.revision)) FROM runlane.decision_policy p HAVING max(p.revision) > 0
$$;

-- Here and below, a search of the text is far cheaper than parsing it again.
CREATE FUNCTION runlane.on_settled__decisions(outcomes json, refused bigint[]) RETURNS void LANGUAGE sql AS $$
    SELECT CASE WHEN strpos(outcomes::text, '"decided":') > 0 THEN runlane.conclude_decisions(outcomes, refused) END
$$;

CREATE FUNCTION runlane.on_steps_stored__decisions(entries json, stopped json) RETURNS void LANGUAGE sql AS $$
    SELECT CASE WHEN strpos(entries::text, '"decided":') > 0
        THEN runlane.conclude_decisions(entries, runlane.lost_fences(stopped)) END
$$;

CREATE FUNCTION runlane.lost_fences(stopped json) RETURNS bigint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT s.key::bigint FROM json_each_text(stopped) s WHERE s.value = 'lost')
$$;

CREATE FUNCTION runlane.on_erased__decisions(ids uuid[]) RETURNS void LANGUAGE sql AS $$
    WITH made AS (
        UPDATE runlane.decision SET input_digest = NULL, detail = NULL WHERE task_id = ANY (ids) OR id = ANY (ids) RETURNING id)
    DELETE FROM runlane.decision_example WHERE decision_id = ANY (ARRAY(SELECT id FROM made))
$$;

-- An input that was kept outside a task goes by its decision's id.
CREATE FUNCTION runlane.more_remains__decisions(of_tenant text) RETURNS TABLE (id uuid, tenant text, session text)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(d.task_id, d.id), d.tenant, d.session
    FROM runlane.decision_example e JOIN runlane.decision d ON d.id = e.decision_id WHERE e.tenant = coalesce(of_tenant, e.tenant)
$$;

CREATE FUNCTION runlane.retention_stages__decisions(current text, after text[], cutoff timestamptz, batch integer)
RETURNS TABLE (stage text, reached text[]) LANGUAGE sql AS $$
    VALUES ('decisions', CASE WHEN current = 'decisions' THEN runlane.prune_decisions(after, cutoff, batch) END),
        ('decision remains', CASE WHEN current = 'decision remains' THEN runlane.prune_decision_remains(cutoff, batch) END)
$$;

-- Failure, agreement and duration mean what they do in `runlane decisions report`, but that no label counts here.
CREATE FUNCTION runlane.count_decisions() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.count_up(d.tenant, c.name, c.labels, sum(c.amount))
    FROM added d,
        LATERAL (SELECT d.status <> 'decided' OR d.probabilities IS NOT NULL) provider (asked),
        LATERAL (VALUES
            ('decisions', ARRAY[d.point, d.mode, d.status], 1, true),
            ('decision_failures', ARRAY[d.point, coalesce(d.reason, d.status)], 1, asked AND d.probabilities IS NULL),
            ('decision_comparisons', ARRAY[d.point, coalesce(d.suggestion::jsonb = d.baseline::jsonb, false)::text], 1,
                asked AND d.status = 'decided' AND d.baseline IS NOT NULL),
            ('decision_seconds', ARRAY[d.point], d.latency_ms / 1000, asked AND NOT d.cached),
            ('decision_bucket', ARRAY[d.point, coalesce((
                SELECT min(b)::text FROM unnest(runlane.duration_buckets()) b WHERE b * 1000 >= d.latency_ms), '+Inf')],
                1, asked AND NOT d.cached)
        ) c (name, labels, amount, applies)
    WHERE c.applies GROUP BY d.tenant, c.name, c.labels;
    RETURN NULL;
END $$;

CREATE TRIGGER count_decisions AFTER INSERT ON runlane.decision REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION runlane.count_decisions();

CREATE FUNCTION runlane.count_dropped_decisions() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM runlane.count_up(NEW.tenant, 'decisions_dropped', ARRAY[NEW.point], NEW.count);
    RETURN NULL;
END $$;

CREATE TRIGGER count_dropped AFTER INSERT ON runlane.decision_drop
FOR EACH ROW EXECUTE FUNCTION runlane.count_dropped_decisions();
