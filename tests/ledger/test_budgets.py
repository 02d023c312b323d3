from decimal import Decimal

import pytest

from runlane import Budget, NewTask
from runlane.schemas.ids import new_id


def test_one_budget_covers_every_attempt_and_a_replay_is_not_charged_again(client, lane):
    task = client.enqueue("job", budget=Budget(tokens=100))
    [run] = lane.claim()
    assert [lane.spend(run, name, tokens=30) for name in "ab"] == [None] * 2
    lane.advance(601)
    [run] = lane.claim()
    assert [lane.spend(run, name, tokens=30) for name in "abc"] == [None] * 3
    assert "tokens: 90 used and 30 more wanted, of 100" in lane.spend(run, "d", tokens=30)["message"]
    assert client.timeline(task.id).usage.tokens == 90


@pytest.mark.parametrize("budget", [None, Budget(), Budget(tool_calls=0)])
def test_a_measure_with_no_limit_is_unlimited(client, lane, budget):
    client.enqueue("job", budget=budget)
    assert lane.spend(*lane.claim(), "call", tokens=10**17, cost=10**17) is None


def test_costs_add_up_exactly_and_a_limit_of_zero_allows_nothing(client, lane):
    task = client.enqueue("job", budget=Budget(cost=0.3, tool_calls=0))
    [run] = lane.claim()
    assert "tool_calls" in lane.spend(run, "tool", tool_calls=1, cost=0.1)["message"]
    assert [lane.spend(run, name, cost=0.1) is None for name in "abcd"] == [True, True, True, False]
    assert client.timeline(task.id).usage.cost == Decimal("0.3")


def test_a_childs_charge_must_fit_its_own_budget_and_every_one_above(client, lane):
    root = client.enqueue("job", budget=Budget(tokens=100))
    [parent] = lane.claim()
    child = lane.deliver(lane.spawn(parent, budget=Budget(tokens=50)), 1)
    grandchild = lane.deliver(lane.spawn(child), 1)
    assert lane.spend(grandchild, "a", tokens=51)["budget"] == child.task_id
    assert lane.spend(parent, "b", tokens=70) is None
    assert lane.spend(grandchild, "c", tokens=31)["budget"] == root.id
    assert lane.spend(grandchild, "d", tokens=30) is None


def test_one_approval_tops_a_budget_up_once(client, lane):
    task = client.enqueue("job", budget=Budget(tokens=100, on_exhausted="ask"))
    [run], leave = lane.claim(), new_id()
    lane.spend(run, "a", tokens=100)
    assert lane.spend(run, "b", tokens=100)["asks"]
    assert lane.spend(run, "b", leave, task.id, tokens=100) is None
    assert lane.spend(run, "c", leave, task.id, tokens=1)["asks"]
    assert client.timeline(task.id).usage.limits == {"tokens": 200}


def test_a_top_up_raises_only_the_measure_that_ran_out(client, lane):
    task = client.enqueue("job", budget=Budget(tokens=100, cost=5, tool_calls=0, on_exhausted="ask"))
    assert lane.spend(*lane.claim(), "a", new_id(), task.id, tokens=150, cost=1) is None
    assert client.timeline(task.id).usage.limits == {"tokens": 250, "cost": 5, "tool_calls": 0}


def test_nobody_is_asked_for_a_top_up_that_a_budget_above_would_refuse(client, lane):
    client.enqueue("job", budget=Budget(tokens=10))
    child = lane.deliver(lane.spawn(*lane.claim(), budget=Budget(tokens=5, on_exhausted="ask")), 1)
    assert lane.spend(child, "a", tokens=6)["asks"]
    assert not lane.spend(child, "b", tokens=11)["asks"]


def test_nobody_is_asked_for_a_top_up_that_the_sessions_budget_would_refuse(client, lane):
    lane.limit(session_budget={"tokens": 10})
    client.enqueue("job", session="s", budget=Budget(tokens=5, on_exhausted="ask"))
    [run] = lane.claim()
    assert lane.spend(run, "a", tokens=6)["asks"]
    assert not lane.spend(run, "b", tokens=11)["asks"]


@pytest.mark.parametrize(("last_charge", "charged"), [(40, True), (41, False)])
def test_a_session_that_reaches_its_budget_pauses_itself_and_says_why(client, lane, last_charge, charged):
    lane.limit(session_budget={"tokens": 100, "cost": None})
    *_, third = client.enqueue_many([NewTask("job", session="s")] * 3)
    for tokens, fits in [(60, True), (last_charge, charged)]:
        [run] = lane.claim()
        assert (lane.spend(run, "call", tokens=tokens, cost=1) is None) == fits
        lane.settle(run)
    assert lane.claim() == []
    assert client.sessions()[0].pause_reason == f"its session budget ran out in task {run.task_id}"

    client.resume("s")
    [run] = lane.claim()
    assert (run.task_id, lane.spend(run, "call", tokens=99)) == (third, None)


def test_a_pause_by_hand_does_not_refill_a_sessions_budget(client, lane):
    lane.limit(session_budget={"tokens": 100})
    client.enqueue_many([NewTask("job", session="s"), NewTask("job", session="other")])
    run, other = lane.claim()
    lane.spend(run, "a", tokens=60)
    client.pause("s")
    client.resume("s")
    assert lane.spend(run, "b", tokens=60)
    assert lane.spend(other, "b", tokens=60) is None


@pytest.mark.parametrize(("own_session", "paused"), [(None, ["s"]), ("s", ["s"]), ("own", ["own", "s"])])
def test_a_child_is_charged_once_to_its_parents_session_and_to_its_own(client, lane, own_session, paused):
    lane.limit(session_budget={"tokens": 100})
    client.enqueue("job", session="s")
    [parent] = lane.claim()
    lane.spawn(parent, session=own_session)
    lane.settle(parent)
    [child] = lane.claim()
    assert [lane.spend(child, name, tokens=50) is None for name in "abc"] == [True, True, False]
    assert sorted(session.name for session in client.sessions() if session.paused_at) == paused
