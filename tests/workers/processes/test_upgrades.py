"""This release goes on working while the next one migrates the ledger, and afterwards."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count

import psycopg
import pytest

from chaos import next_release
from runlane import NewTask, Role
from runlane.ledger import version
from tests.server.support import http
from tests.support.fleet import ROOT
from tests.support.waiting import reach, until
from tests.workers.processes.crew import outcomes

pytestmark = pytest.mark.processes


def later(folder, more=""):
    return {"PYTHONPATH": f"{next_release.build(folder / 'next', more)}{os.pathsep}{ROOT}"}


def test_an_upgrade_under_load_fails_no_task_and_loses_no_lease(crew, fleet, diary, client, url, tmp_path):
    release = later(tmp_path)
    scheduler, server = fleet.start("scheduler"), fleet.start("serve", "--port", 0)
    workers = crew.workers(2, lease=20)
    address = until(lambda: server.output.partition("Serving on ")[2].partition(". ")[0], "the server")
    token = client.create_token("billing", role=Role.SERVICE).token
    held = client.enqueue("gated_once")
    reach(client, held, "running")
    stopping = threading.Event()

    def keep(send):
        for number in count():
            send(number)
            if stopping.wait(0.01):
                return

    def in_a_transaction(_):
        with theirs.transaction():
            client.enqueue("nothing", connection=theirs)

    def over_http(_):
        reply = caller.post("/api/v1/tasks", json={"name": "nothing"}, headers={"Authorization": f"Bearer {token}"})
        assert reply.is_success, reply.text

    def a_worker_has(process, mark="true"):
        claimed = f"SELECT 1 FROM runlane.task WHERE final_worker LIKE %s AND {mark} LIMIT 1"
        until(lambda: any(each.done() for each in load) or crew.sql(claimed, f"%:{process.pid}:%"), "a run to end")

    with psycopg.connect(url, prepare_threshold=None) as theirs, http(address) as caller, ThreadPoolExecutor(5) as pool:
        senders = [
            lambda _: client.enqueue_many([NewTask("nothing")] * 5),
            lambda number: client.enqueue("mark", session=f"s{number % 20}"),
            lambda _: client.tasks(limit=5),
            in_a_transaction,
            over_http,
        ]
        load = [pool.submit(keep, send) for send in senders]
        try:
            for worker in workers:
                a_worker_has(worker)
            assert "was brought to" in fleet.run("migrate", **release).stdout
            for worker in [*workers, crew.worker(lease=20, **release)]:
                a_worker_has(worker, "claimed_under = 2")
        finally:
            stopping.set()
        for sender in load:
            sender.result()

    client.set_schedule("after", "nothing", at=datetime.now(UTC) + timedelta(seconds=1))
    until(lambda: crew.sql("SELECT 1 FROM runlane.task WHERE schedule_id = 'after'"), "the old scheduler to fire")
    diary.open_gate("go")
    crew.all_succeed(crew.sql("SELECT count(*) FROM runlane.task")[0][0])
    assert crew.sql("SELECT DISTINCT attempt, outcome FROM runlane.task_run") == [(1, "succeeded")]
    for process in [*workers, scheduler, server]:
        assert process.poll() is None
        assert "Traceback" not in process.output


def test_a_migration_that_would_outlast_a_lease_is_taken_back(crew, fleet, diary, client, tmp_path):
    release = later(tmp_path, "SELECT pg_sleep(60)")
    crew.worker(lease=5)
    held = client.enqueue("gated_once")
    reach(client, held, "running")

    migration = fleet.start("migrate", **release)
    until(lambda: "longer than the running tasks' leases last" in migration.output, "the migration to give way")
    migration.crash()
    diary.open_gate("go")

    reach(client, held, "succeeded")
    assert outcomes(client, held) == ["succeeded"]
    assert crew.sql("SELECT runlane.stamp() ->> 'revision'") == [(version.revision(),)]
