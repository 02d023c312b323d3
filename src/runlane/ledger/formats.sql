-- Ids and moments, in the forms that Python gives them.

-- The least UUID of version 7 for a moment.
CREATE FUNCTION runlane.first_id_at(moment timestamptz) RETURNS uuid LANGUAGE sql STABLE AS $$
    SELECT rpad(lpad(to_hex(greatest(floor(extract(epoch FROM moment) * 1000), 0)::bigint), 12, '0') || '70008', 32, '0')::uuid
$$;

-- True if the time in an id is over 4 s from a moment, and else null, which takes no room in a row.
CREATE FUNCTION runlane.is_skewed(id uuid, moment timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT nullif(abs(('x' || encode(uuid_send(id), 'hex'))::bit(48)::bigint - 1000 * date_part('epoch', moment)) > 4000, false)
$$;

CREATE FUNCTION runlane.iso(moment timestamptz) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT replace(to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), '.000000', '')
$$;

-- UUID version 7, as `schemas/ids.py` makes them, so that tasks are listed in the order of their making.
CREATE FUNCTION runlane.new_id() RETURNS uuid LANGUAGE sql AS $$
    SELECT (lpad(to_hex(micros / 1000), 12, '0') || '7' || lpad(to_hex(micros % 1000 * 4096 / 1000), 3, '0')
        || right(replace(gen_random_uuid()::text, '-', ''), 16))::uuid
    FROM (SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) now (micros)
$$;

-- As the indexes on `task_row` and `outbox` spell them.
CREATE FUNCTION runlane.hashed(name text) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$ SELECT hashtextextended(name, 0) $$;

-- For a task's `waiting` or `unknown` entries, in the words of their indexes. The key would read its whole journal.
CREATE FUNCTION runlane.task_of(s runlane.step) RETURNS uuid LANGUAGE sql IMMUTABLE AS $$ SELECT coalesce(s.task_id, s.task_id) $$;

CREATE FUNCTION runlane.lane_key(queue text, tenant text, name text, isolated boolean) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(queue, hashtextextended(tenant, hashtextextended(name, isolated::integer)))
$$;
