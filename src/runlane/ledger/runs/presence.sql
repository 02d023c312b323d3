-- A dead process's connection closes long before its leases end. So each worker holds a shared advisory lock on a
-- connection of its own, and one whose lock has been free for two seconds is taken for dead.
-- A restart of the database frees every lock and says nothing of the workers. Their rows lapse with it: a crash empties
-- the unlogged table, and any other restart changes the server's start time.

CREATE FUNCTION runlane.presence_lock(worker text) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended('runlane.presence ' || worker, 0)
$$;

CREATE FUNCTION runlane.announce_presence(claimant text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('idle_session_timeout', '0', false), pg_advisory_lock_shared(runlane.presence_lock(claimant));
    INSERT INTO runlane.presence (worker, server_started_at) VALUES (claimant, pg_postmaster_start_time())
    ON CONFLICT (worker) DO UPDATE SET server_started_at = excluded.server_started_at, missed_at = NULL;
    DELETE FROM runlane.presence WHERE ctid = ANY (ARRAY(
        SELECT p.ctid FROM runlane.presence p WHERE p.server_started_at <> pg_postmaster_start_time()
        FOR UPDATE SKIP LOCKED));
END $$;

-- The workers that are taken for dead. None of them can announce itself again until this transaction ends.
CREATE FUNCTION runlane.departed() RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    absent text[] := ARRAY(
        SELECT p.worker FROM runlane.presence p
        WHERE p.server_started_at = pg_postmaster_start_time()
          AND pg_try_advisory_xact_lock(runlane.presence_lock(p.worker)));
BEGIN
    IF absent = '{}' THEN
        RETURN absent;
    END IF;
    UPDATE runlane.presence p SET missed_at = clock_timestamp() WHERE p.worker = ANY (absent) AND p.missed_at IS NULL;
    RETURN ARRAY(
        SELECT p.worker FROM runlane.presence p WHERE p.worker = ANY (absent) AND p.missed_at <= runlane.from_now(-2));
END $$;

-- Once its runs are recovered a worker is forgotten, so one that lives on without this connection loses no more.
CREATE FUNCTION runlane.forget_departed(workers text[]) RETURNS void LANGUAGE sql AS $$
    WITH forgotten AS (
        DELETE FROM runlane.presence p
        WHERE p.worker = ANY (workers) AND NOT EXISTS (SELECT FROM runlane.leased() t WHERE t.worker = p.worker)
        RETURNING p.worker
    )
    UPDATE runlane.worker w SET alive_until = least(w.alive_until, clock_timestamp())
    FROM forgotten WHERE w.id = forgotten.worker
$$;
