-- Follows a statement in its transaction, and logs it unless it only read. `outcome` is that statement's row.
-- A subject with no tenant is an id in the table that the action is named after.
CREATE FUNCTION runlane.log_change(change json, outcome json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    refused jsonb := CASE WHEN (change ->> 'may_refuse')::boolean THEN (outcome -> 'reply')::jsonb END;
    c record;
    s record;
BEGIN
    IF pg_current_xact_id_if_assigned() IS NULL OR jsonb_typeof(refused) = 'array' AND refused <> '[]' THEN
        RETURN;
    END IF;
    SELECT * INTO c FROM json_to_record(change) AS x (actor text, token_id uuid, action text, request uuid);
    FOR s IN SELECT it ->> 0 AS id, it ->> 1 AS tenant, it ->> 2 AS detail FROM json_array_elements(change -> 'subjects') it
    LOOP
        CONTINUE WHEN refused ?| ARRAY[s.id, s.detail];
        IF s.tenant IS NULL THEN
            EXECUTE format('SELECT tenant FROM runlane.%I WHERE id = $1', split_part(c.action, '.', 1))
            INTO s.tenant USING s.id::uuid;
        END IF;
        INSERT INTO runlane.audit_entry (at, tenant, actor, token_id, database_role, action, subject, detail, request)
        SELECT clock_timestamp(), s.tenant, coalesce(c.actor, session_user), c.token_id, session_user, c.action, s.id,
            s.detail, c.request
        WHERE s.tenant IS NOT NULL ON CONFLICT DO NOTHING;
    END LOOP;
END $$;
