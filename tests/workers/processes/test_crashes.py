"""Workers that are killed, and tasks that kill them."""

import pytest

from runlane import NewTask
from tests.support.waiting import until
from tests.workers.processes import scenarios
from tests.workers.processes.crew import most_at_once, outcomes

pytestmark = pytest.mark.processes


def keep_restarting(crew, client, start):
    """Does a service manager's job until every task has ended. Gives the number of deaths."""
    deaths, worker = 0, start()

    def ended():
        nonlocal deaths, worker
        if worker.poll() is not None:
            crew.lapse(worker)
            deaths, worker = deaths + 1, start()
        return all(task.state.final for task in client.tasks())

    until(ended, "every task to end")
    return deaths


def test_killed_workers_tasks_finish_from_their_stored_steps(crew, client):
    scenarios.kill_a_worker_and_then_a_successor(crew, client)


def test_a_task_that_kills_its_worker_runs_out_of_attempts_and_frees_its_session(crew, diary, client):
    killer, behind = client.enqueue_many([NewTask("killer", session="s"), NewTask("mark", session="s")])

    assert keep_restarting(crew, client, lambda: crew.worker("--concurrency", 1)) == 2
    assert [entry.event for entry in diary.read()] == ["killer", "killer", "killer", "start", "end"]
    assert (client.get(killer).state, client.get(behind).state) == ("dead_letter", "succeeded")
    for run, entry in zip(client.runs(killer), diary.read("killer"), strict=True):
        assert run.outcome == "lost"
        assert str(entry.pid) in run.error
    assert client.get(killer).error == run.error


@pytest.mark.parametrize("host", ["command", "application"])
def test_a_task_that_kills_its_worker_takes_no_neighbour_with_it(crew, diary, client, host):
    first, killer, *others = client.enqueue_many(
        [NewTask("neighbour"), NewTask("killer", {"company": 3}), NewTask("neighbour"), NewTask("neighbour")]
    )
    keep_restarting(crew, client, crew.application if host == "application" else crew.worker)

    assert (client.get(killer).state, len(diary.read("killer"))) == ("dead_letter", 3)
    for neighbour in (first, *others):
        assert outcomes(client, neighbour) == ["lost", "lost", "succeeded"]
    if host == "application":
        assert most_at_once(diary.read(attempt=3)) == 1
