-- Approvals. Answering, expiring and withdrawing one all hold its task's lock, so exactly one of them wins.

CREATE FUNCTION runlane.request_approval(t runlane.task, awaits json, request json, expiry timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runlane.approval (
        id, task_id, tenant, name, details, digest, approvers, quorum, barred, requested_at, expires_at)
    SELECT (awaits ->> 'approval')::uuid, t.id, t.tenant, r.name, r.details::json, awaits ->> 'digest', r.approvers,
        r.quorum, CASE WHEN NOT r.allow_creator THEN t.created_by END, clock_timestamp(), expiry
    FROM json_to_record(request) AS r (name text, details text, approvers text[], quorum integer, allow_creator boolean);
END $$;

-- One whose time has run out has been shown as expired since then, and stays so.
CREATE FUNCTION runlane.withdraw_approvals(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    UPDATE runlane.approval a
    SET status = CASE WHEN a.expires_at <= moment THEN 'expired' ELSE 'withdrawn' END,
        decided_at = least(a.expires_at, moment)
    WHERE a.id = ANY (ids) AND (a.status = 'pending') IS TRUE;
END $$;

-- What the handler is told, or null while the approval is pending.
CREATE FUNCTION runlane.approval_value(wanted uuid) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runlane.approval a SET status = 'expired', decided_at = a.expires_at
    WHERE a.id = wanted AND (a.status = 'pending' AND a.expires_at <= clock_timestamp()) IS TRUE;
    RETURN (
        SELECT json_build_object('id', a.id, 'digest', a.digest, 'status', a.status, 'by', last.by, 'note', last.note)
        FROM runlane.approval a LEFT JOIN LATERAL (
            SELECT w.by, w.note FROM runlane.approval_answer w
            WHERE w.approval_id = a.id AND a.status IN ('approved', 'rejected') ORDER BY w.answered_at DESC LIMIT 1
        ) last ON true
        WHERE a.id = wanted AND a.status <> 'pending');
END $$;

CREATE FUNCTION runlane.answer_approval(wanted uuid, person text, approves boolean, remark text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    a runlane.approval;
    verdict text := CASE WHEN approves THEN 'approved' ELSE 'rejected' END;
    asking uuid := (SELECT x.task_id FROM runlane.approval x WHERE x.id = wanted);
BEGIN
    PERFORM runlane.lock_tasks(ARRAY[asking]);
    PERFORM runlane.expire(ARRAY[asking]);
    SELECT * INTO a FROM runlane.approval x WHERE x.id = wanted FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM runlane.refuse('not found', format('There is no approval %s.', wanted));
    ELSIF person <> ALL (a.approvers) THEN
        PERFORM runlane.refuse('invalid', format(
            '%L may not answer approval %s. Its approvers are: %s.', person, a.id, array_to_string(a.approvers, ', ')),
            'person');
    ELSIF approves AND person = a.barred THEN
        PERFORM runlane.refuse(
            'invalid', format('%L created this task, so someone else must approve it.', person), 'person');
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
    END IF;

    INSERT INTO runlane.approval_answer (approval_id, by, approved, tenant, note, answered_at)
    VALUES (a.id, person, approves, a.tenant, remark, clock_timestamp()) ON CONFLICT DO NOTHING;
    IF NOT approves OR (SELECT count(*) FROM runlane.approval_answer w WHERE w.approval_id = a.id) >= a.quorum THEN
        UPDATE runlane.approval x SET status = verdict, decided_at = clock_timestamp() WHERE x.id = a.id;
        PERFORM runlane.wake(a.task_id);
        PERFORM runlane.wake_workers();
    END IF;
END $$;
