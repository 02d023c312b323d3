"""A dead worker's tasks run again long before its leases end, which here is after ten minutes."""

import pytest

from tests.support.waiting import reach, until
from tests.workers.processes.crew import outcomes

pytestmark = [
    pytest.mark.processes,
    pytest.mark.direct(reason="presence is a session's lock, which a worker behind a pooler does not take"),
]


def attends(crew, process):
    return crew.sql("SELECT missed_at IS NULL FROM runlane.presence WHERE worker LIKE %s", f"%:{process.pid}:%")


def test_a_killed_workers_task_runs_again_without_waiting_for_the_lease(crew, diary, client):
    doomed = crew.worker()
    task = client.enqueue("gated", session="s")
    diary.expect("start", 1)
    until(lambda: attends(crew, doomed), "the worker to attend")
    crew.worker()
    doomed.crash()

    diary.expect("start", 2)
    diary.open_gate("go")
    reach(client, task, "succeeded")
    assert outcomes(client, task) == ["lost", "succeeded"]
    assert "its connection closed" in client.runs(task.id)[0].error
    assert crew.sql("SELECT count(*) FROM runlane.worker WHERE alive_until > now()") == [(1,)]


def test_a_worker_that_was_cut_off_stops_its_handlers_when_it_is_back(crew, diary, client, wire):
    cut_off = crew.worker(RUNLANE_DATABASE_URL=wire.url)
    task = client.enqueue("gated")
    diary.expect("start", 1)
    until(lambda: attends(crew, cut_off), "the worker to attend")
    crew.worker()
    wire.sever()
    diary.expect("start", 2)
    wire.mend()

    diary.expect("stopped", 1, attempt=1)
    until(lambda: attends(crew, cut_off) == [(True,)], "the worker to attend again")
    diary.open_gate("go")
    assert reach(client, task, "succeeded").result == 2
