import subprocess
import sys

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import create_engine

from runlane import Client, State, Unavailable
from runlane.ledger import routines, scratch, version
from runlane.ledger.migrate import migrate
from runlane.schemas.states import TRANSITIONS
from tests.support.tables import metadata


@pytest.fixture
def empty(server):
    with scratch.database(server.start(), migrated=False) as url:
        yield url


@pytest.mark.feature
def test_the_migrations_build_exactly_the_declared_tables(url):
    with create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url)).connect() as connection:
        options = {"include_schemas": True, "version_table_schema": "runlane", "compare_server_default": True}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
        connection.invalidate()


def test_every_object_lives_in_the_runlane_schema(sql):
    assert sql("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace") == []
    assert sql("SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace") == []


def test_ten_processes_can_migrate_at_once(empty):
    script = (
        "import sys; from runlane.ledger.migrate import migrate; "
        "print(flush=True); input(); print(migrate(sys.argv[1]))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", script, empty], **pipes) for _ in range(10)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)

    assert sorted(racer.communicate()[0].strip() for racer in racers) == ["False"] * 9 + ["True"]
    with Client(empty) as client:
        assert client.enqueue("job").state == "queued"


def test_a_database_without_the_schema_is_refused_with_the_command_to_run(empty):
    with Client(empty) as client, psycopg.connect(empty) as theirs:
        with pytest.raises(Unavailable, match="runlane migrate"):
            client.tasks()
        with pytest.raises(Unavailable, match="runlane migrate"):
            client.enqueue("job", connection=theirs)
        assert theirs.execute("SELECT 1").fetchone() == (1,)


@pytest.mark.breaks_the_ledger
@pytest.mark.parametrize("revision", ["9999", "from-elsewhere"])
def test_a_schema_from_a_later_release_is_refused_and_left_alone(url, sql, revision):
    sql("UPDATE runlane.alembic_version SET version_num = %s", revision)
    with Client(url) as client, pytest.raises(Unavailable, match=f"{revision}.*Upgrade runlane"):
        client.enqueue("job")
    with pytest.raises(Unavailable, match="Upgrade runlane"):
        migrate(url)


def test_other_routines_are_refused_until_migrate_replaces_them(url, sql, client):
    task = client.enqueue("job")
    stamp = sql('SELECT runlane.stamp()::jsonb || \'{"digest": "older"}\'')[0][0]
    body = str(stamp).replace("'", '"')
    sql(f"CREATE OR REPLACE FUNCTION runlane.stamp() RETURNS json LANGUAGE sql AS $$ SELECT '{body}'::json $$")
    with Client(url) as fresh:
        with pytest.raises(Unavailable, match="runlane migrate"):
            fresh.get(task.id)
        assert migrate(url)
        assert fresh.get(task.id) == task


def migrate_as_the_next_release(url, oldest_served):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(routines, "VERSION", routines.VERSION + 1)
        patch.setattr(routines, "OLDEST_SERVED", oldest_served)
        patch.setattr(version, "digest", lambda: "later")
        assert migrate(url)


def test_later_routines_go_on_serving_this_release_and_its_migrate_leaves_them(empty):
    migrate_as_the_next_release(empty, oldest_served=routines.VERSION)
    with Client(empty) as client, psycopg.connect(empty, autocommit=True) as connection:
        connection.execute("UPDATE runlane.alembic_version SET version_num = '9999'")
        assert not migrate(empty)
        assert client.enqueue("job").state == "queued"
        assert connection.execute("SELECT runlane.stamp() ->> 'digest'").fetchone() == ("later",)


def test_later_routines_that_no_longer_serve_this_release_are_refused_and_left_alone(empty):
    migrate_as_the_next_release(empty, oldest_served=routines.VERSION + 1)
    with Client(empty) as client, pytest.raises(Unavailable, match=r"no longer serve.*Upgrade runlane"):
        client.enqueue("job")
    with pytest.raises(Unavailable, match="Upgrade runlane"):
        migrate(empty)


def test_the_transition_table_has_a_row_for_every_state():
    assert set(TRANSITIONS) == set(State)


@pytest.mark.breaks_the_ledger
def test_the_database_allows_exactly_the_listed_transitions(client, sql):
    client.enqueue("job", key="so that it has a row")
    allowed = {}
    for old in State:
        allowed[old] = set()
        for new in [*set(State) - {old}, "invented"]:
            sql(f"SET session_replication_role = replica; UPDATE runlane.task_row SET state = '{old}'; RESET ALL")
            try:
                sql("UPDATE runlane.task_row SET state = %s", str(new))
                allowed[old].add(new)
            except psycopg.errors.CheckViolation as refusal:
                assert f"from {old} to {new}" in str(refusal)
    assert allowed == TRANSITIONS
