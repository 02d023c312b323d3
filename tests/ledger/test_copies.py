"""A copy does no harm until it is declared, and nothing in ordinary operation stops the original."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import pytest

from runlane import App, Client, Conflict
from runlane.accounts.operations import bearer
from runlane.embedded import EmbeddedPostgres, binaries
from runlane.embedded.system_account import SystemAccount
from runlane.ledger import version
from runlane.ledger.connections.database import Database
from runlane.ledger.copies.recognition import IsCopy
from runlane.ledger.migrate import migrate
from runlane.platform.app import worker_for
from runlane.relay import payloads
from runlane.relay.objects import ObjectStore
from tests.compatibility.stored import LEDGERS, restore
from tests.support import replicas
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import until

pytestmark = pytest.mark.replicas

LARGE = "x" * 300_000


def run(url, operation, **options):
    with closing(Database(lambda: url, **options)) as database:
        return database.run(operation)


def is_served(url):
    try:
        run(url, version.require_current())
    except IsCopy:
        return False
    return True


def collect(url):
    return run(url, payloads.configured().collect_orphans(timedelta()), on_copy="allow")


def runlane(*words, **settings):
    command = [sys.executable, "-m", "runlane", *map(str, words)]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=120)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNLANE_PAYLOAD_STORE", url := (tmp_path / "payloads").as_uri())
    return ObjectStore(url)


@pytest.fixture
def original():
    with replicas.primary() as server:
        yield server


def test_a_physical_copy_runs_and_deletes_nothing_until_it_is_separated(original, store, tmp_path):
    with Client(original.url) as client:
        waiting = client.enqueue("job")
        copy = original.copy()
        large = client.enqueue("job", {"text": LARGE})  # to the copy, its object is an orphan
        assert (is_served(copy.url), collect(copy.url)) == (False, 0)
        run(copy.url, payloads.configured().delete_of([large.id]), on_copy="allow")

        (tmp_path / "jobs.py").write_text(
            "import runlane\napp = runlane.App()\n@app.task\nasync def job(ctx): return 1\n"
        )
        env, log = os.environ | {"RUNLANE_DATABASE_URL": copy.url}, tmp_path / "log"
        command = [sys.executable, "-m", "runlane", "worker", "jobs:app"]
        with log.open("w") as out, Client(copy.url) as other:
            worker = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=out, stderr=out)
            try:
                until(lambda: worker.poll() or "is waiting" in log.read_text(), "the worker to be refused")
            finally:
                worker.kill()
                worker.wait()
            assert "held as a copy" in log.read_text()
            assert other.get(waiting.id).state == "queued"
            doctor = runlane("doctor", RUNLANE_DATABASE_URL=copy.url)
            assert (doctor.returncode, "not tried from a copy" in doctor.stdout) == (1, True)
            assert runlane("ledger", "separate", RUNLANE_DATABASE_URL=copy.url).returncode == 0
            assert is_served(copy.url)
            assert other.ledger().id != client.ledger().id

        assert collect(copy.url) == 0
        assert client.get(large.id).args == {"text": LARGE}
        with pytest.raises(Conflict, match="is the original"):
            client.separate_ledger()


def test_a_snapshot_from_before_the_upgrade_is_held_and_deletes_none_of_the_originals_payloads(store, tmp_path):
    named = "SELECT left(md5(system_identifier || ':' || oid), 12) FROM pg_control_system(), pg_database"
    with replicas.primary(migrated=False) as original:
        restore(LEDGERS / "0010", original.programs, original.url, tmp_path / "earlier")
        [(folder,)] = original.sql(f"{named} WHERE datname = current_database()")
        original.sql(f"""
            DELETE FROM runlane.worker;
            UPDATE runlane.task SET created_at = now(), ended_at = ended_at + (now() - ended_at),
                args = regexp_replace(args::text, '"key": "\\w+/', '"key": "{folder}/')::json""")
        copy = original.copy()
        store.put(f"{folder}/{uuid4()}/later", b"value")
        migrate(copy.url)
        assert (is_served(copy.url), collect(copy.url)) == (False, 0)
        migrate(original.url)
        assert (is_served(original.url), collect(original.url)) == (True, 1)

        store.put(f"{folder}/{uuid4()}/later", b"value")
        with Client(copy.url) as restarted:  # which is what it would look like
            assert restarted.adopt_ledger().id == folder
        assert (is_served(copy.url), collect(copy.url)) == (True, 1)


def test_an_adopted_backup_fires_the_same_task_and_its_tokens_need_confirming(original):
    day = datetime(2025, 3, 1, tzinfo=UTC)

    def fire(client):
        assert client.backfill("pay", day, day + timedelta(hours=12)).fired == 1
        return client.tasks()[0].id

    with Client(original.url) as client:
        client.set_schedule("pay", "job", cron="0 9 * * *")
        leaked, sound = (client.create_token(name, role="viewer") for name in ("leaked", "sound"))
        backup, staging = original.copy(), original.copy()
        client.revoke_token(leaked.id)
        first = fire(client)

    with Client(backup.url) as restored, Client(staging.url) as other:
        restored.adopt_ledger()
        other.separate_ledger()
        backup.stop("fast")
        backup.start()
        assert is_served(backup.url)
        assert fire(restored) == first != fire(other)
        assert [token.status for token in restored.tokens()] == ["unconfirmed"] * 2
        assert runlane("tokens", "confirm", sound.id, RUNLANE_DATABASE_URL=backup.url).returncode == 0
        assert [bool(run(backup.url, bearer(it.token))) for it in (leaked, sound)] == [False, True]


def test_children_that_are_spawned_again_after_a_restore_keep_their_keys_and_lend_them_to_no_other(original):
    def keys_at(server, payees):
        app, keys = App(server.url), []

        @app.task
        async def pay(ctx, payees, label=None):
            keys.append((label, ctx.idempotency_key("pay")))
            for payee in payees:
                await ctx.spawn(pay, {"payees": [] if label else ["bank"], "label": f"{label or ''}/{payee}"})

        with Client(server.url) as client:
            client.adopt_ledger()
            client.set_schedule("pay", "pay", args={"payees": payees}, cron="0 9 * * *")
            client.backfill("pay", day := datetime(2025, 3, 1, tzinfo=UTC), day + timedelta(hours=12))
        asyncio.run(worker_for(app).run(until_idle=True))
        return set(keys)

    assert is_served(original.url)
    backup = original.copy()
    first, again = keys_at(original, ["ann", "ann", "bob"]), keys_at(backup, ["ann", "ann", "cy"])
    assert len({key for _, key in first | again}) == len(first | again) == 9
    assert {label for label, _ in first ^ again} == {"/bob", "/bob/bank", "/cy", "/cy/bank"}


def test_new_names_restarts_and_a_named_standby_are_the_original(original, tmp_path, monkeypatch, caplog):
    assert is_served(original.url)
    original.stop()
    original.start(socket_directory=original.data.parent)
    assert is_served(f"host={original.data.parent} port={original.port} user=postgres dbname=postgres")
    with pgbouncer(original.url, owned=original.data) as pooler:
        assert is_served(pooler + "postgres")
        original.stop()
        original.start()
        assert is_served(original.url.replace("127.0.0.1", "localhost"))

    standby = original.standby()
    with Client(f"{standby.url}?target_session_attrs=standby") as reader:
        assert (reader.tasks(), "held as a copy" in caplog.text) == ([], False)
    (services := tmp_path / "pg_service.conf").write_text(
        f"[app]\nhost=127.0.0.1,127.0.0.1\nport={original.port},{standby.port}\nuser=postgres\ndbname=postgres\n"
    )
    monkeypatch.setenv("PGSERVICEFILE", str(services))
    assert is_served("service=app")
    standby.catch_up(original)
    original.stop()
    standby.promote()
    assert is_served(standby.url)

    clone = standby.copy()
    assert not is_served(clone.url)
    standby.stop()
    clone.stop()
    clone.port = standby.port  # as when a name moves
    clone.start()
    assert is_served(standby.url)


@pytest.fixture
def place():
    with tempfile.TemporaryDirectory(prefix="rl-", dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


def test_an_embedded_home_may_move_but_its_copy_is_held(place):
    def shown(name):
        return runlane("ledger", "show", RUNLANE_HOME=str(place / name)).stdout

    assert "This is the ledger" in shown("first")
    (place / "first").rename(place / "moved")
    assert "This is the ledger" in shown("moved")
    shutil.copytree(place / "moved", place / "copy")
    assert "This is a copy" in shown("copy")


def test_embedded_data_whose_version_has_gone_is_upgraded_and_keeps_its_identity(place, store, monkeypatch):
    home = place / "home"
    newest, former = (
        binaries._copy_within_reach(it, SystemAccount.for_data(home)) if os.geteuid() == 0 else it
        for it in binaries._bundled()
    )
    monkeypatch.setenv("RUNLANE_HOME", str(home))
    monkeypatch.setenv(binaries.SETTING, str(former))
    task = runlane("enqueue", "job").stdout.strip()
    before = runlane("ledger", "show").stdout

    monkeypatch.setenv(binaries.SETTING, str(newest))
    assert "runlane ledger upgrade --from" in runlane("ledger", "show").stderr
    assert runlane("ledger", "upgrade", "--from", newest).returncode == 1
    done = runlane("ledger", "upgrade", "--from", former)
    assert done.returncode == 0, done.stderr
    assert [(home / "postgres" / it / "PG_VERSION").read_text() for it in ("data", "data.16")] == ["18\n", "16\n"]

    (home / "postgres/data").rename(home / "postgres/data.upgraded")  # as if it had crashed at its last step
    with EmbeddedPostgres(home) as server, Client(server.url) as client:
        assert client.get(task).state == "queued"
        assert f"This is the ledger {client.ledger().id}." in before
        store.put(f"{client.ledger().id}/{task}/old", b"orphan")
        assert (is_served(server.url), collect(server.url)) == (True, 1)
