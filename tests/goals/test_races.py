"""Publish, check, edit, lease loss and completion, colliding on real connections."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest

from runlane import Client, Conflict
from runlane.ledger.connections.errors import Fenced
from tests.goals.support import GOOD, JUDGED, REQUIRED, bind, saw, story
from tests.support import racing
from tests.support.racing import overlap, race
from tests.support.waiting import until

BAD = '{"total": null}'
CHANGES = {
    "publish": lambda client, id: client.publish_version(id, "report", BAD, expected_generation=1),
    "edit": lambda client, id: client.edit_goal(id, title="Stricter"),
    "require": lambda client, id: client.set_requirement(
        id, "totals", slot="report", fields=["tax"], expected_revision=1
    ),
    "add": lambda client, id: client.set_requirement(id, "tax", slot="report", fields=["tax"], expected_revision=0),
}


@pytest.fixture(autouse=True)
def gated(monkeypatch):
    monkeypatch.setattr(racing, "_GATED", ("goal", "goal_version", "goal_check", "goal_requirement", "task_row"))


@pytest.fixture
def other(url):
    with Client(url) as client:
        yield client


@pytest.fixture
def goal(client):
    return client.create_goal("Contested", "job", requirements=REQUIRED)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("route", ["turn", "owner"])
def test_a_change_and_a_completion_take_effect_in_one_order(url, client, other, hand, route, change):
    for change_first in (False, True):
        goal = client.create_goal("Contested", "job", requirements=REQUIRED)
        run = hand.next().prove().complete()
        complete = run.settle if route == "turn" else partial(client.complete_goal, goal.id)
        alter = partial(CHANGES[change], other, goal.id)
        if change_first:
            assert not isinstance(overlap(url, alter, complete)[0], Conflict)
            assert (client.goal(goal.id).status, story(client, goal).count("refused")) == ("active", 1)
        else:
            assert "read-only" in str(overlap(url, complete, alter)[1])
            assert client.goal_snapshot(goal.id).accepted["requirements"]["totals"]["generation"] == 1


@pytest.mark.parametrize("change", ["publish", "edit", "require"])
@pytest.mark.parametrize("check_first", [True, False])
def test_a_check_binds_only_what_it_saw(url, client, other, goal, change, check_first):
    client.publish_version(goal.id, "report", GOOD, expected_generation=0)
    both = [partial(client.check_requirement, goal.id, "totals", **saw()), partial(CHANGES[change], other, goal.id)]
    _, second = overlap(url, *(both if check_first else reversed(both)))
    assert isinstance(second, Conflict) == (not check_first and change != "edit")
    voided = {"publish": "superseded", "edit": "goal_edited", "require": "requirement_edited"}
    judged = {"publish": "unchecked", "edit": "bound", "require": "unchecked"}
    assert client.goal_snapshot(goal.id).requirements["totals"].status == (voided if check_first else judged)[change]


@pytest.mark.parametrize("change", ["publish", "require", "add"])
def test_of_two_writers_that_expect_the_same_number_one_is_refused(url, client, other, goal, change):
    bind(client, goal)
    first, second = overlap(url, *(partial(CHANGES[change], each, goal.id) for each in (client, other)))
    assert (isinstance(first, Conflict), isinstance(second, Conflict)) == (False, True)


def test_a_snapshot_waits_for_a_change_under_way(url, client, other, goal):
    bind(client, goal)
    _, seen = overlap(url, partial(CHANGES["publish"], other, goal.id), partial(client.goal_snapshot, goal.id))
    assert (seen.generation("report"), seen.requirements["totals"].status, len(seen.objections)) == (2, "superseded", 1)


def test_a_mark_that_lands_after_an_edit_is_stale(url, client, hand):
    goal = client.create_goal("Judged", "job", **JUDGED)
    hand.next().settle()
    overlap(url, partial(CHANGES["edit"], client, goal.id), hand.next().mark)
    assert client.goal_snapshot(goal.id).criteria["adds-up"].status == "stale"


@pytest.mark.parametrize("recovered", [False, True])
def test_a_run_that_lost_its_lease_can_do_nothing_to_its_goal(client, hand, goal, recovered):
    run = hand.next().prove().complete()
    hand.advance(601, sweep=recovered)
    for write in (partial(run.publish, expected=1), run.check, run.complete, run.mark):
        with pytest.raises(Fenced):
            write()
    assert not run.settle()
    hand.sweep()
    hand.next().settle()  # the successor does not ask, and the lost run's request is gone with it
    assert story(client, goal) == ["created", "continued"]


@pytest.mark.parametrize("act", ["publish", "settle"])
def test_a_lease_that_runs_out_in_the_wait_for_the_goals_lock_is_lost(url, client, hand, goal, sql, act):
    bind(client, goal)
    blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    lapsed = "SELECT lease_until < clock_timestamp() FROM runlane.task WHERE id = %s"
    for lease in (0.25, 1, 4, 16):  # until the call gets as far as the lock while its lease still holds
        run = hand.next().complete()
        with ThreadPoolExecutor(1) as thread, psycopg.connect(url) as holder:
            holder.execute("SELECT FROM runlane.goal FOR UPDATE")
            sql("UPDATE runlane.task_row SET lease_until = runlane.from_now(%s) WHERE id = %s", lease, run.id)
            acting = thread.submit(run.settle if act == "settle" else partial(run.publish, expected=1))
            waited = until(lambda acting=acting: (acting.done() and "no") or sql(blocked)[0][0]) != "no"
            until(lambda run=run: sql(lapsed, run.id)[0][0])
        if waited:
            break
        hand.sweep()
    snapshot = client.goal_snapshot(goal.id)
    assert (snapshot.goal.status, snapshot.generation("report")) == ("active", 1)
    if act == "settle":
        assert snapshot.goal.recheck == ["The run that asked no longer held its lease."]
    else:
        assert isinstance(acting.exception(), Fenced)


@pytest.mark.parametrize("settle_first", [True, False])
@pytest.mark.parametrize(("verb", "status"), [("cancel", "cancelled"), ("pause", "paused"), ("complete", "completed")])
def test_no_turn_starts_past_an_owner_who_stops_the_goal(url, client, hand, verb, status, settle_first):
    goal = client.create_goal("Stopped", "job")
    both = [hand.next().settle, partial(getattr(client, f"{verb}_goal"), goal.id)]
    overlap(url, *(both if settle_first else reversed(both)))
    assert (client.goal(goal.id).status, hand.claim()) == (status, [])


def test_everything_at_once_never_completes_on_bad_evidence(url, client, other, hand):
    """The audit that ends each test judges every completion afresh."""
    rng = random.Random(9)
    for _ in range(15):
        goal = client.create_goal("Brawl", "job", requirements=REQUIRED, max_turns=1)
        run = hand.next().prove().complete()
        changes = [partial(CHANGES[name], other, goal.id) for name in rng.sample(sorted(CHANGES), 2)]
        owner = [partial(client.check_requirement, goal.id, "totals", **saw()), partial(client.complete_goal, goal.id)]
        race(run.settle, *changes, *owner)
        ended = client.goal_snapshot(goal.id)
        assert ended.goal.status in ("completed", "exhausted")
        if ended.goal.status == "completed":
            assert [(it.generation, it.fields) for it in ended.requirements.values()] == [(1, ["total"])]
