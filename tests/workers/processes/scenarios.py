"""Scenarios that must hold on a direct connection and through a pooler alike."""

from runlane import NewTask
from tests.support.waiting import until
from tests.workers.processes.crew import SHORT_LEASE, most_at_once


def kill_a_worker_and_then_a_successor(crew, client):
    diary = crew.diary
    first = crew.worker(lease=SHORT_LEASE)
    tasks = client.enqueue_many([NewTask("three_steps")] * 20)
    until(lambda: {entry.task for entry in diary.read("two")} == set(tasks), "all to be in step two")
    first.crash()
    successors = crew.workers(3, "--concurrency", 10, lease=SHORT_LEASE)
    [taken, *_] = until(lambda: [e for e in diary.read("two") if e.pid != first.pid], "a lease to run out")
    second = next(worker for worker in successors if worker.pid == taken.pid)
    second.crash()
    diary.open_gate("two")

    crew.all_succeed(20)
    assert sorted(entry.task for entry in diary.read("one")) == sorted(tasks)
    for task in tasks:
        entries = diary.read(task=task)
        attempts = [entry.attempt for entry in entries]
        assert attempts == sorted(attempts), "an attempt went on after the next had started"
        assert [run.outcome for run in client.runs(task)][-2:] == ["lost", "succeeded"]
        assert entries[-1].pid not in (first.pid, second.pid)


def run_a_line_on_four_workers(crew, client):
    crew.workers(4)
    client.enqueue_many(NewTask("mark", {"label": n, "failures": int(n % 10 == 0)}, session="line") for n in range(200))

    crew.all_succeed(200)
    expected = [n for n in range(200) for _ in range(2 if n % 10 == 0 else 1)]
    assert [entry.label for entry in crew.diary.read("start")] == expected, "the line ran out of order"
    assert most_at_once(crew.diary.read()) == 1
