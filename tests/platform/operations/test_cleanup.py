"""What people see of a task that cleans up."""

import pytest

from tests.notifications.receiver import rule
from tests.platform.operations.support import notices, running
from tests.support.reused import reused_url, url  # noqa: F401


def progress(client, task):
    return [(undo.name, undo.status) for undo in client.timeline(task).undos]


def test_a_cancelled_task_shows_how_far_its_undos_got(client, shop):
    task = shop.start("trip")
    assert progress(client, task) == []
    cancelled = client.cancel(task)
    assert (cancelled.state, cancelled.ending) == ("queued", "cancelled")
    assert client.tasks() == client.tasks(tenant="default") == [cancelled]

    shop.refunds_are_down = True
    shop.drain()
    assert progress(client, task) == [("hotel", "unknown"), ("flight", "pending")]
    review, cleanup = client.why(task).reasons
    assert "The effect that undoes 'hotel#1' may or may not" in review.text
    assert "will then be cancelled. Undone: 0 of 2. Left: 'hotel' (in doubt) and 'flight' (not begun)" in cleanup.text

    shop.refunds_are_down = False
    client.review(task, happened=True, by="ops")
    shop.drain()
    ended = client.wait(task, 0)
    assert (ended.state, ended.ending, shop.undone) == ("cancelled", None, ["tx-flight"])
    assert progress(client, task) == [("hotel", "done"), ("flight", "done")]


def test_a_clean_up_can_be_skipped_before_or_after_it_is_owed(client, shop):
    before, after, in_bulk = (shop.start("trip", session=name) for name in "abc")
    client.cancel(after)
    client.cancel(before, clean_up=False), client.cancel(after, clean_up=False)
    client.cancel_many(session="c", clean_up=False)
    shop.drain()
    assert shop.undone == []
    for task in (before, after, in_bulk):
        assert [reason.cause for reason in client.why(task).reasons] == ["cancelled", "not_undone"]


def test_a_cancelled_run_is_not_over_until_it_has_cleaned_up_and_is_announced_once(client, lane, apply):
    apply(client, notify=[rule("task.ended")])
    claim = running(client, lane)
    task = client.cancel(claim.task_id)
    assert (task.state, task.ending) == ("cancelled", "cancelled")
    with pytest.raises(TimeoutError, match="may still have to clean up"):
        client.wait(task.id, 0)

    lane.settle(claim, "cancelled", has_cleanup=True)
    [cleaning] = lane.claim()
    lane.settle(cleaning, "cleaned_up")
    assert client.wait(task.id, 0).state == "cancelled"
    assert [(it["type"], it["data"]["state"]) for it in notices(client)] == [("task.ended", "cancelled")]


def test_a_failure_is_announced_once_after_its_clean_up(client, lane, apply):
    events = ["task.ended", "task.dead_letter"]
    apply(client, notify=[rule(*events)])
    claim = running(client, lane)
    lane.store(claim, "hold", call={"undo": True})
    lane.settle(claim, "failed", error="It broke.", spent=True)
    assert (client.get(claim.task_id).ending, notices(client)) == ("dead_letter", [])
    lane.settle(*lane.claim(), "cleaned_up")
    assert sorted(it["type"] for it in notices(client)) == sorted(events)


@pytest.mark.parametrize("clean_up", [True, False])
def test_doubt_on_a_cancelled_task_puts_off_its_clean_up(client, shop, clean_up):
    shop.is_down = True
    task = shop.start("trip")
    assert not client.cancel(task).is_over
    assert client.cancel(task, clean_up=clean_up).is_over is not clean_up
    client.review(task, happened=True, result={"id": "tx-1"}, by="ops")
    shop.drain()
    assert (client.wait(task, 0).state, shop.undone) == ("cancelled", ["tx-1"] if clean_up else [])
