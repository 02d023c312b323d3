"""`migrate` keeps what users have made, or refuses and names it."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import psycopg
import pytest
from alembic import command

from runlane import Conflict, Unavailable
from runlane.ledger import migrate as migrating
from runlane.ledger import routines, version
from runlane.ledger.connections.database import Database
from runlane.ledger.migrate import migrate
from runlane.ledger.ops import select
from tests.support.waiting import until

pytestmark = pytest.mark.slow

THEIRS = """
CREATE VIEW public.report AS SELECT id, runlane.iso(created_at) AS made, runlane.from_now(0) FROM runlane.task;
CREATE FUNCTION runlane.mine() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
CREATE FUNCTION runlane.iso(date) RETURNS text LANGUAGE sql AS $$ SELECT 'mine' $$;
CREATE TRIGGER mine AFTER INSERT ON runlane.task_row FOR EACH ROW EXECUTE FUNCTION runlane.mine();
CREATE INDEX by_overspending ON runlane.task_row (overspent);
REVOKE EXECUTE ON FUNCTION runlane.family_of, runlane.retire_worker FROM PUBLIC;
GRANT EXECUTE ON FUNCTION runlane.family_of, runlane.retire_worker TO pg_monitor;
"""
AS_THEY_STAND = """
SELECT pg_get_viewdef('public.report'), pg_get_functiondef('runlane.mine'::regproc),
    pg_get_functiondef('runlane.iso(date)'::regprocedure), pg_get_indexdef('runlane.by_overspending'::regclass),
    (SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgname = 'mine'),
    (SELECT array_agg(proacl::text) FROM pg_proc WHERE proname IN ('family_of', 'retire_worker'))
"""
ROUTINES = "SELECT count(*) FROM pg_proc WHERE pronamespace = 'runlane'::regnamespace"


@pytest.fixture
def release(url, monkeypatch):
    """Makes this process a release whose routines have an edit, or whose migration is some SQL."""
    source = routines.source()

    def become(old="", new="", migration="SELECT"):
        assert old in source
        monkeypatch.setattr(routines, "source", lambda: source.replace(old, new, 1))
        monkeypatch.setattr(version, "digest", lambda: str(hash((old, new, migration))))
        monkeypatch.setattr(command, "upgrade", lambda it, _: it.attributes["connection"].exec_driver_sql(migration))

    yield become
    monkeypatch.undo()
    migrate(url)  # for the audit


def test_users_objects_and_grants_outlive_an_upgrade_or_are_named_by_its_refusal(url, sql, release):
    sql(THEIRS)
    before = sql(AS_THEY_STAND), sql(ROUTINES), sql("SELECT runlane.stamp()")
    mine = "CREATE FUNCTION runlane.mine() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;\n"
    for change, named in [
        (("from_now(seconds float8)", "from_now(seconds float8, more integer DEFAULT 0)"), "view report"),
        (("from_now(seconds float8)", "from_now(renamed float8)"), "view report"),
        (("CREATE FUNCTION", f"{mine}CREATE FUNCTION"), r"function runlane\.mine\(\)"),
    ]:
        release(*change)
        with pytest.raises(Conflict, match=f"{named}.*Nothing was changed"):
            migrate(url)
    assert (sql(AS_THEY_STAND), sql(ROUTINES), sql("SELECT runlane.stamp()")) == before

    release("retire_worker(claimant text, exiting boolean", "retire_worker(claimant text, exiting bool, n int = 0")
    assert migrate(url)
    assert (sql(AS_THEY_STAND), sql(ROUTINES)) == before[:2]


def test_an_index_or_a_constraint_that_would_go_with_its_column_is_named(url, sql, release):
    sql("ALTER TABLE runlane.worker ADD spare integer; CREATE INDEX by_spare ON runlane.worker (spare)")
    sql("ALTER TABLE runlane.worker ADD CHECK (spare > 0), ADD UNIQUE (id, spare)")
    release(migration="ALTER TABLE runlane.worker DROP spare")
    with pytest.raises(Conflict, match=r"index runlane\.by_spare") as refusal:
        migrate(url)
    assert "constraint worker_spare_check" in str(refusal.value)
    assert "constraint worker_id_spare_key" in str(refusal.value)


def test_an_open_transaction_is_named_and_nobody_is_held_up_for_it(url, client, release, monkeypatch):
    client.tasks()
    with psycopg.connect(url, application_name="checkout") as theirs:
        task = client.enqueue("job", connection=theirs)
        release(migration="SELECT 1")
        monkeypatch.setattr(migrating, "PATIENCE_SECONDS", 0)
        with psycopg.connect(url, autocommit=True) as impatient, ThreadPoolExecutor() as pool:
            impatient.execute("SET lock_timeout = '50ms'")
            migration = pool.submit(migrate, url)
            until(lambda: client.enqueue("job", connection=impatient) and migration.done(), "migrate to give up")
        with pytest.raises(Unavailable, match=r"checkout, idle in transaction.*Nothing was changed"):
            migration.result()
    assert client.get(task.id).state == "queued"


def test_a_transaction_that_reads_and_then_enqueues_is_no_deadlocks_victim(url, client, sql, release, monkeypatch):
    sql(f'ALTER DATABASE "{sql("SELECT current_database()")[0][0]}" SET deadlock_timeout = 100')
    checked = "SELECT 1 FROM pg_locks WHERE relation = 'runlane.task'::regclass AND waitstart < now() - interval '0.15'"
    with psycopg.connect(url) as theirs, ThreadPoolExecutor() as pool:
        client.enqueue("job", connection=theirs)
        theirs.commit()
        release(migration="SELECT 2")
        monkeypatch.setattr(migrating, "PATIENCE_SECONDS", 0)
        monkeypatch.setattr(migrating, "_outwait_open_transactions", lambda _: theirs.execute("TABLE runlane.task"))
        migration = pool.submit(migrate, url)
        until(lambda: migration.done() or sql(checked), "migrate to step back, or to pass its look for a deadlock")
        task = client.enqueue("job", connection=theirs)
        assert isinstance(migration.exception(), Unavailable)
    assert sql(f"SELECT state FROM runlane.task WHERE id = '{task.id}'") == [("queued",)]


def test_a_read_that_an_upgrade_overtakes_is_sent_again(url, sql):
    sql("CREATE FUNCTION runlane.changing() RETURNS integer LANGUAGE plpgsql AS $$ BEGIN RETURN 1; END $$")
    sql("CREATE FUNCTION runlane.waiting() RETURNS integer LANGUAGE sql AS 'SELECT 0 FROM runlane.migration_lock'")
    with closing(Database(lambda: url)) as database, psycopg.connect(url) as upgrade, ThreadPoolExecutor() as pool:
        database.run(select("SELECT 1"))
        upgrade.execute("LOCK runlane.migration_lock")
        read = pool.submit(database.run, select("SELECT runlane.waiting() + runlane.changing() AS value"))
        until(lambda: sql("SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'runlane.migration_lock'::regclass"))
        upgrade.execute("DROP FUNCTION runlane.changing")
        upgrade.execute("CREATE FUNCTION runlane.changing(more integer = 2) RETURNS integer RETURN more")
        upgrade.commit()
        assert read.result() == [{"value": 2}]


def test_every_kind_of_call_waits_for_a_migration_before_it_locks_a_table(url, client, sql):
    waiting = "SELECT pid FROM pg_locks WHERE NOT granted AND relation = 'runlane.migration_lock'::regclass"
    task, other_task = client.enqueue("job"), client.enqueue("job")
    connecting = "SELECT pid FROM pg_stat_activity WHERE query LIKE '%recognise%'"
    with ThreadPoolExecutor(6) as pool, psycopg.connect(url) as one, psycopg.connect(url) as other:
        with psycopg.connect(url) as upgrade:
            upgrade.execute("LOCK runlane.outbox")  # so that the client opens a connection for each call
            reads = [pool.submit(client.get, task.id) for _ in range(4)]
            until(lambda: len(sql(waiting.replace("migration_lock", "outbox"))) == len(reads), "four connections")
            upgrade.commit()
            wait(reads)
            upgrade.execute("LOCK runlane.migration_lock")
            calls = [
                pool.submit(client.enqueue, "job"),
                pool.submit(client.enqueue, "job", session="a"),
                pool.submit(client.enqueue, "job", connection=one),
                pool.submit(client.enqueue, "job", session="b", connection=other),
                pool.submit(client.signal, other_task.id, "go"),
                pool.submit(client.cancel, task.id),
            ]
            until(lambda: len(sql(waiting)) == len(calls), "every call to wait")
            held = (
                f"SELECT mode FROM pg_locks WHERE pid IN ({waiting}) AND mode IN ('RowShareLock', 'RowExclusiveLock')"
            )
            assert sql(held) == []
            # A new connection waits there too, before it has sent its call.
            assert sql(f"{waiting} AND pid IN ({connecting})") == []
        for call in calls:
            call.result()
