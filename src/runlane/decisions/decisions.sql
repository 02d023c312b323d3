-- Decisions: their policies, records, outcomes and labels.

CREATE FUNCTION runlane.decision_revision() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT max(p.revision) FROM runlane.decision_policy p), 0);
END $$;

-- Writers go one at a time, so revisions commit in order and whoever has read one has read all before it.
CREATE FUNCTION runlane.store_decision_policies(seen bigint, versions json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE runlane.decision_policy IN SHARE ROW EXCLUSIVE MODE;
    IF runlane.decision_revision() <> seen THEN
        PERFORM runlane.refuse('conflict', 'Someone else changed the decision points meanwhile.');
    END IF;
    INSERT INTO runlane.decision_policy (point, version, revision, mode, policy, applied_at)
    SELECT v.point, v.version, seen + 1, v.mode, v.policy::json, clock_timestamp()
    FROM json_to_recordset(versions) AS v (point text, version integer, mode text, policy text);
END $$;

-- The switch for all points, which is stored as a point with no name.
CREATE FUNCTION runlane.switch_decisions(to_mode text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE runlane.decision_policy IN SHARE ROW EXCLUSIVE MODE;
    INSERT INTO runlane.decision_policy (point, version, revision, mode, applied_at)
    SELECT '', count(*) + 1, runlane.decision_revision() + 1, to_mode, clock_timestamp()
    FROM runlane.decision_policy p WHERE p.point = '';
END $$;

-- What a process has buffered. These outcomes are of decisions that no run acts on.
CREATE FUNCTION runlane.store_decisions(records json, outcomes json, examples json, drops json) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runlane.decision SELECT * FROM json_populate_recordset(NULL::runlane.decision, records)
    ON CONFLICT DO NOTHING;
    INSERT INTO runlane.decision_outcome (decision_id, outcome, at, flagged)
    SELECT o.decision_id, o.outcome, clock_timestamp(), o.flagged
    FROM json_to_recordset(outcomes) AS o (decision_id uuid, outcome text, flagged boolean) ON CONFLICT DO NOTHING;
    INSERT INTO runlane.decision_example (decision_id, point, tenant, question, state, at)
    SELECT e.decision_id, e.point, e.tenant, e.question::json, e.state::json, clock_timestamp()
    FROM json_to_recordset(examples) AS e (decision_id uuid, point text, tenant text, question text, state text)
    ON CONFLICT DO NOTHING;
    INSERT INTO runlane.decision_drop (id, point, policy_version, tenant, count, at)
    SELECT d.*, clock_timestamp()
    FROM json_to_recordset(drops) AS d (id uuid, point text, policy_version integer, tenant text, count bigint)
    ON CONFLICT DO NOTHING;
END $$;

-- The outcomes that steps or runs' endings carry as `decided`. The caller holds the tasks' locks, and has checked the
-- fences: a former owner's, in `refused`, write nothing (promise 5). A cancelled run acts on nothing.
CREATE FUNCTION runlane.conclude_decisions(carriers json, refused bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runlane.decision_outcome (decision_id, outcome, at, task_id, fence, flagged)
    SELECT o.decision_id, CASE WHEN t.state = 'cancelled' THEN 'not_applied' ELSE o.outcome END, now(),
        c.id, c.fence, o.flagged AND t.state <> 'cancelled'
    FROM json_to_recordset(carriers) AS c (id uuid, fence bigint, decided json)
    CROSS JOIN json_to_recordset(c.decided) AS o (decision_id uuid, outcome text, flagged boolean)
    JOIN runlane.task_row t ON t.id = ANY (ARRAY[c.id])
    WHERE c.fence <> ALL (coalesce(refused, '{}'))
    ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION runlane.clear_flag(wanted uuid, person text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.decision_outcome o
    SET cleared_at = coalesce(o.cleared_at, clock_timestamp()), cleared_by = coalesce(o.cleared_by, person)
    WHERE o.decision_id = wanted AND o.flagged;
    IF NOT FOUND THEN
        PERFORM runlane.refuse('not found', format('There is no flagged decision %s.', wanted));
    END IF;
END $$;

-- A notice's subject, if the newest labelled answers that `d`'s version enforced are wrong more often than it allows.
-- One wrong answer alone is no measurement. With no tenant, all count.
CREATE FUNCTION runlane.excess_error(d runlane.decision, of_tenant text) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'tenant', coalesce(of_tenant, 'runlane'), 'point', d.point, 'version', d.policy_version,
        'labels', m.labels, 'wrong', m.wrong, 'max_error', p.bound)
    FROM (
        SELECT count(*), count(*) FILTER (WHERE newest.wrong) FROM (
            SELECT l.label::jsonb <> x.suggestion::jsonb AS wrong
            FROM runlane.decision_label l, LATERAL (SELECT * FROM runlane.decision WHERE id = l.decision_id OFFSET 0) x
            WHERE l.point = d.point AND (l.tenant = of_tenant) IS NOT FALSE AND x.policy_version = d.policy_version
              AND x.mode = 'enforce' AND x.status = 'decided' AND x.probabilities IS NOT NULL
            ORDER BY x.at DESC LIMIT 200) newest
    ) m (labels, wrong), (
        SELECT (v.policy ->> 'max_error')::numeric FROM runlane.decision_policy v
        WHERE (v.point, v.version) = (d.point, d.policy_version)
    ) p (bound)
    WHERE m.wrong >= 2 AND m.wrong > p.bound * m.labels
$$;

-- A null `answer` takes the label away. The label that puts a point past its bound raises a notice, and changes no policy.
CREATE FUNCTION runlane.label_decision(wanted uuid, answer json, person text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    d runlane.decision;
    within text[];
    subject json;
BEGIN
    SELECT * INTO d FROM runlane.decision x WHERE x.id = wanted FOR KEY SHARE;  -- against retention
    IF NOT FOUND THEN
        PERFORM runlane.refuse('not found', format('There is no decision %s.', wanted));
    END IF;
    -- One label at a time, so that exactly one crosses the bound.
    PERFORM FROM runlane.decision_policy p WHERE (p.point, p.version) = (d.point, d.policy_version) FOR NO KEY UPDATE;
    within := ARRAY(SELECT t FROM unnest(ARRAY[d.tenant, NULL]) t WHERE runlane.excess_error(d, t) IS NULL);
    DELETE FROM runlane.decision_label l WHERE l.decision_id = wanted;
    INSERT INTO runlane.decision_label (decision_id, point, tenant, label, labelled_by, at)
    SELECT wanted, d.point, d.tenant, answer, person, clock_timestamp() WHERE answer IS NOT NULL;
    SELECT e INTO subject FROM unnest(within) t, runlane.excess_error(d, t) e WHERE e IS NOT NULL ORDER BY t NULLS LAST;
    IF FOUND THEN
        PERFORM runlane.raise_notices('decision.inaccurate', ARRAY[subject]);
    END IF;
END $$;

-- A task's records stay for as long as it does, so that no review is left without its record, and labelled ones for as
-- long as their labels. Gives the last key that it looked at, or null at the end.
CREATE FUNCTION runlane.prune_decisions(after text[], cutoff timestamptz, batch integer) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    old uuid[];
    reached text[];
BEGIN
    SELECT array_agg(d.id) FILTER (WHERE d.at < runlane.cutoff_of(d.tenant)
            AND NOT EXISTS (SELECT FROM runlane.task t WHERE t.id = d.task_id OFFSET 0)),
        ARRAY[runlane.iso(max(d.at)), (array_agg(d.id ORDER BY d.at, d.id))[batch]::text]
    INTO old, reached FROM (
        SELECT x.at, x.id, x.task_id, x.tenant FROM runlane.decision x
        WHERE (x.at, x.id) > (coalesce(after[1], '-infinity')::timestamptz, after[2]::uuid) AND x.at < cutoff
        ORDER BY x.at, x.id LIMIT batch) d;
    PERFORM FROM runlane.decision d WHERE d.id = ANY (old) FOR UPDATE;  -- waits for a label that is being given
    old := ARRAY(SELECT unnest(old) EXCEPT SELECT l.decision_id FROM runlane.decision_label l WHERE l.decision_id = ANY (old));
    DELETE FROM runlane.decision_outcome WHERE decision_id = ANY (old);
    DELETE FROM runlane.decision_example WHERE decision_id = ANY (old);
    DELETE FROM runlane.decision WHERE id = ANY (old);
    RETURN CASE WHEN reached[2] IS NOT NULL THEN reached END;
END $$;

-- What goes by its own age: kept inputs with no label, counts of drops, and outcomes whose record was never written.
-- Gives null once there is no more.
CREATE FUNCTION runlane.prune_decision_remains(cutoff timestamptz, batch integer) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    inputs uuid[] := ARRAY(
        SELECT e.decision_id FROM runlane.decision_example e WHERE e.at < cutoff AND e.at < runlane.cutoff_of(e.tenant)
          AND NOT EXISTS (SELECT FROM runlane.decision_label l WHERE l.decision_id = e.decision_id OFFSET 0) LIMIT batch);
    drops uuid[] := ARRAY(
        SELECT d.id FROM runlane.decision_drop d WHERE d.at < cutoff AND d.at < runlane.cutoff_of(d.tenant) LIMIT batch);
    orphans uuid[] := ARRAY(
        SELECT o.decision_id FROM runlane.decision_outcome o
        WHERE o.at < runlane.cutoff_of('')
          AND NOT EXISTS (SELECT FROM runlane.decision d WHERE d.id = o.decision_id OFFSET 0) LIMIT batch);
BEGIN
    DELETE FROM runlane.decision_example WHERE decision_id = ANY (inputs);
    DELETE FROM runlane.decision_drop WHERE id = ANY (drops);
    DELETE FROM runlane.decision_outcome WHERE decision_id = ANY (orphans);
    RETURN CASE WHEN batch IN (cardinality(inputs), cardinality(drops), cardinality(orphans)) THEN '{}'::text[] END;
END $$;
