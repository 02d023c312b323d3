-- A person's answer to an approval.

-- The run that awaits it `live` has lost its lease, and no sweep has withdrawn it yet.
CREATE FUNCTION runlane.has_lost_its_asker(a runlane.approval) RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM runlane.task_row t WHERE t.id = a.task_id AND t.lease_until <= clock_timestamp())
        AND EXISTS (
            SELECT FROM runlane.step s WHERE runlane.task_of(s) = a.task_id AND s.status = 'waiting'
            AND s.awaits ->> 'approval' = a.id::text AND s.awaits -> 'live' IS NOT NULL)
$$;

-- The caller holds the lock of the task that asks, and wakes it.
CREATE FUNCTION runlane.answer_approval(wanted uuid, person text, approves boolean, remark text, given json DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    a runlane.approval;
    verdict text := CASE WHEN approves THEN 'approved' ELSE 'rejected' END;
BEGIN
    SELECT * INTO a FROM runlane.approval x WHERE x.id = wanted FOR NO KEY UPDATE;
    given := CASE WHEN approves THEN coalesce(given, a.proposed) END;
    IF NOT FOUND THEN
        PERFORM runlane.refuse('not found', format('There is no approval %s.', wanted));
    ELSIF person <> ALL (a.approvers) THEN
        PERFORM runlane.refuse('invalid', format(
            '%L may not answer approval %s. Its approvers are: %s.', person, a.id, array_to_string(a.approvers, ', ')),
            'person');
    ELSIF approves AND person = a.barred THEN
        PERFORM runlane.refuse(
            'invalid', format('%L created this task, so someone else must approve it.', person), 'person');
    ELSIF a.status IN ('pending', 'approved') AND given::jsonb <> a.value::jsonb
        AND EXISTS (SELECT FROM runlane.approval_answer w WHERE w.approval_id = a.id)
    THEN
        PERFORM runlane.refuse('conflict', format('Approval %s was already approved with another value.', a.id)
            || CASE WHEN a.status = 'pending' THEN ' Approve that same value, or reject it.' ELSE '' END);
    ELSIF a.status = verdict THEN
        RETURN;
    ELSIF a.status = 'withdrawn' THEN
        PERFORM runlane.refuse('conflict', format(
            'Approval %s was withdrawn: its task has ended, or no longer asks for this.', a.id));
    ELSIF a.status IN ('approved', 'rejected') THEN
        PERFORM runlane.refuse('conflict', format(
            'Approval %s was already %s by %s.', a.id, a.status, runlane.approval_value(a.id) ->> 'by'));
    ELSIF a.status = 'expired' OR a.expires_at <= clock_timestamp() THEN
        PERFORM runlane.refuse('conflict', format('Approval %s has expired.', a.id));
    ELSIF runlane.has_lost_its_asker(a) THEN
        PERFORM runlane.refuse('conflict', format('The run that asked for approval %s was lost.', a.id));
    ELSIF given IS NOT NULL THEN  -- the front door checks only a value that has been edited
        PERFORM runlane.refuse('invalid', format('Approval %s asks for a value, which needs %s.', a.id, string_agg(quote_literal(f), ', ')))
        FROM json_array_elements_text(a.value_schema -> 'required') f WHERE given -> f IS NULL HAVING count(*) > 0;
    END IF;

    INSERT INTO runlane.approval_answer (approval_id, by, approved, tenant, note, answered_at)
    VALUES (a.id, person, approves, a.tenant, remark, clock_timestamp()) ON CONFLICT DO NOTHING;
    UPDATE runlane.approval x SET value = given WHERE x.id = a.id AND given IS NOT NULL;
    IF NOT approves OR (SELECT count(*) FROM runlane.approval_answer w WHERE w.approval_id = a.id) >= a.quorum THEN
        UPDATE runlane.approval x SET status = verdict, decided_at = clock_timestamp() WHERE x.id = a.id;
    END IF;
END $$;

CREATE FUNCTION runlane.answer_approvals(answers json) RETURNS TABLE (n bigint) LANGUAGE plpgsql AS $$
DECLARE
    asking uuid[] := ARRAY(
        SELECT a.task_id FROM runlane.approval a
        WHERE a.id = ANY (ARRAY(SELECT x.id FROM json_to_recordset(answers) AS x (id uuid))));
BEGIN
    PERFORM runlane.lock_tasks(asking);
    PERFORM runlane.expire(asking);
    PERFORM runlane.answer_approval(x.id, x.person, x.approves, x.remark, x.value::json)
    FROM json_to_recordset(answers) AS x (id uuid, person text, approves boolean, remark text, value text);
    PERFORM runlane.wake(VARIADIC asking);
    PERFORM runlane.wake_workers();
END $$;
