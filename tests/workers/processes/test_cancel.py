"""Cancelling a task in each place where it can be."""

import time

import pytest

from runlane import Conflict, NewTask
from tests.support.waiting import reach, until
from tests.workers.processes.crew import outcomes

pytestmark = pytest.mark.processes


@pytest.fixture(autouse=True)
def worker(crew):
    return crew.worker()


def with_one_behind(client, name, args=None):
    return client.enqueue_many([NewTask(name, args, session="s"), NewTask("mark", {"label": "behind"}, session="s")])


def test_cancelling_in_the_middle_of_a_line_keeps_the_order_of_the_rest(diary, client):
    tasks = client.enqueue_many(NewTask("gated", {"label": label}, session="s") for label in "ABCD")
    diary.expect("start")
    assert client.cancel(tasks[1]).state == "cancelled"
    diary.open_gate("go")

    reach(client, tasks[3], "succeeded")
    assert [entry.event + entry.label for entry in diary.read()] == [
        event + label for label in "ACD" for event in ("start", "end")
    ]


def test_cancelling_reaches_a_running_handler_before_its_successor_starts(diary, client):
    delays = []
    for name in ("gated", "gated_plain", "gated"):
        task, behind = with_one_behind(client, name)
        diary.expect("start", task=task)
        client.cancel(task)
        cancelled_at = time.time()

        reach(client, behind, "succeeded")
        events = [entry for entry in diary.read() if entry.task in (task, behind)]
        assert [entry.event for entry in events] == ["start", "stopped", "end", "start", "end"]
        assert (client.get(task).state, outcomes(client, task)) == ("cancelled", ["cancelled"])
        delays.append(events[1].at - cancelled_at)
    assert min(delays) < 1  # the best of three, since a busy machine can hold up any one


def test_cancelling_withdraws_a_request_for_approval(client):
    task, behind = with_one_behind(client, "wait_for_one", {"kind": "approval"})
    [approval] = until(client.approvals, "the request")
    client.cancel(task)

    assert client.approvals() == []
    with pytest.raises(Conflict, match="withdrawn"):
        client.approve(approval.id, by="finance-lead")
    reach(client, behind, "succeeded")
    assert (client.get(task).state, outcomes(client, task)) == ("cancelled", ["suspended"])


def test_cancelling_a_parent_stops_its_running_children(diary, client):
    task, behind = with_one_behind(client, "parent")
    diary.expect("start", 2, label="child")
    reach(client, task, "waiting")
    client.cancel(task)

    diary.expect("stopped", 2, label="child")
    reach(client, behind, "succeeded")
    assert client.get(task).state == "cancelled"
    assert [(child.state, child.attempt) for child in client.tasks(parent_id=task)] == [("cancelled", 1)] * 2


def test_a_task_cancelled_inside_an_effect_is_not_retried_before_a_review(crew, diary, client, bank):
    bank.answering.clear()
    diary.open_gate("call")
    task, behind = with_one_behind(client, "pay_and_check", {"port": bank.port})
    until(lambda: bank.calls["pay"], "the payment")
    client.cancel(task)
    diary.expect("call cut short")
    bank.answering.set()  # its thread keeps the session until then

    reach(client, behind, "succeeded")
    assert client.get(task).state == "cancelled"
    [step] = crew.fleet.json("tasks", "show", task)["steps"]
    assert (step["kind"], step["name"], step["status"]) == ("effect", "pay", "unknown")
    with pytest.raises(Conflict, match="review"):
        client.retry(task)
    client.review(task, happened=True, result="receipt-1", by="finance-lead")
    client.retry(task)
    assert reach(client, task, "succeeded").result == "receipt-1"
    assert bank.calls == {"pay": 1}
