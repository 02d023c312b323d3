-- A promoted replica may have missed the last fences, which workers still hold. So a server's first claim moves the
-- sequence on, and other claims wait for it here. It goes by the clock, since the replica may have missed such a move too.
-- If the sequence is ahead of the clock, the clock still sets the length of the move, so no two servers make the same one.
CREATE FUNCTION runlane.enter_epoch() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    nanoseconds bigint;
    most_missed constant bigint := 2 ^ 32;
BEGIN
    IF EXISTS (SELECT FROM runlane.epoch e WHERE e.server_started_at = pg_postmaster_start_time()) THEN
        RETURN;
    END IF;
    INSERT INTO runlane.epoch (server_started_at) VALUES (pg_postmaster_start_time()) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        nanoseconds := extract(epoch FROM clock_timestamp() - '2026-01-01 00:00Z') * 1000000000;
        DELETE FROM runlane.epoch e WHERE e.server_started_at <> pg_postmaster_start_time();
        UPDATE runlane.epoch SET fence = (
            SELECT setval('runlane.fence', greatest(nanoseconds, f.last_value + most_missed + abs(nanoseconds) % most_missed))
            FROM runlane.fence f);
    END IF;
END $$;
