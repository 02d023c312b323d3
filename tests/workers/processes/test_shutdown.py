"""SIGTERM and Ctrl-C."""

import signal

import pytest

from tests.support.waiting import reach, until
from tests.workers.processes.crew import exit_status, outcomes

pytestmark = pytest.mark.processes


def stop(worker, number=signal.SIGTERM):
    worker.send_signal(number)
    until(lambda: "Stopping" in worker.output, "the worker to take the signal")


def test_sigterm_stops_claiming_and_lets_runs_finish(crew, diary, client):
    worker = crew.worker("--grace", 600)
    running, behind = (client.enqueue("gated_once", session="s") for _ in range(2))
    diary.expect("start")
    stop(worker)
    late = client.enqueue("mark")
    diary.open_gate("go")

    assert exit_status(worker) == 0
    assert [outcomes(client, task) for task in (running, behind, late)] == [["succeeded"], [], []]


@pytest.mark.parametrize("how", ["grace", "second signal", "application"])
def test_unfinished_runs_are_handed_back_at_no_cost_in_retries(crew, diary, client, how):
    worker = crew.application() if how == "application" else crew.worker("--grace", 0.3 if how == "grace" else 600)
    tasks = [client.enqueue(name, session=name) for name in ("gated_once", "gated_plain")]
    diary.expect("start", 2)
    if how == "second signal":
        stop(worker, signal.SIGINT)
        assert crew.states() == {"running": 2}
    worker.terminate()

    assert exit_status(worker) == 0
    assert "Traceback" not in worker.output
    assert bool(diary.read("application went on")) == (how == "application")
    diary.open_gate("go")
    crew.worker()
    for task in tasks:
        reach(client, task, "succeeded")
        assert outcomes(client, task) == ["released", "succeeded"]
