-- A copy is not the original. The server alone cannot tell a physical copy from a restart or a failover, and the
-- address alone cannot tell one from a second name. So either may change, but not both at once.

-- A dump's restore or a template gives other oids. A restart, a promotion and `pg_upgrade` keep them.
CREATE FUNCTION runlane.place() RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'oids', ARRAY[(SELECT oid FROM pg_database WHERE datname = current_database()), to_regclass('runlane.original')::oid],
        'cluster', system_identifier::text, 'major', current_setting('server_version_num')::integer / 10000,
        'started', extract(epoch FROM pg_postmaster_start_time()))
    FROM pg_control_system()
$$;

-- Null for the original, and else why this is a copy. `local_port` is given for a server on the caller's own machine.
-- With `moved`, the caller knows that the original has come to this address.
CREATE FUNCTION runlane.recognise(given text[], local_port integer, moved boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    o runlane.original := (SELECT x FROM runlane.original x WHERE x.single);
    here jsonb := runlane.place();
    why text;
BEGIN
    -- Its socket and its port are one address, for a role that may see what they lead to.
    IF local_port = current_setting('port')::integer AND coalesce(host(inet_server_addr()), '::1') IN ('::1', '127.0.0.1') THEN
        given := given || ARRAY(SELECT setting || ':' || local_port FROM pg_settings WHERE name = 'data_directory');
    END IF;
    why := CASE
        WHEN o.place = '{}' AND NOT moved THEN 'unproven'
        WHEN o.place -> 'oids' <> here -> 'oids' THEN 'restored'
        WHEN o.place -> 'cluster' <> here -> 'cluster' AND o.place -> 'major' >= here -> 'major' THEN 'restored'
        WHEN o.place <> here AND NOT (moved OR o.addresses && given) THEN 'elsewhere' END;
    IF o.id IS NOT NULL THEN  -- no reader should wait for a standby that is away, and any later commit carries this along
        SET LOCAL synchronous_commit = local;
    END IF;
    IF current_setting('transaction_read_only')::boolean OR NOT has_table_privilege('runlane.original', 'UPDATE') THEN
        RETURN why;
    ELSIF why IS NOT NULL THEN
        UPDATE runlane.original SET refused = (given || refused)[:200] WHERE single AND NOT refused @> given;
    ELSIF (o.place = here AND o.addresses @> given) IS NOT TRUE THEN
        UPDATE runlane.original SET id = coalesce(id, right(gen_random_uuid()::text, 12)), place = here, refused = '{}',
            addresses = (given || ARRAY(SELECT a FROM unnest(addresses) a WHERE a <> ALL (given)))[:200]
        WHERE single;
    END IF;
    RETURN why;
END $$;

-- Makes this the original, or with a `new_id` a ledger of its own.
CREATE FUNCTION runlane.declare_ledger(new_id text, force boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    o runlane.original;
BEGIN
    SELECT * INTO o FROM runlane.original WHERE single FOR UPDATE;
    IF new_id <> o.id THEN
        IF o.place = runlane.place() AND NOT force THEN
            PERFORM runlane.refuse('conflict', 'This ledger is the original, as far as runlane can tell. Check the URL. '
                'If it is a copy all the same, use --force.');
        END IF;
        DELETE FROM runlane.identity;  -- the name is the original's
    END IF;
    UPDATE runlane.original SET id = coalesce(new_id, id), place = runlane.place(), refused = '{}',
        addresses = CASE WHEN place = runlane.place() THEN addresses ELSE refused END
    WHERE single;
    PERFORM runlane.on_restored();
END $$;
