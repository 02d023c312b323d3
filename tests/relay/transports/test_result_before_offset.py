"""Promise 6. A lock on the task's row stops a worker's commit, and the worker is killed while it waits there."""

import psycopg
import pytest

from tests.support.waiting import reach, until

pytestmark = pytest.mark.processes

LOCK = "SELECT 1 FROM runlane.task_row WHERE id = %s FOR NO KEY UPDATE"
WAITING = "SELECT pid, query FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def kill_before_its_commit(worker, sql):
    until(lambda: any("runlane.poll" in query for _, query in sql(WAITING)), "the worker's turn to wait for the lock")
    # One more statement from this worker shows that its loop has had the chance to acknowledge too early.
    moment = sql("SELECT clock_timestamp()")[0][0]
    sweeps = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query ~ %s AND query_start > %s"
    until(lambda: sql(sweeps, r"^SELECT runlane\.sweep", moment), "the worker's next sweep")
    worker.crash()
    for pid, _ in sql(WAITING):  # else the server would finish the dead worker's statement
        sql("SELECT pg_terminate_backend(%s, 60000)", pid)


def test_an_envelope_outlives_a_worker_that_dies_before_its_claim_commits(rig, client, url, sql):
    task = client.enqueue("noted", session="s")
    with psycopg.connect(url) as blocker:
        blocker.execute(LOCK, [task.id])
        kill_before_its_commit(rig.worker(), sql)

    assert rig.still_owes(task.id)
    rig.worker()
    rig.assert_once_and_in_order([task.id])
    assert client.get(task.id).attempt == 1


def test_an_envelope_outlives_a_worker_that_dies_before_its_result_commits(rig, client, url, sql, lane):
    task = client.enqueue("noted", {"gate": "g"}, session="s")
    worker = rig.worker(RUNLANE_LEASE_SECONDS="10")
    rig.starts(1)
    with psycopg.connect(url) as blocker:
        blocker.execute(LOCK, [task.id])
        rig.diary.open_gate("g")
        kill_before_its_commit(worker, sql)

    assert client.get(task.id).state == "running"
    assert rig.still_owes(task.id)
    lane.advance(60, sweep=False)
    rig.worker()
    reach(client, task, "succeeded")
    assert [run.outcome for run in client.runs(task.id)] == ["lost", "succeeded"]
