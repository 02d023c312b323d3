-- A rate is a bucket of debt, which time pays off.

CREATE FUNCTION runlane.debt_now(b runlane.bucket, rate float8) RETURNS float8 LANGUAGE sql AS $$
    SELECT greatest(b.debt - rate * extract(epoch FROM clock_timestamp() - b.drawn_at)::float8, 0)
$$;

-- Each draw changes a bucket's key, so that the index has its live version before those that an old snapshot keeps.
CREATE FUNCTION runlane.bucket_of(of_tenant text, of_kind text, of_name text) RETURNS SETOF runlane.bucket
LANGUAGE sql STABLE AS $$
    SELECT * FROM runlane.bucket b WHERE (b.tenant, b.kind, b.name) = (of_tenant, of_kind, of_name) ORDER BY b.draws DESC LIMIT 1
$$;

-- So a tenant's `admissions` and its `claims` each take turns at a bucket that nothing is drawn from.
CREATE FUNCTION runlane.lock_bucket(of_tenant text, of_kind text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runlane.bucket (tenant, kind, name, drawn_at) VALUES (of_tenant, of_kind, '', clock_timestamp())
    ON CONFLICT (tenant, kind, name, draws) DO UPDATE SET debt = 0 WHERE false;
END $$;

-- Under one of those locks. Gives the debt that the bucket had before.
CREATE FUNCTION runlane.draw(of_tenant text, of_kind text, of_name text, rate float8, units float8) RETURNS float8
LANGUAGE plpgsql AS $$
DECLARE
    owed float8;
BEGIN
    UPDATE runlane.bucket b SET debt = runlane.debt_now(b, rate) + units, drawn_at = clock_timestamp(), draws = b.draws + 1
    WHERE (b.tenant, b.kind, b.name) = (of_tenant, of_kind, of_name)
      AND b.draws = (SELECT x.draws FROM runlane.bucket_of(of_tenant, of_kind, of_name) x)
    RETURNING b.debt - units INTO owed;
    IF NOT FOUND THEN
        INSERT INTO runlane.bucket (tenant, kind, name, debt, drawn_at)
        VALUES (of_tenant, of_kind, of_name, units, clock_timestamp()) ON CONFLICT DO NOTHING;
    END IF;
    RETURN coalesce(owed, 0);
END $$;

-- A bucket holds one second's worth. A larger batch passes once it is full, and later calls wait off the rest.
CREATE FUNCTION runlane.meter(of_tenant text, of_kind text, of_name text, rate float8, units float8, whose text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    room float8 := greatest(rate, 1);
    excess float8 := runlane.draw(of_tenant, of_kind, of_name, rate, units) + least(units, room) - room;
BEGIN
    IF excess > 1e-9 THEN
        PERFORM runlane.refuse(
            'rate limited', format('%s may enqueue %s tasks a second.', whose, rate), (excess / rate)::text);
    END IF;
END $$;
