"""What each hot statement reads does not grow with the backlog or the history. Rows and buffers are counted."""

from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import product

import pytest

from runlane import Budget, NewTask
from runlane.ledger.access import Scope
from runlane.ledger.approvals import operations as approvals
from runlane.ledger.audit import audit
from runlane.ledger.events import operations as events
from runlane.ledger.ops import Query, call, select
from runlane.ledger.slots import schedules as slots
from runlane.ledger.steps import journal
from runlane.ledger.tasks import enqueue
from runlane.platform.client import reviews as review_ops
from runlane.platform.client import schedules as schedule_ops
from runlane.platform.client import tasks as task_ops
from runlane.platform.features import parts
from runlane.schemas.ids import new_id
from runlane.schemas.options import task_row
from tests.support.lane import approval, approval_id, entry, join, outcome, signal, sleep
from tests.support.reused import EMPTY_EVERY_TABLE
from tests.support.tables import metadata

pytestmark = pytest.mark.breaks_the_ledger

DEPTH = 2500
NOW = datetime.now(UTC)

_READ_SO_FAR = """
SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
    + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) AS rows,
    (SELECT sum(heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read) FROM pg_statio_user_tables) AS buffers
"""

# Five deep piles of tasks, and a journal for each. The measured tasks have a higher priority than any of these.
_PILE_UP = f"""
SET LOCAL session_replication_role = replica;
WITH piled AS (
    INSERT INTO runlane.task_row (id, tenant, session, name, key, state, priority, ticket, place, attempt, due_at,
        deadline, created_at, joined_at, ended_at, parent_id, args)
    SELECT gen_random_uuid(), 'default', p.session, p.name, gen_random_uuid(), p.state, 0, n,
        CASE WHEN p.session = 'held' THEN nextval('runlane.ticket') END, 0,
        CASE WHEN p.state = 'waiting' THEN now() + interval '1 day' END, now() + interval '1 year', now(), now(),
        CASE WHEN p.state = 'succeeded' THEN now() END, gen_random_uuid(), '{{}}'
    FROM generate_series(1, {DEPTH}) n, (VALUES
        ('job', 'queued', NULL), ('job', 'queued', 'held'), ('unserved', 'queued', NULL), ('job', 'waiting', NULL),
        ('job', 'succeeded', 'line')) AS p (name, state, session)
    RETURNING *
), older AS (SELECT * FROM piled WHERE state <> 'queued'
), offered AS (
    INSERT INTO runlane.outbox (task_id, attempt, priority, isolated, queue, tenant, name)
    SELECT id, 1, 0, false, 'default', tenant, name FROM piled WHERE state = 'queued' AND session IS NULL
), runs AS (
    INSERT INTO runlane.past_run (task_id, attempt, id, tenant, ticket, worker, started_at)
    SELECT id, 1, ticket, tenant, ticket, 'gone', now() FROM older
), steps AS (
    INSERT INTO runlane.step (task_id, kind, name, occurrence, tenant, attempt, status, started_at)
    SELECT id, 'step', 'load', 1, tenant, 1, CASE state WHEN 'waiting' THEN 'waiting' ELSE 'unknown' END, now()
    FROM older
), approvals AS (
    INSERT INTO runlane.approval (id, task_id, tenant, name, details, digest, requested_at)
    SELECT id, id, tenant, 'refund', '1', '', now() FROM older
), signals AS (
    INSERT INTO runlane.signal (task_id, id, tenant, name, value, sent_at)
    SELECT id, id, tenant, 'go', '1', now() FROM older
), budgets AS (
    INSERT INTO runlane.budget (task_id, tenant, granted, limits, asks)
    SELECT id, tenant, '{{}}', '{{}}', false FROM older
)
INSERT INTO runlane.session (tenant, name) SELECT tenant, id FROM older
"""
_APPROVALS = f"""
INSERT INTO runlane.approval (id, tenant, status, name, details, digest, requested_at)
SELECT gen_random_uuid(), {{}}, 'refund', '1', '', now() FROM generate_series(1, {DEPTH})"""
_SCHEDULES = f"""
INSERT INTO runlane.schedule (
    id, tenant, removed_at, revision, origin, task, priority, args, timing, overlap, anchor, changed_at)
SELECT gen_random_uuid(), {{}}, 1, origin, task, 0, args, timing, overlap, now(), now()
FROM runlane.schedule, generate_series(1, {DEPTH}) WHERE id = 'report'"""
_PAST = f"""{_APPROVALS.format("'small', 'approved'")}; {_SCHEDULES.format("'small', now()")};
INSERT INTO runlane.slot (
    schedule_id, tenant, scheduled_fire_time, last_fire_time, count, outcome, policy_applied, recorded_at)
SELECT 'report', 'small', at, at, 1, 'fired', 'on_time', at
FROM generate_series(2, {DEPTH}) n, LATERAL (SELECT now() - n * interval '1 day') past (at)"""
_OF_ANOTHER_TENANT = "; ".join([_APPROVALS.format("'large', 'pending'"), _SCHEDULES.format("'large', NULL")])


class Meter:
    """A lane that is used from one thread has one connection, so its plans last and its counts can be flushed."""

    def __init__(self, lane, counts=_READ_SO_FAR):
        self.lane, self.counts = lane, counts
        self.costs = {}

    @contextmanager
    def __call__(self, statement):
        before = self._read_so_far()
        yield
        self.costs[statement] = {unit: int(total - before[unit]) for unit, total in self._read_so_far().items()}

    def _read_so_far(self):
        def read():
            yield Query("SELECT pg_stat_force_next_flush()")
            return (yield Query(self.counts))[0]

        return self.lane.run(read())


def keep_autovacuum_away(sql):
    """Its reads would be counted, and its statistics would replace those under test."""
    for table in metadata.sorted_tables:
        sql(f"ALTER TABLE {table.fullname} SET (autovacuum_enabled = off, vacuum_truncate = off)")


def mislead_the_planner(sql, tables, shortest):
    """Empties tables that were large, and rebuilds only their keys or only their other indexes."""
    sql("; ".join(f"DELETE FROM {table}" for table in tables))
    sql(f"ANALYZE {', '.join(tables)}")
    chosen = (
        "SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = ANY (%s::regclass[]) AND indisprimary = %s"
    )
    for (index,) in sql(chosen, tables, shortest == "key"):  # the index with the fewest levels seems the cheapest
        sql(f"REINDEX INDEX {index}")


def costs_of_a_days_work(lane, veteran):
    measuring, name = Meter(lane), new_id()
    options = [{"session": "line"}, {"session": "line"}, {"key": name}, {"budget": Budget(tokens=9)}, {}]
    rows = [task_row(NewTask("job", priority=1, **chosen), new_id()) for chosen in options]
    with measuring("enqueue"):
        lane.run(enqueue.insert(rows))
    with measuring("enqueue one plain task"):
        lane.run(enqueue.insert([task_row(NewTask("unserved", tenant="unlimited"), new_id())]))
    with measuring("enqueue a key again"):
        lane.run(enqueue.insert([rows[2] | {"id": new_id()}]))
    with measuring("claim"):
        first, asker, parent, listener = runs = lane.turn(room=5).claims
    with measuring("store steps"):
        assert not lane.run(journal.store([entry(run, name) for run in (*runs, veteran)]))
    with measuring("renew"):
        lane.renew()
    with measuring("idle sweep"):
        assert not lane.sweep().moved
    with measuring("spend"):
        assert lane.spend(parent, name, tokens=1) is lane.spend(veteran, name, tokens=1) is None
    with measuring("look at a wait"):
        lane.look(veteran, sleep(0, name))
    with measuring("spawn"):
        children = [lane.spawn(parent, child, priority=1) for child in "ab"]
    with measuring("suspend"):
        lane.suspend(asker, asked := approval())
        lane.suspend(parent, join(children, need=1))
        lane.suspend(listener, signal())
    with measuring("approve"):
        lane.run(approvals.approve(Scope(), approval_id(asked), by="auditor"))
    with measuring("signal"):
        lane.run(task_ops.signal(Scope(), listener.task_id, "go", 1))
    with measuring("claim an offered envelope"):
        child = lane.deliver(children[0], 1)
    with measuring("settle a child"):
        lane.settle(child)
    with measuring("fail"):
        lane.settle(first, "failed", backoff=1e-6)
    with measuring("sweep a timer"):
        assert lane.sweep().moved == 1
    runs = lane.turn(room=4).claims
    with measuring("replay"):
        assert name in lane.replayed(runs[0])
    with measuring("settle"):
        assert not lane.turn([outcome(run) for run in runs]).refused
    with measuring("cancel"):
        lane.run(task_ops.cancel(Scope(), rows[1]["id"]))
    with measuring("retry"):
        lane.run(task_ops.retry(Scope(), rows[1]["id"]))
    lane.run(task_ops.cancel(Scope(), rows[1]["id"]))
    with measuring("idle turn"):
        assert not lane.turn(room=5, only_isolated=True).claims
    return measuring.costs


@pytest.mark.parametrize(
    "statistics", ["none", "taken when empty", "drain, vacuum, burst", "drain, short outbox key, burst"]
)
def test_hot_statements_read_no_more_with_a_deep_backlog_and_a_long_history(client, lane, sql, statistics):
    keep_autovacuum_away(sql)
    tables = ", ".join(table.fullname for table in metadata.sorted_tables)
    if statistics.startswith("drain"):
        sql(_PILE_UP)
        sql(EMPTY_EVERY_TABLE)
    if "short outbox key" in statistics:  # in a table that seems empty, the index with the fewest levels wins
        sql(f"ANALYZE {tables}")
        sql("REINDEX INDEX runlane.outbox_pkey")
    elif statistics != "none":
        sql(f"VACUUM ANALYZE {tables}")
    lane.limit(max_running=100, enqueues_per_second=1e6, pause_after_failures=9, session_budget={"tokens": 10**6})
    lane.run(enqueue.insert([task_row(NewTask("job", session="held"), new_id())]))
    [veteran] = lane.claim()
    costs_of_a_days_work(lane, veteran)
    when_empty = costs_of_a_days_work(lane, veteran)

    sql(_PILE_UP)
    sql(
        "INSERT INTO runlane.step (task_id, kind, name, occurrence, tenant, attempt, status, started_at) "
        f"SELECT %s, 'step', 'round', n, 'default', 1, 'done', now() FROM generate_series(1, {DEPTH}) n",
        veteran.task_id,
    )
    lane.turn(room=1, only_isolated=True)  # a worker reads each row that arrives once, to learn its lane
    sql("SELECT pg_stat_force_next_flush()")
    measured = {"with the old plans": costs_of_a_days_work(lane, veteran)}
    lane.close()
    costs_of_a_days_work(lane, veteran)
    measured["with new plans"] = costs_of_a_days_work(lane, veteran)
    if statistics == "none":
        sql(f"ANALYZE {tables}")
        sql("SELECT pg_stat_force_next_flush()")
        costs_of_a_days_work(lane, veteran)
        measured["with fresh statistics"] = costs_of_a_days_work(lane, veteran)

    assert all(cost["buffers"] for cost in when_empty.values())
    grown = [
        f"{statement}, {plans}: {cost}, against {when_empty[statement]} when empty"
        for plans, costs in measured.items()
        for statement, cost in costs.items()
        # An index of this size is up to three levels deep, where an empty one has one.
        if cost["rows"] > when_empty[statement]["rows"] + 100
        or cost["buffers"] > 3 * when_empty[statement]["buffers"] + 10
    ]
    assert not grown, "\n".join(grown)


_TALL = ("step", "signal", "event", "listener", "tag", "failure")
# The long past of one task, and of the tables that it reads by another's side.
_LONG_PAST = f"""
WITH past AS (SELECT gen_random_uuid() AS id, n, '{{}}'::uuid AS task FROM generate_series(1, {DEPTH}) n
), steps AS (
    INSERT INTO runlane.step (task_id, kind, name, occurrence, tenant, attempt, status, started_at)
    SELECT task, 'step', 'round', n, 'default', 1, 'done', now() FROM past
    UNION ALL SELECT id, 'step', 'round', n, 'default', 1, status, now()
    FROM past, LATERAL (SELECT (ARRAY['waiting', 'unknown'])[n % 2 + 1]) chosen (status)
), signals AS (
    INSERT INTO runlane.signal (task_id, id, tenant, name, value, sent_at, consumed_at)
    SELECT CASE WHEN n % 2 = 0 THEN task ELSE id END, id, 'default', 'go', '1', now(),
        CASE WHEN n % 2 = 0 THEN now() END FROM past
), events AS (
    INSERT INTO runlane.event (id, tenant, name, key, started, published_at, committed_by)
    SELECT id, 'default', 'paid', id, jsonb_build_object(), now(), now() FROM past
), listeners AS (
    INSERT INTO runlane.listener (task_id, topic, match, shape, fields) SELECT id, n, n, n, ARRAY['id'] FROM past
), tags AS (
    INSERT INTO runlane.tag (task_id, name, tenant) SELECT id, 'urgent', 'default' FROM past
)
INSERT INTO runlane.failure SELECT id, 'default', 'job', 'cause', now() FROM past;
SELECT pg_stat_force_next_flush()
"""


@pytest.mark.parametrize("shortest", ["key", "other indexes"])
def test_a_lookup_keeps_to_its_own_index_after_a_vacuum_has_found_its_table_empty(client, lane, sql, shortest):
    def costs():
        measuring, name = Meter(lane), new_id()
        for what, operation in {
            "look at a wait": journal.look_at_waits(run, [signal(name=name)]),
            "look for doubts": call("has_unknown_effect", of_task=run.task_id),
            "publish with a key": events.publish(Scope(), "paid", key=name),
            "read tags": call("tags_of", wanted=run.task_id),
            "note a failure": select(noting, id=run.task_id),
        }.items():
            with measuring(what):
                lane.run(operation)
        return measuring.costs

    keep_autovacuum_away(sql)
    lane.run(task_ops.enqueue_many(Scope(), [NewTask("job")]))
    [run] = lane.claim()
    noting = "SELECT runlane.note_failure(t) FROM runlane.task_row t WHERE id = %(id)s"
    tables = [f"runlane.{name}" for name in _TALL]
    sql(_LONG_PAST.format(run.task_id))
    mislead_the_planner(sql, tables, shortest)
    sql("SELECT pg_stat_force_next_flush()")
    costs()
    when_empty = costs()
    sql(_LONG_PAST.format(run.task_id))
    for what, cost in costs().items():
        assert cost["rows"] <= when_empty[what]["rows"] + 20, what
        assert cost["buffers"] <= 1.5 * when_empty[what]["buffers"] + 10, what


def test_a_list_across_tenants_reads_no_more_with_a_long_history(client, lane, sql):
    keep_autovacuum_away(sql)
    measuring = Meter(lane)
    running = client.enqueue("job", tenant="a").id
    lane.claim()
    lined = client.enqueue("rare", tenant="b", session="s").id
    plain = client.enqueue("rare", tenant="c").id
    sql(_PILE_UP)
    sql("SELECT pg_stat_force_next_flush()")

    def listed(**filters):
        return [task.id for task in lane.run(task_ops.tasks(Scope(), **filters))]

    with measuring("lists"):
        assert listed(name="rare") == [plain, lined]
        assert listed(name="rare", before=plain, limit=1) == listed(session="s") == [lined]
        assert listed(state="running") == [running]
    assert measuring.costs["lists"]["rows"] < 200
    crowd = client.enqueue_many(NewTask("rare", tenant=f"t{n}") for n in range(101))
    assert listed(name="rare", limit=200) == sorted([*crowd, plain, lined], reverse=True)


def test_lists_of_approvals_and_schedules_read_only_what_they_show(lane, sql):
    keep_autovacuum_away(sql)
    lane.run(task_ops.enqueue_many(Scope(), [NewTask("job", tenant="small")]))
    lane.suspend(*lane.claim(), approval())
    lane.run(schedule_ops.set_schedule(Scope(), "report", "job", every="12h", tenant="small"))

    def costs():
        sql("SELECT pg_stat_force_next_flush()")
        measuring = Meter(lane)
        for operation, tenant in product((approvals.approvals, schedule_ops.schedules, schedule_ops.agenda), tenants):
            assert lane.run(operation(Scope(), tenant=tenant))  # which plans its statements
            with measuring((operation.__name__, tenant)):
                lane.run(operation(Scope(), tenant=tenant))
        return measuring.costs

    tenants = ["small", None]
    at_first = costs()
    for pile in (_PAST, _OF_ANOTHER_TENANT):
        sql(f"SET LOCAL session_replication_role = replica; {pile}")
        sql("ANALYZE runlane.approval, runlane.schedule, runlane.slot")
        for what, cost in costs().items():
            assert cost["rows"] <= at_first[what]["rows"] + 50, what
            assert cost["buffers"] <= 3 * at_first[what]["buffers"] + 20, what
        tenants = ["small"]


def test_idle_workers_do_not_read_a_held_or_paused_line_again(client, lane, sql):
    keep_autovacuum_away(sql)
    client.pause("paused")
    lane.run(enqueue.insert([task_row(NewTask("job", session=name), new_id()) for name in ("held", "paused") * 2000]))
    lane.suspend(*lane.claim(), approval())
    lane.turn(room=100)
    with (measuring := Meter(lane))("idle"):
        assert not lane.turn(room=100).more
        assert not lane.sweep().moved
    assert measuring.costs["idle"]["rows"] < 20
    newcomer = client.enqueue("job", session="third")
    assert [run.task_id for run in lane.turn(room=1).claims] == [newcomer.id]


def test_an_audit_reads_each_row_a_few_times_even_without_statistics(lane, sql):
    keep_autovacuum_away(sql)
    lane.run(enqueue.insert([task_row(NewTask("job", session=f"s{n}"), new_id()) for n in range(DEPTH)]))
    with (measuring := Meter(lane))("audit"):
        lane.run(audit(parts("audit")))
    assert measuring.costs["audit"]["rows"] < 50 * DEPTH
    assert measuring.costs["audit"]["buffers"] < 50 * DEPTH


# Tasks in sessions of their own, each of which has had one run, and has an effect in doubt.
_IN_DOUBT = f"""
SET LOCAL session_replication_role = replica;
WITH piled AS (
    INSERT INTO runlane.task_row (
        id, tenant, session, name, state, priority, ticket, place, attempt, created_at, joined_at, args)
    SELECT md5(n::text)::uuid, 'default', n, 'job', 'needs_review', 0, n, 0, 1, now(), now(), '{{}}'
    FROM generate_series(1, {DEPTH}) n RETURNING *
), runs AS (
    INSERT INTO runlane.past_run (task_id, attempt, id, tenant, ticket, worker, started_at, ended_at)
    SELECT id, 1, ticket, tenant, ticket, 'gone', now(), now() FROM piled
)
INSERT INTO runlane.step (task_id, kind, name, occurrence, tenant, attempt, status, effect, started_at)
SELECT id, 'step', 'pay', 1, tenant, 1, 'unknown', true, now() FROM piled;
SELECT pg_stat_force_next_flush()
"""


def test_an_audit_reads_no_table_for_each_row_of_another_that_seems_empty(lane, sql):
    keep_autovacuum_away(sql)
    for statement in (_IN_DOUBT, EMPTY_EVERY_TABLE, "ANALYZE", _IN_DOUBT):
        sql(statement)
    with (measuring := Meter(lane))("audit"):
        lane.run(audit(parts("audit")))
    assert measuring.costs["audit"]["rows"] < 100 * DEPTH
    assert measuring.costs["audit"]["buffers"] < 50 * DEPTH


def test_what_has_to_read_every_task_looks_each_up_at_most_once(lane, sql):
    keep_autovacuum_away(sql)
    sql(_IN_DOUBT)
    sql("ANALYZE runlane.task_row, runlane.past_run, runlane.step; SELECT pg_stat_force_next_flush()")
    measuring = Meter(lane)
    with measuring("audit"):
        assert not any(finding.violations for finding in lane.run(audit(parts("audit"))))
    with measuring("count questions"):
        counting = review_ops.review_many(Scope(), happened=False, by="ada", name="job", dry_run=True)
        assert lane.run(counting).matched == DEPTH
    with measuring("search"):
        assert lane.run(task_ops.tasks(Scope(), search="nowhere")) == []
    buffers = {what: cost["buffers"] / DEPTH for what, cost in measuring.costs.items()}
    assert buffers["audit"] < 2
    assert buffers["count questions"] < 4.5  # a lookup reads two pages of an index and one of its table
    assert buffers["search"] < 4.5


def test_an_agenda_of_many_schedules_is_not_worth_compiling(lane):
    many = {"ids": ["report"] * 10 * DEPTH, "tenants": ["small"] * 10 * DEPTH, "few": 6, "since": NOW, "until": NOW}
    [row] = lane.run(select(f"EXPLAIN (FORMAT JSON) {slots._AGENDA}", **many))
    assert row["QUERY PLAN"][0]["Plan"]["Total Cost"] < 100_000  # the default of `jit_above_cost`
