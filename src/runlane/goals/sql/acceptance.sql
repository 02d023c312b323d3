-- Managed JSON acceptance: requirements, the versions published to their slots, and the checks that bind the two.
-- The content's syntax and size are checked before it gets here.

CREATE FUNCTION runlane.refuse_version_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = format('Version %s is immutable.', OLD.id);
END $$;

CREATE TRIGGER immutable_version BEFORE UPDATE OF goal_id, slot, generation, id, sha256, content ON runlane.goal_version
FOR EACH ROW EXECUTE FUNCTION runlane.refuse_version_change();

CREATE FUNCTION runlane.latest_version(of_goal uuid, of_slot text) RETURNS SETOF runlane.goal_version
LANGUAGE sql STABLE AS $$
    SELECT * FROM runlane.goal_version x WHERE x.goal_id = of_goal AND x.slot = of_slot ORDER BY x.generation DESC LIMIT 1
$$;

CREATE FUNCTION runlane.is_intact(v runlane.goal_version) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT encode(sha256(convert_to(v.content, 'UTF8')), 'hex') = v.sha256
$$;

CREATE FUNCTION runlane.describe_version(v runlane.goal_version) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'id', v.id, 'slot', v.slot, 'generation', v.generation, 'sha256', v.sha256, 'size', octet_length(v.content),
        'task_id', v.task_id, 'account', v.account, 'published_at', v.published_at, 'expires_at', v.expires_at)
$$;

-- Each requirement as it stands at `moment`. A binding is never stored as valid: it is judged anew at each reading,
-- so nothing that voids it has to remember to.
CREATE FUNCTION runlane.goal_bindings(g runlane.goal, moment timestamptz) RETURNS TABLE (
    key text, revision bigint, slot text, fields text[], generation integer, version_id uuid, sha256 text,
    checked_at timestamptz, status text, reason text
) LANGUAGE sql STABLE AS $$
    SELECT r.key, r.revision, r.slot, r.fields, coalesce(v.generation, 0), v.id, v.sha256, c.checked_at, judged.status,
        format('Requirement %L: ', r.key) || CASE judged.status
            WHEN 'empty' THEN format('nothing is published in the slot %L.', r.slot)
            WHEN 'expired' THEN format('version %s of %L has expired. Publish again.', v.generation, r.slot)
            WHEN 'corrupt' THEN format('version %s of %L fails its digest. Publish again.', v.generation, r.slot)
            WHEN 'unchecked' THEN 'it has not been checked.'
            WHEN 'requirement_edited' THEN 'it was edited after its check. Check it again.'
            WHEN 'goal_edited' THEN 'the goal was edited after its check. Check it again.'
            WHEN 'superseded' THEN format('version %s of %L is newer than its check. Check it again.', v.generation, r.slot)
            WHEN 'incomplete' THEN format('version %s of %L has no value for %s.', v.generation, r.slot,
                (SELECT string_agg(quote_literal(f), ', ') FROM unnest(c.missing) f)) END
    FROM runlane.goal_requirement r
    LEFT JOIN runlane.latest_version(g.id, r.slot) v ON true
    LEFT JOIN runlane.goal_check c ON c.goal_id = g.id AND c.key = r.key,
    LATERAL (
        SELECT CASE
            WHEN v.id IS NULL THEN 'empty'
            WHEN v.expires_at <= moment THEN 'expired'
            WHEN NOT runlane.is_intact(v) OR c.version_id = v.id AND c.sha256 <> v.sha256 THEN 'corrupt'
            WHEN c.key IS NULL THEN 'unchecked'
            WHEN c.revision <> r.revision THEN 'requirement_edited'
            WHEN c.goal_revision <> g.revision THEN 'goal_edited'
            WHEN c.version_id <> v.id THEN 'superseded'
            WHEN c.missing <> '{}' THEN 'incomplete'
            ELSE 'bound' END
        OFFSET 0) judged (status)  -- so that a version is hashed once
    WHERE r.goal_id = g.id ORDER BY r.key
$$;

-- There is no routine that removes a requirement: once required, it cannot be switched off.
CREATE FUNCTION runlane.set_requirement(
    wanted uuid, caller jsonb, request uuid, of_key text, expected bigint, in_slot text, with_fields text[]
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    most constant integer := 8;
    g runlane.goal := runlane.locked_goal(wanted, caller);
    stored bigint := coalesce(
        (SELECT r.revision FROM runlane.goal_requirement r WHERE r.goal_id = wanted AND r.key = of_key), 0);
BEGIN
    IF runlane.admit_goal_request(g, request) THEN
        IF stored <> expected THEN
            PERFORM runlane.refuse('conflict', format(
                'Requirement %L is at revision %s, not %s. Read it again before you edit it.', of_key, stored, expected));
        ELSIF stored = 0 AND (SELECT count(*) FROM runlane.goal_requirement r WHERE r.goal_id = wanted) >= most THEN
            PERFORM runlane.refuse('invalid', format('Goal %s has %s requirements, which is the limit.', wanted, most));
        END IF;
        INSERT INTO runlane.goal_requirement (goal_id, key, tenant, revision, slot, fields)
        VALUES (wanted, of_key, g.tenant, stored + 1, in_slot, with_fields)
        ON CONFLICT (goal_id, key) DO UPDATE SET
            revision = excluded.revision, slot = excluded.slot, fields = excluded.fields;
        PERFORM runlane.note_goal(g, 'required', jsonb_build_object(
            'key', of_key, 'revision', stored + 1, 'slot', in_slot, 'fields', with_fields, 'by', caller -> 'account'),
            request);
    END IF;
    RETURN (SELECT to_json(b) FROM runlane.goal_bindings(g, clock_timestamp()) b WHERE b.key = of_key);
END $$;

-- `version_id` makes a repeat harmless, after a lost reply or in a replay.
CREATE FUNCTION runlane.publish_version(
    wanted uuid, caller jsonb, version_id uuid, to_slot text, expected integer, body text
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal(wanted, caller);
    slots text[] := ARRAY(SELECT DISTINCT r.slot FROM runlane.goal_requirement r WHERE r.goal_id = wanted ORDER BY 1);
    latest integer := coalesce((SELECT x.generation FROM runlane.latest_version(wanted, to_slot) x), 0);
    moment timestamptz := clock_timestamp();
    v runlane.goal_version;
BEGIN
    SELECT * INTO v FROM runlane.goal_version x WHERE x.goal_id = wanted AND x.id = version_id;
    IF FOUND THEN
        RETURN runlane.describe_version(v);
    END IF;
    PERFORM runlane.require_live_goal(g);
    IF to_slot <> ALL (slots) THEN
        PERFORM runlane.refuse('invalid', format('No requirement of goal %s names the slot %L. Its slots are: %s.',
            wanted, to_slot, coalesce(nullif(array_to_string(slots, ', '), ''), 'none')));
    ELSIF latest <> expected THEN
        PERFORM runlane.refuse('conflict', format(
            'The slot %L is at generation %s, not %s. Read it again before you publish.', to_slot, latest, expected));
    ELSIF (SELECT count(*) FROM runlane.goal_version x WHERE x.goal_id = wanted) >= g.max_versions THEN
        PERFORM runlane.refuse('conflict', format(
            'Goal %s has %s versions, which is its max_versions. It can still be checked and completed.', wanted, g.max_versions));
    END IF;
    INSERT INTO runlane.goal_version (
        goal_id, slot, generation, id, tenant, sha256, content, task_id, account, published_at, expires_at)
    VALUES (wanted, to_slot, latest + 1, version_id, g.tenant, encode(sha256(convert_to(body, 'UTF8')), 'hex'), body,
        (caller ->> 'task')::uuid, caller ->> 'account', moment, moment + interval '24 hours')
    RETURNING * INTO v;
    RETURN runlane.describe_version(v);
END $$;

-- The caller names a requirement, and the revision and the generation that it saw. The verdict is the ledger's own.
-- A run that has not looked at the slot names no generation. One that `may_replay` its check has the verdict kept.
CREATE FUNCTION runlane.check_requirement(
    wanted uuid, caller jsonb, of_key text, seen_revision bigint, seen_generation integer, may_replay boolean
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    g runlane.goal := runlane.locked_goal(wanted, caller);
    r runlane.goal_requirement;
    v runlane.goal_version;
    present text[];
    t runlane.task_row := (SELECT x FROM runlane.task_row x WHERE x.id = (caller ->> 'task')::uuid);
    -- A replay skips what a finished step saw, and so may name an older generation than it did at first.
    earlier runlane.step := (
        SELECT s FROM runlane.step s WHERE may_replay AND (s.task_id, s.kind, s.name, s.voided) = (t.id, 'check', of_key, 0)
          AND s.occurrence >= seen_generation ORDER BY s.occurrence LIMIT 1);
    verdict json;
BEGIN
    PERFORM runlane.require_live_goal(g);
    SELECT * INTO r FROM runlane.goal_requirement x WHERE x.goal_id = wanted AND x.key = of_key;
    IF NOT FOUND THEN
        PERFORM runlane.refuse('not found', format('Goal %s has no requirement %L.', wanted, of_key));
    END IF;
    SELECT * INTO v FROM runlane.latest_version(wanted, r.slot);
    IF seen_revision <> r.revision OR seen_generation <> coalesce(v.generation, 0) THEN
        IF earlier.attempt < t.attempt THEN  -- a replay, of a check that was in time when it was made
            RETURN earlier.value;
        END IF;
        PERFORM runlane.refuse('conflict', format(
            'Requirement %L is now at revision %s, and its slot at generation %s. Read them again before you check.',
            of_key, r.revision, coalesce(v.generation, 0)));
    ELSIF v.expires_at > clock_timestamp() AND runlane.is_intact(v) THEN
        present := ARRAY(
            SELECT m.key FROM json_each(v.content::json) m WHERE m.key = ANY (r.fields) AND json_typeof(m.value) <> 'null');
        INSERT INTO runlane.goal_check (
            goal_id, key, tenant, goal_revision, revision, version_id, sha256, missing, checked_at)
        VALUES (wanted, of_key, g.tenant, g.revision, r.revision, v.id, v.sha256,
            ARRAY(SELECT f FROM unnest(r.fields) f WHERE f <> ALL (present)), clock_timestamp())
        ON CONFLICT (goal_id, key) DO UPDATE SET
            goal_revision = excluded.goal_revision, revision = excluded.revision, version_id = excluded.version_id,
            sha256 = excluded.sha256, missing = excluded.missing, checked_at = excluded.checked_at;
    END IF;
    verdict := (SELECT to_json(b) FROM runlane.goal_bindings(g, clock_timestamp()) b WHERE b.key = of_key);
    IF may_replay AND earlier.task_id IS NULL THEN
        PERFORM runlane.note_done(t, 'check', of_key, seen_generation, verdict);
    END IF;
    RETURN verdict;
END $$;
