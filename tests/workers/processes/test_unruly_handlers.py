"""Handlers that hog their worker or will not stop."""

import pytest

from tests.support.waiting import reach, until
from tests.workers.processes.crew import SHORT_LEASE, exit_status, outcomes

pytestmark = pytest.mark.slow


def test_a_busy_handler_keeps_its_lease_unless_it_keeps_the_gil(crew, diary, client):
    ways, lease = ("await", "block", "spin", "gil"), 2 * SHORT_LEASE  # it must survive a busy machine
    hogs, neighbours = {}, {}
    # Each gets a queue, and so a worker, of its own.
    workers = [crew.worker("--queue", how, lease=lease) for how in ways]
    for how in ways:
        hogs[how] = client.enqueue("hog", {"how": how, "seconds": 5 * lease}, queue=how)
        neighbours[how] = client.enqueue("gated", queue=how)
    diary.expect("start", 2 * len(ways))
    idle = crew.worker(*(option for how in ways for option in ("--queue", how)))
    diary.open_gate("hog")
    for task in hogs.values():
        reach(client, task, "succeeded")
    diary.expect("end", label="gil", attempt=1)
    diary.open_gate("go")

    crew.all_succeed(2 * len(ways))
    for how in ways[:3]:
        assert outcomes(client, hogs[how]) == outcomes(client, neighbours[how]) == ["succeeded"], how
    until(lambda: f"task {hogs['gil'].id} no longer held" in workers[3].output, "the late result to be refused")
    assert (outcomes(client, hogs["gil"]), client.get(hogs["gil"].id).result) == (["lost", "succeeded"], 2)
    assert diary.read("start", label="gil", attempt=2)[0].pid == idle.pid


@pytest.mark.parametrize("how", ["swallow", "executor"])
def test_a_handler_that_will_not_stop_does_not_keep_the_process(crew, diary, client, how):
    worker = crew.worker("--grace", 0)
    task = client.enqueue("stubborn", {"how": how})
    diary.expect("start")
    worker.terminate()

    assert exit_status(worker) == 0
    assert outcomes(client, task) == ["released"]


def test_a_blocked_event_loop_does_not_make_a_worker_deaf_to_sigterm(crew, diary, client):
    worker = crew.worker("--grace", 0)
    client.enqueue("stubborn", {"how": "block"})
    diary.expect("start")
    worker.terminate()

    assert exit_status(worker) == 1
    assert "The event loop is blocked" in worker.output
