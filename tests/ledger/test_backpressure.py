"""Rates here are so slow that only `advance` refills them."""

import psycopg
import pytest

from runlane import NewTask, RateLimited
from tests.support.lane import outcome, signal

SLOW = 0.001


def test_a_tenant_over_its_rate_is_told_when_to_try_again(client, lane):
    lane.limit("acme", enqueues_per_second=SLOW)
    client.enqueue("job", tenant="acme")
    for _ in range(2):  # a refusal draws nothing
        with pytest.raises(RateLimited, match=r"Tenant 'acme' may enqueue 0\.001 tasks a second") as refusal:
            client.enqueue("job", tenant="acme")
        assert 940 < refusal.value.retry_after <= 1000
    client.enqueue_many([NewTask("job")] * 50)
    lane.advance(refusal.value.retry_after)
    client.enqueue("job", tenant="acme")
    assert len(client.tasks(tenant="acme")) == 2


def test_a_batch_larger_than_the_rate_passes_once_and_is_then_waited_off(client, lane):
    lane.limit(enqueues_per_second=2)
    client.enqueue_many([NewTask("job")] * 400)
    with pytest.raises(RateLimited) as refusal:
        client.enqueue("job")
    assert 140 < refusal.value.retry_after <= 199.5


def test_each_session_has_a_rate_of_its_own(client, lane):
    lane.limit(session_enqueues_per_second=SLOW)
    client.enqueue("job", session="chatty")
    with pytest.raises(RateLimited, match="Session 'chatty'"):
        client.enqueue_many([NewTask("job", session="calm"), NewTask("job", session="chatty")])
    client.enqueue_many([NewTask("job", session="calm"), NewTask("job"), NewTask("job")])
    assert len(client.tasks()) == 4


def test_a_backlog_counts_every_unfinished_task_also_from_before_the_limit(client, lane):
    client.enqueue_many([NewTask("job"), NewTask("job", run_at=100)])
    lane.limit(max_backlog=3)
    waiting = client.enqueue("job")
    lane.suspend(lane.deliver(waiting.id, 1), signal())
    with pytest.raises(RateLimited, match="may have 3 unfinished tasks") as refusal:
        client.enqueue_many([NewTask("job", tenant="other"), NewTask("job")])
    assert refusal.value.retry_after > 0
    assert len(lane.drain()) == 1
    client.enqueue("job")


def test_a_task_retried_by_hand_counts_towards_a_limit_set_after_it_ended(client, lane):
    task = client.cancel(client.enqueue("job").id)
    lane.limit(max_backlog=1)
    client.retry(task.id)
    with pytest.raises(RateLimited):
        client.enqueue("job")


def test_a_batch_that_could_never_fit_the_backlog_says_so(client, lane):
    lane.limit(max_backlog=3)
    with pytest.raises(RateLimited, match="Split this batch of 4"):
        client.enqueue_many([NewTask("job")] * 4)


def test_a_repeated_key_costs_nothing(client, lane):
    lane.limit(enqueues_per_second=SLOW, max_backlog=1)
    first, twin = client.enqueue_many([NewTask("job", key="k")] * 2)
    assert client.enqueue("job", key="k").id == first == twin


@pytest.mark.parametrize("policy", [{"enqueues_per_second": SLOW}, {"max_backlog": 1}], ids=["rate", "backlog"])
def test_a_limit_holds_inside_the_callers_transaction_and_leaves_it_usable(url, client, lane, policy):
    lane.limit(**policy)
    with psycopg.connect(url) as theirs:
        task = client.enqueue("job", connection=theirs)
        with pytest.raises(RateLimited):
            client.enqueue("job", connection=theirs)
    assert lane.drain() == [task.id]


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_open_transactions_share_a_backlog_limit_and_each_place_counts_once(url, client, lane, isolation):
    def assert_full():
        for connection in (first, second, None):
            with pytest.raises(RateLimited, match="may have 4 unfinished tasks"):
                client.enqueue("job", connection=connection)

    lane.limit(max_backlog=4)
    with psycopg.connect(url) as first, psycopg.connect(url) as second:
        for theirs in (first, second):
            theirs.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
            client.enqueue("job", connection=theirs)
        client.enqueue_many([NewTask("job")] * 2, connection=first)
        assert_full()
        first.rollback()
        client.enqueue_many([NewTask("job")] * 2, connection=first)
        first.commit()
        client.enqueue("job", connection=second)
        assert_full()
    assert len(lane.drain()) == 4


def test_what_a_transaction_did_not_write_after_all_keeps_it_from_no_place(url, client, lane):
    lane.limit(max_backlog=2)
    with psycopg.connect(url) as theirs:
        client.enqueue("job", connection=theirs)
        with theirs.transaction(force_rollback=True):
            client.enqueue("job", connection=theirs)
        client.enqueue("job", connection=theirs)
    assert len(client.tasks()) == 2


def test_a_key_that_a_transaction_repeats_costs_nothing(url, client, lane):
    lane.limit(enqueues_per_second=SLOW, max_backlog=1)
    with psycopg.connect(url) as theirs:
        assert client.enqueue("job", key="k", connection=theirs) == client.enqueue("job", key="k", connection=theirs)


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"run_at": 3600}], ids=["plain", "keyed", "scheduled"])
def test_a_new_backlog_limit_counts_a_task_that_commits_after_it(url, client, lane, sql, options):
    def is_full():
        with pytest.raises(RateLimited):
            client.enqueue("other")

    with psycopg.connect(url) as theirs:
        late = client.enqueue("job", connection=theirs, **options)
        lane.limit(max_backlog=3)
        client.enqueue_many([NewTask("other")])
        client.enqueue_many([NewTask("other")])
    is_full()
    sql("""SELECT runlane.prune_buckets('{"","",""}', 'infinity', 100)""")
    is_full()
    if "run_at" in options:
        lane.advance(3601)
    [run] = [claim for claim in lane.claim() if claim.task_id == late.id]
    is_full()
    lane.settle(run)
    client.enqueue("other")
    is_full()


def test_retention_leaves_an_open_transaction_its_places(url, client, lane, sql):
    prune = """SELECT runlane.prune_buckets('{"","",""}', 'infinity', 100)"""
    lane.limit(max_backlog=1)
    with psycopg.connect(url) as theirs:
        client.enqueue("job", connection=theirs)
        sql(prune)
        with pytest.raises(RateLimited):
            client.enqueue("job")
    sql(prune)
    assert sql("SELECT * FROM runlane.bucket") == []


def test_the_callers_transaction_holds_no_lock_of_a_limit(url, client, lane, sql):
    lane.limit(enqueues_per_second=1000, session_enqueues_per_second=1000, max_backlog=10)
    with psycopg.connect(url) as theirs:
        client.enqueue("job", session="s", key="k", connection=theirs)
        assert sql("SELECT kind FROM runlane.bucket FOR UPDATE NOWAIT")


def test_a_tenant_with_no_limit_pays_for_none(client, lane, sql):
    lane.limit("acme", enqueues_per_second=1, max_backlog=1, max_running=1)
    client.enqueue_many([NewTask("job", session="s")] * 3)
    assert len(lane.drain()) == 3
    assert sql("SELECT tenant, kind FROM runlane.bucket") == [("acme", "latecomers")]


def test_max_running_holds_across_workers_and_a_waiting_task_takes_no_part_of_it(client, lane):
    lane.limit("acme", max_running=2)
    ids = client.enqueue_many([NewTask("job", tenant="acme")] * 5)
    first, second = lane.claim()
    other = client.enqueue("job")
    assert lane.another().started() == [other.id]
    assert lane.another().deliver(ids[2], 1) is None
    lane.suspend(first, signal())
    assert lane.another().started() == [ids[2]]
    assert [run.task_id for run in lane.turn([outcome(second)], room=10).claims] == [ids[3]]


def test_max_running_holds_when_another_worker_lets_go_of_the_limits_between_two_checks(url, lane):
    lane.limit(max_running=1)
    with psycopg.connect(url) as connection, connection.transaction(force_rollback=True):
        connection.execute(  # no lock can time that
            """CREATE OR REPLACE FUNCTION runlane.allowance(
                of_tenant text, of_name text, at_once integer, rate float8, leaving uuid[], taken runlane.outbox[]
            ) RETURNS integer RETURN CASE WHEN of_name IS NOT NULL THEN at_once END"""
        )
        room = "SELECT runlane.lane_room('default', 'job', false, 9, %s, 0, NULL, '{}')"
        assert connection.execute(room, ['{"job": {"concurrency": 5}}']).fetchone() == (None,)


def test_a_sessions_next_task_does_not_slip_past_max_running(client, lane):
    lane.limit(max_running=1)
    client.enqueue_many([NewTask("job", session="s")] * 2)
    [run] = lane.claim()
    client.enqueue("job")
    assert len(lane.turn([outcome(run)], room=10).claims + lane.claim()) == 1


def test_a_late_outcome_frees_no_part_of_max_running(client, lane):
    lane.limit(max_running=1)
    client.enqueue("job")
    [stale] = lane.claim()
    lane.advance(601)
    assert lane.another().claim()
    client.enqueue("job")
    assert lane.turn([outcome(stale)], room=10).claims == []


def test_a_tasks_concurrency_holds_for_each_tenant_and_leaves_other_names_alone(client, lane):
    client.enqueue_many(NewTask("job", tenant=tenant) for tenant in "aaabbb")
    other = client.enqueue("other", tenant="a")
    worker = lane.another(names=("job", "other"), concurrency=2)
    runs = worker.claim()
    assert sorted(run.tenant for run in runs if run.name == "job") == list("aabb")
    assert other.id in [run.task_id for run in runs]
    assert lane.another(concurrency=2).claim() == []


def test_a_tasks_rate_holds_across_workers_and_within_a_session(client, lane):
    ids = client.enqueue_many([NewTask("job", session="s")] * 3)
    first, second = lane.another(rate=SLOW), lane.another(rate=SLOW)
    [run] = first.claim()
    assert first.turn([outcome(run)], room=10).claims == second.claim() == []
    lane.advance(1000)
    assert second.drain() == ids[1:2]


def test_a_huge_rate_limits_nothing(client, lane):
    ids = client.enqueue_many([NewTask("job")] * 3)
    assert lane.another(rate=1e12).drain() == ids


def test_failures_in_a_row_pause_a_session_and_a_success_starts_the_count_again(client, lane):
    lane.limit(pause_after_failures=2)
    ids = client.enqueue_many([NewTask("job", session="s")] * 6)
    for end in (lane.fail, lane.settle, lane.fail, lane.fail):
        end(*lane.claim())
    assert lane.claim() == []
    assert client.sessions()[0].pause_reason == f"2 failures in a row, the last in task {ids[3]}"
    client.resume("s")
    lane.fail(*lane.claim())
    assert lane.started() == ids[5:]


def test_by_default_a_session_goes_on_past_any_number_of_failures(client, lane):
    ids = client.enqueue_many([NewTask("job", session="s")] * 6)
    for _ in range(5):
        lane.fail(*lane.claim())
    assert lane.started() == ids[5:]


@pytest.mark.parametrize("chosen_by", ["task", "handler", "tenant"])
def test_on_failure_hold_stops_the_tasks_behind_a_failed_one(client, lane, chosen_by):
    if chosen_by == "tenant":
        lane.limit(on_failure="hold")
    worker = lane.another(attempts=2, **({"hold": True} if chosen_by == "handler" else {}))
    held = NewTask("job", session="s", on_failure="hold" if chosen_by == "task" else "continue")
    _, failing, behind = client.enqueue_many([held] * 3)
    worker.settle(*worker.claim())
    worker.settle(*worker.claim(), "failed")
    assert worker.turn([outcome(*worker.claim(), "failed")], room=10).claims == worker.claim() == []
    assert client.sessions()[0].pause_reason == f"task {failing} failed, and on_failure is hold"
    client.resume("s")
    assert worker.started() == [behind]


def test_a_pause_lets_a_run_finish_and_starts_no_other_attempt(client, lane):
    first, second = client.enqueue_many([NewTask("job", session="s")] * 2)
    [run] = lane.claim()
    client.pause("s")
    assert lane.suspend(run, signal())
    client.signal(first, "go")
    namesake = client.enqueue("job", session="s", tenant="other")
    assert lane.drain() == [namesake.id]
    client.resume("s")
    assert lane.drain() == [first, second]
