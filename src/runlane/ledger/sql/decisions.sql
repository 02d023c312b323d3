-- Decisions: their policies, records and outcomes.

CREATE FUNCTION runlane.decision_revision() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT max(p.revision) FROM runlane.decision_policy p), 0);
END $$;

-- Writers take turns, so revisions commit in order and whoever has read one has read all before it.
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
    JOIN runlane.task t ON t.id = ANY (ARRAY[c.id])
    WHERE c.fence <> ALL (coalesce(refused, '{}'))
    ON CONFLICT DO NOTHING;
END $$;

-- `store_steps`, for a batch in which some steps are decisions.
CREATE FUNCTION runlane.store_decided_steps(entries json) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    stopped json := runlane.store_steps(entries);
BEGIN
    PERFORM runlane.conclude_decisions(
        entries, ARRAY(SELECT s.key::bigint FROM json_each_text(stopped) s WHERE s.value = 'lost'));
    RETURN stopped;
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

-- One bounded batch from each table. Gives the rows deleted.
CREATE FUNCTION runlane.prune_decisions(older_than float8, batch integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    horizon timestamptz := runlane.from_now(-older_than);
    old uuid[] := ARRAY(SELECT d.id FROM runlane.decision d WHERE d.at < horizon LIMIT batch FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM runlane.decision d WHERE d.id = ANY (old);
    -- An outcome or example goes with its record, or by its own age if the record was never written.
    old := old || ARRAY(
        SELECT o.decision_id FROM runlane.decision_outcome o WHERE o.at < horizon
          AND NOT EXISTS (SELECT FROM runlane.decision d WHERE d.id = o.decision_id) AND o.decision_id <> ALL (old)
        LIMIT batch FOR UPDATE SKIP LOCKED);
    DELETE FROM runlane.decision_outcome o WHERE o.decision_id = ANY (old);
    DELETE FROM runlane.decision_example e WHERE e.decision_id = ANY (old || ARRAY(
        SELECT x.decision_id FROM runlane.decision_example x WHERE x.at < horizon LIMIT batch FOR UPDATE SKIP LOCKED));
    WITH gone AS (
        DELETE FROM runlane.decision_drop d WHERE d.id = ANY (ARRAY(
            SELECT x.id FROM runlane.decision_drop x WHERE x.at < horizon LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING d.id
    )
    SELECT old || array_agg(gone.id) INTO old FROM gone;
    RETURN cardinality(old);
END $$;
