"""Deletion on request, and the tenant that a bulk operation reaches."""

import pytest

from runlane import Conflict, InvalidInput, NotFound
from runlane.ledger.steps import journal
from tests.notifications.receiver import rule
from tests.platform.operations.support import running, whole_ledger
from tests.scheduler.support import catch_up, hourly
from tests.support.lane import approval, approval_id

PRIVATE = "private-words"


def holders(url):
    return {table for table, rows in whole_ledger(url).items() if PRIVATE in rows or PRIVATE.encode().hex() in rows}


def test_nothing_that_a_task_held_is_left_and_its_key_does_not_run_again(
    client, lane, url, apply, tmp_path, monkeypatch
):
    monkeypatch.setenv("RUNLANE_PAYLOAD_STORE", (store := tmp_path / "store").as_uri())
    apply(client, notify=[rule("task.failed", "approval.requested")])
    large = {"text": PRIVATE * 30_000}
    other = client.enqueue("other", {"text": "x" * 300_000})
    task = client.enqueue("job", large, session="s", key="k")
    [claim] = lane.claim()
    lane.store(claim, "load", PRIVATE)
    lane.emit(claim, PRIVATE)
    lane.run(journal.store_artifact(claim, "file", PRIVATE.encode(), textual=True))
    client.signal(task.id, "go", PRIVATE)
    child = lane.spawn(claim, args={"text": PRIVATE}, queue="elsewhere")
    lane.suspend(claim, wait := approval(details={"text": PRIVATE}))
    client.approve(approval_id(wait), by="finance-lead", note=PRIVATE)
    [claim] = lane.claim()
    lane.intend(claim, "pay")
    lane.settle(claim, "failed", error=PRIVATE, traceback=PRIVATE)
    with pytest.raises(Conflict, match="has not ended"):
        client.delete(task.id)
    client.cancel(task.id, clean_up=False)
    with pytest.raises(Conflict, match="in doubt"):
        client.delete(task.id)
    client.review(task.id, happened=True, result=PRIVATE, by="auditor", note=PRIVATE)
    with pytest.raises(Conflict, match="Its parent"):
        client.delete(child)
    stored = "task_row past_run step stream signal artifact approval approval_answer review"
    assert holders(url) == set(stored.split())

    assert client.delete_many(session="s").changed == 1
    assert holders(url) == set()
    assert [other.id in str(path) for path in store.rglob("*") if path.is_file()] == [True]
    assert client.get(child).deleted_at and client.delete(task.id).deleted_at
    assert [answer.by for answer in client.approval(approval_id(wait)).answers] == ["finance-lead"]
    assert (client.enqueue("job", large, session="s", key="k").id, lane.claim()) == (task.id, [])
    with pytest.raises(Conflict, match="was deleted"):
        client.retry(task.id)
    with pytest.raises(NotFound, match="was deleted"):
        client.wait(task.id)


def test_a_deleted_tasks_slot_does_not_run_again(client, lane):
    slots = hourly(client, 1)
    client.backfill("report", slots[0], slots[-1])
    lane.drain()
    assert client.delete_many(tenant="default").changed == 1
    assert client.backfill("report", slots[0], slots[-1]).fired == 0
    catch_up(lane)
    assert lane.claim() == []


@pytest.mark.feature
def test_a_goal_goes_whole_once_it_has_ended(client, lane, url):
    goal = client.create_goal(PRIVATE, "job", {"text": PRIVATE}, tenant="acme")
    lane.settle(*lane.claim(), result=PRIVATE)
    assert len(client.delete_many(tenant="acme").refused) == 2
    client.cancel_goal(goal.id)
    with pytest.raises(Conflict, match=f"needed by {goal.id}"):
        client.delete(client.tasks()[0].id)
    assert client.delete_many(tenant="acme").changed == 2
    assert (holders(url), client.goals()) == (set(), [])


@pytest.mark.filterwarnings("ignore:Worker worker-1 is not known")
def test_a_bulk_operation_reaches_one_tenant_unless_all_are_asked_for(client, lane):
    for tenant in ("default", "acme", "globex"):
        lane.intend(claim := running(client, lane, tenant=tenant, session="chat-1"), "pay")
        lane.fail(claim)
    reply = {"happened": False, "by": "auditor"}
    for change, more in (
        (client.review_many, reply),
        (client.cancel_many, {}),
        (client.retry_many, {"state": "cancelled"}),
        (client.delete_many, {}),
    ):
        with pytest.raises(InvalidInput, match="3 tenants match"):
            change(name="job", **more)
        assert change(session="chat-1", dry_run=True, **more).matched == 1
        assert change(session="chat-1", all_tenants=True, **more).matched == 3
