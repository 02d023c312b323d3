-- How many envelopes each channel has unacknowledged: from their publication until their runs' outcomes are committed.
-- A null tenant is all of them.
CREATE FUNCTION runlane.unacknowledged(of_tenant text) RETURNS TABLE (tenant text, session text, size bigint)
LANGUAGE sql STABLE AS $$
    SELECT u.tenant, coalesce(u.session, ''), count(*) FROM (
        SELECT o.tenant, o.session FROM runlane.outbox o
        WHERE o.publications IS NOT NULL AND o.published_at IS NOT NULL AND o.tenant = coalesce(of_tenant, o.tenant)
        UNION ALL
        SELECT t.tenant, t.session FROM runlane.leased() t
        WHERE t.tenant = coalesce(of_tenant, t.tenant)
          AND t.worker IN (SELECT r.worker FROM runlane.receiver r)
    ) u GROUP BY 1, 2
$$;
