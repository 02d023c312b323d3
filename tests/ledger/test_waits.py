"""Timers, signals, children and joins."""

import pytest

from runlane import Conflict, InvalidInput, NewTask
from runlane.ledger.steps import journal
from tests.support.lane import approval, approval_id, join, signal, sleep


@pytest.fixture
def family(client, lane):
    """A parent that waits for `need` of three running children."""

    def family(need):
        client.enqueue("job")
        [parent] = lane.claim()
        children = [lane.spawn(parent, name) for name in "abc"]
        lane.suspend(parent, join(children, need))
        return [lane.deliver(child, 1) for child in children]

    return family


def test_a_task_keeps_its_session_through_every_kind_of_wait(client, lane):
    first, second = client.enqueue_many([NewTask("job", session="s")] * 2)
    lane.suspend(*lane.claim(), sleep(100))
    lane.advance(99)
    assert lane.claim() == []
    lane.advance(2)
    lane.suspend(*lane.claim(), signal())
    other = client.enqueue("job", session="other")
    assert lane.drain() == [other.id]
    client.signal(first, "go")
    lane.suspend(*lane.claim(), wait := approval())
    assert lane.claim() == []
    client.approve(approval_id(wait), by="auditor")
    [run] = lane.claim()
    assert (run.attempt, run.failures) == (4, 0)
    lane.suspend(run, join([child := lane.spawn(run)]))
    assert lane.drain() == [child, first, second]


def test_signals_sent_before_the_wait_are_kept_in_order_and_none_is_taken_twice(client, lane):
    task = client.enqueue("job")
    for name, value in [("go", 1), ("stop", 2), ("go", None)]:
        client.signal(task.id, name, value)
    [run] = lane.claim()
    for name in ("first", "first", "second", "third"):
        lane.look(run, signal(name=name))
    assert lane.replayed(run) == {"first": {"value": 1}, "second": {"value": None}}


def test_a_signal_that_comes_after_the_timeout_is_kept_for_the_next_wait(client, lane):
    task = client.enqueue("job")
    lane.suspend(*lane.claim(), signal(timeout=100, name="first"))
    lane.advance(101, sweep=False)
    client.signal(task.id, "go", "late")
    [run] = lane.claim()
    lane.look(run, signal(name="second"))
    assert lane.replayed(run) == {"first": {}, "second": {"value": "late"}}


def test_a_wait_that_was_given_up_takes_no_signal(client, lane):
    task = client.enqueue("job")
    [run] = lane.claim()
    lane.look(run, signal(name="first"))
    lane.run(journal.abandon_wait(run, ("signal", "first", 1)))
    client.signal(task.id, "go", 7)
    lane.look(run, signal(name="second"))
    assert lane.replayed(run) == {"second": {"value": 7}}


def test_a_signal_to_a_finished_task_is_refused(client, lane, sql):
    task = client.enqueue("job")
    lane.drain()
    with pytest.raises(Conflict, match=r"has ended \(succeeded\)"):
        client.signal(task.id, "go")
    assert sql("SELECT * FROM runlane.signal") == []
    assert client.get(task.id).state == "succeeded"


def test_a_replay_does_not_start_a_timer_again(client, lane):
    task = client.enqueue("job")
    lane.suspend(*lane.claim(), sleep(100), signal())
    lane.advance(60)
    client.signal(task.id, "go")
    lane.suspend(*lane.claim(), sleep(100))
    lane.advance(41)
    assert lane.started() == [task.id]


def test_a_spawn_makes_one_child_however_often_it_is_replayed(client, lane):
    parent = client.enqueue("job", session="s", tenant="acme")
    [run] = lane.claim()
    child = lane.spawn(run)
    lane.advance(601)
    assert lane.spawn(lane.deliver(parent.id, 2)) == child
    assert [(task.id, task.tenant, task.session) for task in client.tasks(parent_id=parent.id)] == [
        (child, "acme", None)
    ]


def test_a_join_that_could_never_end_is_refused(client, lane):
    client.enqueue("job", session="s")
    [run] = lane.claim()
    with pytest.raises(InvalidInput, match="could deadlock"):
        lane.look(run, join([lane.spawn(run, session="s")]))
    with pytest.raises(InvalidInput, match="not a child"):
        lane.look(run, join([run.task_id]))


@pytest.mark.parametrize("end", ["failed", "cancelled", "expired", "dead_letter"])
def test_a_child_that_ends_badly_fails_a_join_of_all(client, lane, end):
    client.enqueue("job")
    [parent] = lane.claim()
    good, bad = lane.spawn(parent, "good"), lane.spawn(parent, "bad")
    lane.suspend(parent, join([good, bad]))
    lane.settle(lane.deliver(good, 1))
    run = lane.another(attempts=1).deliver(bad, 1)
    if end == "cancelled":
        client.cancel(bad)
    else:
        lane.settle(run, "expired" if end == "expired" else "failed", permanent=end == "failed")
    [child] = lane.replayed(*lane.claim())["join"]["failed"]
    assert (child["id"], child["state"]) == (bad, end)


def test_a_join_succeeds_at_its_threshold_whatever_else_failed_and_cancels_the_rest(client, lane, family):
    first, second, third = family(need=1)
    lane.fail(first)
    assert lane.claim() == []
    lane.settle(third)
    assert lane.replayed(*lane.claim())["join"] == {"succeeded": [third.task_id]}
    assert client.get(second.task_id).state == "cancelled"
    assert lane.sweep().cancelled == [second.fence]


def test_a_join_fails_once_its_threshold_is_out_of_reach(lane, family):
    first, second, _ = family(need=2)
    lane.fail(first)
    assert lane.claim() == []
    lane.fail(second)
    assert len(lane.replayed(*lane.claim())["join"]["failed"]) == 2


def test_a_parent_whose_join_failed_can_be_retried_with_its_child(client, lane, family):
    first, *others = family(need=3)
    lane.fail(first)
    [parent] = lane.claim()
    lane.fail(parent)
    client.retry(parent.task_id)
    client.retry(first.task_id)
    lane.suspend(lane.deliver(parent.task_id, 3), join([child.task_id for child in (first, *others)]))
    for child in (*others, *lane.claim()):
        lane.settle(child)
    assert len(lane.replayed(*lane.claim())["join"]["succeeded"]) == 3


@pytest.mark.parametrize("end", ["cancelled", "expired"])
def test_cancel_and_deadline_pass_down_through_a_child_that_has_finished(client, lane, end):
    root = client.enqueue("job", deadline=100)
    [parent] = lane.claim()
    child = lane.deliver(lane.spawn(parent, deadline=5000), 1)
    grandchild = lane.spawn(child, session="elsewhere")
    lane.settle(child)
    lane.suspend(parent, signal())
    client.cancel(root.id) if end == "cancelled" else lane.advance(101)
    assert [client.get(id).state for id in (root.id, child.task_id, grandchild)] == [end, "succeeded", end]
