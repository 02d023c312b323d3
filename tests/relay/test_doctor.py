import json

import psycopg
import pytest

from runlane.ledger import scratch
from runlane.ledger.channels import channels
from runlane.ledger.metrics import metrics
from runlane.ledger.runs import polls
from runlane.platform import doctor
from runlane.server import exposition
from tests.notifications.receiver import rule

pytestmark = pytest.mark.processes


@pytest.fixture
def examine(url, monkeypatch):
    def run(**settings):
        for name, value in ({"database_url": url} | settings).items():
            monkeypatch.setenv(f"RUNLANE_{name.upper()}", value)
        return {check.name: f"{check.status}: {check.detail}" for check in doctor.examine()}

    return run


def test_the_doctor_passes_a_sound_installation_and_leaves_nothing_behind(fleet, tmp_path, sql):
    found = fleet.json("doctor", RUNLANE_PAYLOAD_STORE=(tmp_path / "store").as_uri())
    statuses = {check["name"]: check["status"] for check in found}
    assert [statuses[name] for name in ("schema", "transport", "payload store")] == ["ok"] * 3
    assert not [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    assert sql("SELECT 1 FROM runlane.set_aside") == []


def test_a_missing_schema_fails_with_the_command_to_run(fleet, server):
    with scratch.database(server.start(), migrated=False) as empty:
        done = fleet.run("doctor", status=1, RUNLANE_DATABASE_URL=empty)
    assert "FAILED schema" in done.stdout and "runlane migrate" in done.stdout and "schema" in done.stderr


def test_each_broken_part_is_named_whatever_else_is_broken(examine, tmp_path):
    (tmp_path / "file").touch()
    found = examine(
        database_url=f"postgresql://role:hunter2@/ledger?host={tmp_path}",
        transport="kafka",
        payload_store=(tmp_path / "file").as_uri(),
    )
    assert [found[name][:6] for name in ("database", "transport", "payload store")] == ["failed"] * 3
    assert "hunter2" not in str(found)


def test_the_doctor_says_whether_a_worker_is_alive_and_what_none_can_run(examine, lane, client):
    assert examine()["workers"].startswith("warning: No worker is alive")
    lane.run(polls.register(lane.claimant, 1))
    assert examine()["workers"] == "ok: 1 alive."
    client.enqueue("unknown")
    assert "none has a handler for 'unknown'" in examine()["workers"]
    lane.run(channels.report_ready(lane.claimant.id, ["default"], 600))
    assert "runlane relay" in examine()["relays"]


def test_the_doctor_names_the_oldest_transaction(examine, url, monkeypatch):
    with psycopg.connect(url) as older, psycopg.connect(url) as newer:
        [(pid,)] = older.execute("SELECT pg_backend_pid()")
        newer.execute("SELECT 1")
        assert examine()["oldest transaction"].startswith("ok: Open for")
        monkeypatch.setattr(doctor, "_OLD_TRANSACTION_SECONDS", 0)
        found = examine()["oldest transaction"]
        assert found.startswith("warning") and f"pid {pid}," in found


def test_the_relay_says_that_the_postgres_transport_needs_none(fleet):
    assert "needs no relay" in fleet.run("relay", status=1).stderr


def test_quiet_troubles_show_in_the_doctor_and_the_metrics(examine, lane, client, tmp_path):
    def figures():
        text = exposition.render(lane.run(metrics.figures(None))).decode()
        names = (
            "notices_undelivered",
            "tasks_in_review",
            'tasks_failed_total{state="dead_letter"}',
            'queue_unserved{queue="default"}',
        )
        return [float(text.partition(f"\nrunlane_{name} ")[2].split()[0]) for name in names]

    (file := tmp_path / "runlane.json").write_text(json.dumps({"notify": [rule("task.failed")]}))
    client.apply(file)
    assert [examine()[name][:2] for name in ("notices", "reviews", "failures")] == ["ok"] * 3
    assert figures() == [0, 0, 0, 0]
    client.enqueue("job"), client.enqueue("job"), client.enqueue("unknown")
    lane.register()
    doubtful, dead = lane.claim()
    lane.intend(doubtful, "pay")
    lane.fail(doubtful)
    while lane.settle(dead, "failed", error="Boom") and client.get(dead.task_id).state != "dead_letter":
        lane.advance(3600)
        [dead] = lane.claim()
    sender = lane.another(names=["runlane.notify"])
    sender.settle(*sender.claim(), "failed", error="The receiver answered 500.")

    found = examine()
    assert found["notices of ops"].startswith("warning: 1 not delivered. The latest: The receiver answered 500.")
    assert found["reviews"].startswith("warning: 1 task") and "warning: 1 in the last hour" in found["failures"]
    assert figures() == [1, 1, 1, 1]
