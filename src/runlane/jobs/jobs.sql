-- Jobs as declared. A null removes one.

CREATE FUNCTION runlane.store_jobs(jobs json) RETURNS void LANGUAGE sql AS $$
    DELETE FROM runlane.job j WHERE json_typeof(jobs -> j.id) = 'null';
    INSERT INTO runlane.job SELECT * FROM json_each(jobs) j WHERE json_typeof(j.value) = 'object'
    ON CONFLICT (id) DO UPDATE SET spec = excluded.spec;
$$;

CREATE FUNCTION runlane.declared_tasks__jobs() RETURNS SETOF text LANGUAGE sql STABLE AS $$ SELECT j.id FROM runlane.job j $$;

CREATE FUNCTION runlane.more_delivery_facts__jobs(t runlane.task_row) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('job', (SELECT j.spec FROM runlane.job j WHERE j.id = t.name))
$$;
