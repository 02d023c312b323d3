-- The core's extension points. To extend one, define a function with the same arguments and result, named after the
-- hook and its owner, such as `on_settled__mine`. `migrate` replaces the body here with calls of them all: see
-- routines.py. They run in the core's transaction and under its locks. For a change to a row, use a trigger.

-- A poll has settled these `Outcome`s, except those whose fences are `refused`.
CREATE FUNCTION runlane.on_settled(outcomes json, refused bigint[]) RETURNS void LANGUAGE sql AS $$ SELECT NULL::void $$;

-- These tasks have succeeded. That is the hot path, so this is called only while `success_watchers` has a row.
CREATE FUNCTION runlane.on_succeeded(ids uuid[]) RETURNS void LANGUAGE sql AS $$ SELECT NULL::void $$;

CREATE FUNCTION runlane.success_watchers() RETURNS SETOF text LANGUAGE sql STABLE AS $$ SELECT '' LIMIT 0 $$;

-- These `Entry`s are stored, except those of the fences that `stopped` maps to `lost`.
CREATE FUNCTION runlane.on_steps_stored(entries json, stopped json) RETURNS void LANGUAGE sql AS $$ SELECT NULL::void $$;

-- The ids are sorted. `failed` are those of `ended` that did not succeed.
CREATE FUNCTION runlane.on_children_ended(parent uuid, ended uuid[], failed uuid[]) RETURNS void
LANGUAGE sql AS $$ SELECT NULL::void $$;

-- It may refuse.
CREATE FUNCTION runlane.on_session_resuming(of_tenant text, session_name text) RETURNS void
LANGUAGE sql AS $$ SELECT NULL::void $$;

-- Has a row if work under way has reserved a part of a budget that this charge needs. The task's budgets are locked.
CREATE FUNCTION runlane.reserved_from(t runlane.task_row, charge jsonb) RETURNS SETOF text
LANGUAGE sql AS $$ SELECT '' LIMIT 0 $$;

-- Slots have fired these tasks, given as `insert_tasks` took them.
CREATE FUNCTION runlane.on_slots_fired(tasks json) RETURNS void LANGUAGE sql AS $$ SELECT NULL::void $$;

CREATE FUNCTION runlane.on_slots_succeeded(slots runlane.slot[]) RETURNS void LANGUAGE sql AS $$ SELECT NULL::void $$;

CREATE FUNCTION runlane.on_schedule_renamed(of_tenant text, was text, becomes text) RETURNS void
LANGUAGE sql AS $$ SELECT NULL::void $$;

-- The ids are sorted.
CREATE FUNCTION runlane.on_tasks_deleted(ids uuid[]) RETURNS void LANGUAGE sql AS $$ SELECT NULL::void $$;

-- These tasks are to be deleted on request. It deletes what they stand for, and gives the tasks that go with each.
CREATE FUNCTION runlane.on_erasing(roots uuid[]) RETURNS TABLE (root uuid, id uuid)
LANGUAGE sql AS $$ SELECT roots[1], roots[1] LIMIT 0 $$;

-- These have been. It erases the copies of their values that `on_tasks_deleted` leaves to their own age.
CREATE FUNCTION runlane.on_erased(ids uuid[]) RETURNS void LANGUAGE sql AS $$ SELECT NULL::void $$;

-- The ids for which `on_erased` has something to erase, whether or not a task has the id. A null tenant is all of them.
CREATE FUNCTION runlane.more_remains(of_tenant text) RETURNS TABLE (id uuid, tenant text, session text)
LANGUAGE sql STABLE AS $$ SELECT NULL::uuid, '', '' LIMIT 0 $$;

-- A restored ledger has been declared the original, or a ledger of its own. It has forgotten all since its backup.
CREATE FUNCTION runlane.on_restored() RETURNS void LANGUAGE sql AS $$ SELECT NULL::void $$;

-- The test clock brings every timer nearer by `span`.
CREATE FUNCTION runlane.on_skip_ahead(span interval) RETURNS void LANGUAGE sql AS $$ SELECT NULL::void $$;

-- The `facts` of the claims on these tasks. A row with no task is for all of them.
CREATE FUNCTION runlane.claim_facts(ids uuid[], tenants text[], creators text[])
RETURNS TABLE (task_id uuid, name text, value jsonb) LANGUAGE sql STABLE AS $$ SELECT NULL::uuid, '', '0'::jsonb LIMIT 0 $$;

-- The names of tasks that the ledger itself declares, whether or not a worker has served them yet.
CREATE FUNCTION runlane.declared_tasks() RETURNS SETOF text LANGUAGE sql STABLE AS $$ SELECT '' LIMIT 0 $$;

-- Further kinds of entry that a retry and a review treat as steps.
CREATE FUNCTION runlane.step_kinds() RETURNS SETOF text LANGUAGE sql STABLE AS $$ SELECT '' LIMIT 0 $$;

-- The oldest work that keeps a schedule busy after its slot's own task has ended.
CREATE FUNCTION runlane.live_work(of_tenant text, of_schedule text) RETURNS TABLE (id uuid, slot timestamptz)
LANGUAGE sql STABLE AS $$ SELECT NULL::uuid, now() LIMIT 0 $$;

-- The larger work that a slot's task began, whose end counts in the place of the task's. `state` is the task's state that
-- is most like it, and `fate` says the rest of the sentence "Fired on time; its ...".
CREATE FUNCTION runlane.work_begun_by(t runlane.task_row) RETURNS TABLE (state text, fate text)
LANGUAGE sql STABLE AS $$ SELECT '', '' LIMIT 0 $$;

-- The ids of what still needs a task that has ended. Retention keeps it while there is one.
CREATE FUNCTION runlane.references_to(t runlane.task_row) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$ SELECT t.id LIMIT 0 $$;

-- Further stages of retention, a row for each. The `current` one deletes a batch of what is older than `cutoff` and than
-- its tenant's `cutoff_of`. It gives the place that it `reached`, which comes back as `after`, or null when it is done.
CREATE FUNCTION runlane.retention_stages(current text, after text[], cutoff timestamptz, batch integer)
RETURNS TABLE (stage text, reached text[]) LANGUAGE sql AS $$ SELECT '', after LIMIT 0 $$;

-- Further facts for `why`: about any task, and about the delivery of one that is queued.
CREATE FUNCTION runlane.more_task_facts(t runlane.task_row) RETURNS jsonb LANGUAGE sql STABLE AS $$ SELECT '{}'::jsonb $$;

CREATE FUNCTION runlane.more_delivery_facts(t runlane.task_row) RETURNS jsonb LANGUAGE sql STABLE AS $$ SELECT '{}'::jsonb $$;

-- Further figures for the metrics. A null tenant is all of them.
CREATE FUNCTION runlane.more_figures(of_tenant text) RETURNS jsonb LANGUAGE sql STABLE AS $$ SELECT '{}'::jsonb $$;
