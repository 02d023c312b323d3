"""A busy session or limit does not read its own dead rows again, and a floor never hides a task."""

import psycopg
import pytest

from runlane import Limit, NewTask, RateLimited
from runlane.ledger.ops import select_one
from runlane.schemas.values import to_json
from tests.ledger.test_lanes import assert_flat, cost, fill, poll
from tests.ledger.test_named_limits import ONE, admitted
from tests.ledger.test_plans import Meter, keep_autovacuum_away
from tests.support.fixtures import assert_clean_audit

pytestmark = pytest.mark.breaks_the_ledger

_SKIP_TO_A_SAMPLED_TICKET = """
SELECT setval('runlane.ticket', min(n), false)
FROM runlane.ticket t, generate_series(t.last_value + 1, t.last_value + 9999) n WHERE hashint8(n) % 128 = 0
"""
# What 1,000 tasks leave behind when they have waited in the line and then held it, one after another.
_PASS_THROUGH = """
SET LOCAL session_replication_role = replica;
INSERT INTO runlane.task_row (id, tenant, session, name, state, priority, ticket, place, created_at, joined_at, args)
SELECT gen_random_uuid(), 'default', 'busy', 'gone', 'queued', 0, n, n, now(), now(), '{}'
FROM (SELECT nextval('runlane.ticket') FROM generate_series(1, 1000)) drawn (n);
INSERT INTO runlane.outbox (task_id, attempt, priority, isolated, queue, tenant, name, session)
SELECT id, 1, 0, false, 'elsewhere', tenant, name, session FROM runlane.task_row WHERE name = 'gone';
DELETE FROM runlane.outbox WHERE name = 'gone';
DO $$ DECLARE at tid; BEGIN
    FOR at IN SELECT ctid FROM runlane.task_row WHERE name = 'gone' LOOP
        UPDATE runlane.task_row SET place = 0 WHERE ctid = at RETURNING ctid INTO at;
        DELETE FROM runlane.task_row WHERE ctid = at;
    END LOOP;
END $$;
SELECT pg_stat_force_next_flush()
"""


@pytest.fixture
def old_snapshot(url, sql):
    keep_autovacuum_away(sql)
    with psycopg.connect(url) as elsewhere:
        elsewhere.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        elsewhere.execute("SELECT pg_current_xact_id()")
        yield


def call_the_roll(lane, sql):
    sql("SELECT setval('runlane.fence', last_value + 1000) FROM runlane.fence")
    lane.sweep()


def claim_one_that_raises_the_floor(lane, sql):
    sql(_SKIP_TO_A_SAMPLED_TICKET)
    ids = fill(lane, [NewTask("job", session="busy")])
    call_the_roll(lane, sql)
    call_the_roll(lane, sql)
    [run] = lane.claim()
    assert [run.task_id] == ids
    return run


def test_an_old_snapshot_makes_a_busy_sessions_claims_no_dearer(lane, sql, old_snapshot):
    def work():
        runs = []
        for id in fill(lane, [NewTask("job", session="busy")] * 2):
            runs = poll(lane, runs).claims
            assert [run.task_id for run in runs] == [id]
        assert not poll(lane, runs).claims

    work()
    at_first = cost(lane, work)
    sql(_PASS_THROUGH)
    lane.settle(claim_one_that_raises_the_floor(lane, sql))
    assert_flat(at_first, cost(lane, work))


def test_an_old_snapshot_makes_a_busy_rate_no_dearer(lane, sql, old_snapshot):
    worker = lane.another(rate=1e6)
    worker.limit(enqueues_per_second=1e6)

    def work():
        fill(worker, [NewTask("job")])
        assert len(runs := poll(worker).claims) == 1
        assert not poll(worker, runs).claims

    work()
    at_first = cost(worker, work)
    sql("""SELECT runlane.draw('default', 'starts', 'job', 1, 0), runlane.draw('default', 'enqueues', '', 1, 0)
        FROM generate_series(1, 1000); SELECT pg_stat_force_next_flush()""")
    assert cost(worker, work)["buffers"] < at_first["buffers"] + 25


def pass_transactions(sql):
    sql("""DO $$ BEGIN FOR n IN 1..32 LOOP
        PERFORM pg_current_xact_id();
        COMMIT;
    END LOOP; END $$""")


def test_an_old_snapshot_makes_an_enqueue_under_a_backlog_limit_no_dearer(lane, sql, old_snapshot):
    def work():
        pass_transactions(sql)
        fill(lane, [NewTask("job")])

    lane.limit(max_backlog=1005)
    fill(lane, [NewTask("job", run_at=3600)])  # which stays at the head of the backlog
    work()
    at_first = cost(lane, work)
    pass_transactions(sql)
    fill(lane, [NewTask("gone")] * 1000)
    sql("DELETE FROM runlane.task_row WHERE name = 'gone'; SELECT pg_stat_force_next_flush()")
    work()
    assert_flat(at_first, cost(lane, work))


def test_a_backlog_counts_a_task_that_commits_late_and_one_that_is_retried(url, client, lane, sql):
    lane.limit(max_backlog=4)
    retried = client.cancel(client.enqueue("job").id)
    pass_transactions(sql)
    with psycopg.connect(url) as slow:
        client.enqueue("job", connection=slow)
        for _ in range(2):
            pass_transactions(sql)
            client.enqueue("job")
    client.retry(retried.id)
    with pytest.raises(RateLimited):
        client.enqueue("job")


# With a lag, each of a run's steps waits behind the last, is called up, and holds the key until the next has asked.
_TAKE_TURNS = """
SELECT count(*) FILTER (WHERE (w.reply ->> 'granted')::boolean AND x.wanted::text <> '[]') AS grants
FROM generate_series(%(first)s::integer, %(last)s::integer) n,
    LATERAL (VALUES (n, %(wanted)s::json), (n - %(lag)s, '[]'), (n, %(again)s::json)) x (step, wanted),
    runlane.want_permits(json_build_array(json_build_object(
        'id', %(id)s::text, 'fence', %(fence)s::bigint, 'call', x.step::text, 'wanted', x.wanted))) w
"""
# Without the looks of the last second, which are read by their time, and so depend on the machine's speed.
_READ_OF_LIMITS = """
SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE indexrelname <> 'limit_look_due') AS rows,
    (SELECT sum(heap_blks_hit + heap_blks_read) FROM pg_statio_user_tables WHERE relname ~ 'permit|line') AS buffers
"""


@pytest.mark.parametrize("lag", [1, 0], ids=["with a line", "idle between grants"])
def test_an_old_snapshot_makes_a_busy_key_of_a_limit_no_dearer(lane, sql, old_snapshot, lag):
    def take_turns(first, last):
        wanted = to_json([busy.permit("default", {})])
        asks = {"wanted": wanted, "lag": lag, "again": wanted if lag else "[]", "id": run.task_id, "fence": run.fence}
        found = lane.run(select_one(_TAKE_TURNS, first=first, last=last, **asks))
        assert found["grants"] == last - first + 1 + (first == lag)

    def cost_of_turn(turn):
        with (measuring := Meter(lane, _READ_OF_LIMITS))("it"):
            take_turns(turn, turn)
        return measuring.costs["it"]

    busy = Limit("busy", concurrency=2, rate=1e9 if lag else None)
    fill(lane, [NewTask("job")] * lag)
    assert len(admitted(lane, busy)) == lag  # which keeps its place all along
    fill(lane, [NewTask("job")])
    [run] = lane.claim()
    take_turns(1, 20)
    at_first = cost_of_turn(21)
    take_turns(22, 150)
    assert_flat(at_first, cost_of_turn(151))


def test_a_long_line_loses_nobody_who_joins_it_ahead_of_its_head(client, lane):
    client.enqueue("job")
    [run] = admitted(lane, ONE)
    usual = client.enqueue_many([NewTask("job")] * 36)
    assert not admitted(lane, ONE)
    order, urgent = [], []
    for turn in range(38):
        if turn in (1, 34):
            urgent.append(client.enqueue("job", priority=1).id)
            assert not admitted(lane, ONE)
        lane.settle(run)
        [run] = admitted(lane, ONE)
        order.append(run.task_id)
    assert order == [usual[0], urgent[0], *usual[1:33], urgent[1], *usual[33:]]


@pytest.mark.parametrize("attempts", [1, 2])
def test_a_floor_stays_below_a_task_that_commits_late_and_rises_once_that_has_run(url, client, lane, sql, attempts):
    with psycopg.connect(url) as slow:
        early = client.enqueue("job", session="busy", connection=slow)
        holder = claim_one_that_raises_the_floor(lane, sql)
    if attempts == 2:  # this claim can see it
        call_the_roll(lane, sql)
        lane.settle(holder, "released")
        [holder] = lane.claim()
    later = client.enqueue("job", session="busy")
    assert not lane.claim()
    assert [it.holder for it in client.sessions()] == [holder.task_id]
    lane.settle(holder)
    assert lane.drain() == [early.id, later.id]

    holder = claim_one_that_raises_the_floor(lane, sql)
    assert sql("SELECT s.floor = t.ticket - 1 FROM runlane.session s JOIN runlane.task t ON t.place = s.floor") == [
        (True,)
    ]
    behind = client.enqueue("job", session="busy")
    assert not lane.claim()
    assert [it.holder for it in client.sessions()] == [holder.task_id]
    assert_clean_audit(url)
    lane.settle(holder)
    assert lane.drain() == [behind.id]
