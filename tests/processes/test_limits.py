"""Limits that must hold across workers."""

from runlane import NewTask
from tests.processes.crew import most_at_once
from tests.support.waiting import reach


def test_max_running_and_concurrency_hold_across_workers(crew, diary, client, lane):
    lane.limit("acme", max_running=5)
    crew.workers(3, "--concurrency", 3)
    for n in range(30):  # one by one, so that every worker is woken for each
        session = f"s{n % 10}" if n % 2 else None
        client.enqueue("gated", {"label": "tenant"}, tenant="acme", session=session)
        client.enqueue("two_at_once", {"label": "task"}, session=session)
    diary.expect("start", 5, label="tenant")
    diary.expect("start", 2, label="task")
    for task in client.enqueue_many([NewTask("mark")] * 10):  # the tasks that are held back take no slot
        reach(client, task, "succeeded")
    diary.open_gate("go")

    crew.all_succeed(70)
    assert len({entry.pid for entry in diary.read(label="tenant")}) > 1
    assert most_at_once(diary.read(label="tenant")) == 5
    assert most_at_once(diary.read(label="task")) == 2
