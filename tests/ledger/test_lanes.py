"""A poll's cost follows the work that it takes, and what a worker remembers of the lanes never hides a task."""

import time

import psycopg
import pytest

from runlane import NewTask
from runlane.ledger.access import Scope
from runlane.ledger.ops import Query
from runlane.ledger.runs import polls
from runlane.platform.client import tasks as task_ops
from tests.ledger.test_plans import Meter, keep_autovacuum_away
from tests.support.lane import outcome
from tests.support.waiting import until

pytestmark = pytest.mark.breaks_the_ledger


@pytest.fixture(autouse=True)
def _steady_counts(sql):
    keep_autovacuum_away(sql)


def poll(lane, outcomes=(), room=10):
    """With no sweep before it."""
    lane.lanes.freed((run.tenant, run.name) for run in outcomes)
    return lane.run(polls.poll(lane.claimant, [outcome(run) for run in outcomes], room, lanes=lane.lanes))


def fill(lane, tasks):
    """On the connection that is measured. Any other may report its reads later, inside a measurement."""
    return lane.run(task_ops.enqueue_many(Scope(), tasks))


def cost(lane, work):
    with (measuring := Meter(lane))("it"):
        work()
    return measuring.costs["it"]


def assert_flat(small, large):
    assert small["buffers"]
    assert large["rows"] <= 2 * small["rows"] + 50, (small, large)
    assert large["buffers"] <= 3 * small["buffers"] + 20, (small, large)


@pytest.mark.parametrize("field", ["tenant", "name"])
def test_a_poll_costs_the_same_however_many_tenants_or_names_have_work(lane, field):
    def costs(count):
        queue = f"of-{count}"
        worker = lane.another(names=("job", *(f"n{n}" for n in range(count))), queues=(queue,))
        fill(worker, [NewTask(**{"name": "job", field: f"n{n % count}"}, queue=queue) for n in range(2000)])
        runs = poll(worker, poll(worker).claims).claims
        assert len(runs) == 10
        return cost(worker, lambda: poll(worker, runs))

    assert_flat(costs(20), costs(1000))


def test_tenants_that_wait_at_a_limit_cost_a_poll_nothing(lane):
    def costs(count):
        name = f"of-{count}"
        worker = lane.another(names=(name,), concurrency=1)
        fill(worker, (NewTask(name, tenant=f"t{n % count}") for n in range(2 * count)))
        holders = worker.claim(10_000)
        assert len(holders) == count
        assert not poll(worker, room=10_000).claims  # which finds them all held

        def work():
            assert not poll(worker).more
            newcomer = fill(worker, [NewTask(name, tenant="newcomer")])
            assert [run.task_id for run in poll(worker).claims + poll(worker).claims] == newcomer
            assert [run.tenant for run in poll(worker, holders[-1:]).claims] == [holders[-1].tenant]

        return cost(worker, work)

    assert_flat(costs(5), costs(400))


def test_a_lane_that_another_worker_freed_is_tried_again(client, lane):
    first, second = (lane.another(concurrency=1) for _ in range(2))
    _, waiting = client.enqueue_many([NewTask("job")] * 2)
    [run] = first.claim()
    assert not poll(second).claims
    first.settle(run)
    assert not poll(second).claims
    second.lanes.retry_some()
    assert [run.task_id for run in poll(second).claims] == [waiting]


def test_a_lane_that_its_rate_holds_is_tried_when_that_allows(client, lane):
    worker = lane.another(rate=20)
    client.enqueue_many([NewTask("job")] * 40)
    began = time.monotonic()
    started = len(worker.claim())
    assert not poll(worker).more
    until(lambda: poll(worker).claims, "the rate to allow another")
    assert started < 21 + 20 * (time.monotonic() - began)


def test_a_lane_that_a_slow_rate_holds_has_one_timer_however_often_it_is_tried(client, lane):
    worker = lane.another(rate=0.0001)
    client.enqueue_many([NewTask("job")] * 2)
    assert sum(len(worker.claim()) for _ in range(5)) == 1
    assert len(worker.lanes._due) == 1


@pytest.mark.parametrize("holder", ["SELECT 1", "SELECT pg_current_xact_id()"], ids=["a reader", "a writer"])
def test_an_old_snapshot_makes_no_statement_of_a_worker_dearer(url, lane, holder):
    worker = lane.another(names=("job", "slow"))
    fill(worker, [NewTask("slow")])
    [straggler] = worker.claim()
    worker.limit("capped", max_running=5)

    def work():
        fill(worker, [NewTask("job"), NewTask("job", priority=5), NewTask("job", tenant="capped")])
        assert len(runs := poll(worker).claims) == 3
        assert not worker.sweep().moved
        assert worker.renew() == {straggler.fence, *(run.fence for run in runs)}
        assert not poll(worker, runs).claims

    with psycopg.connect(url) as elsewhere:
        elsewhere.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        elsewhere.execute(holder)
        work()
        at_first = cost(worker, work)
        fill(worker, [NewTask("job")] * 3000)
        assert len(worker.drain(500)) == 3000
        worker.sweep()
        assert_flat(at_first, cost(worker, work))


def test_a_task_that_commits_behind_later_ones_is_found_and_goes_first(url, client, lane):
    with psycopg.connect(url) as slow:
        early = client.enqueue("job", connection=slow)
        later = client.enqueue_many([NewTask("job")] * 3)
        assert [run.task_id for _ in range(2) for run in poll(lane, room=1).claims] == later[:2]
    assert [run.task_id for _ in range(2) for run in poll(lane, room=1).claims] == [early.id, later[2]]


def test_rows_that_another_worker_took_and_gave_back_are_not_passed(url, client, lane):
    ids = client.enqueue_many([NewTask("job")] * 3)
    with psycopg.connect(url) as other:
        other.execute("DELETE FROM runlane.outbox WHERE task_id = %s", [ids[0]])
        assert [run.task_id for run in poll(lane).claims] == ids[1:]
        other.rollback()
    assert [run.task_id for run in poll(lane).claims] == ids[:1]


def test_a_reply_that_comes_after_a_newer_one_hides_nothing(client, lane):
    client.enqueue("job")
    poll(lane, room=0)
    lane.run(polls.list_lanes(lane.claimant, lane.lanes))
    slow = polls.poll(lane.claimant, [], 10, lanes=lane.lanes)

    def send(query):
        return (yield query)

    old_reply = lane.run(send(next(slow)))  # the lane is empty
    ids = client.enqueue_many([NewTask("job")] * 2)
    assert [run.task_id for run in poll(lane, room=1).claims] == ids[:1]
    with pytest.raises(StopIteration):
        slow.send(old_reply)
    assert [run.task_id for run in poll(lane).claims] == ids[1:]


def test_a_claim_that_commits_after_a_roll_call_is_still_renewed_counted_and_recovered(url, client, lane, sql):
    _, waiting = client.enqueue_many([NewTask("job")] * 2)
    worker = lane.another(concurrency=1)
    with psycopg.connect(url) as slow:
        known = '{"lanes": [], "unseen": [0], "last_turn": 0, "more": false}'
        slow.execute(
            "SELECT runlane.settle_and_claim(%s, '{default}', %s, 600, '[]', 1, 0, false, %s, NULL)",
            [worker.claimant.id, worker.claimant.serves, known],
        )
        sql("SELECT setval('runlane.fence', last_value + 1000), pg_current_xact_id() FROM runlane.fence")
        lane.sweep()
    assert sql("SELECT count(*) FROM runlane.roll_call") == [(1,)]
    assert len(worker.renew()) == 1
    assert worker.claim() == []
    lane.advance(700)
    assert worker.started() == [waiting]


def test_a_roll_call_from_another_server_is_ignored(client, lane, sql):
    client.enqueue("job")
    [run] = lane.claim()
    sql("INSERT INTO runlane.roll_call VALUES (5, '2020-01-01', '{9000000000}')")
    assert lane.renew() == {run.fence}


def test_a_listing_finds_rows_whose_arrival_a_failover_hid(client, lane):
    def go_back():
        yield Query("UPDATE runlane.outbox SET offered_by = 3")

    poll(lane)
    task = client.enqueue("job")
    lane.run(go_back())
    assert not poll(lane).claims
    lane.run(polls.list_lanes(lane.claimant, lane.lanes))
    assert [run.task_id for run in poll(lane).claims] == [task.id]
