"""Only a lost connection is an outage. Each thing that a running database refuses has its own reason and message."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from runlane import Client, DatabaseRefused, Unavailable
from runlane.ledger.connections.errors import Outage
from runlane.ledger.connections.outages import retry_outages
from tests.support.waiting import until

pytestmark = pytest.mark.direct(reason="they set up connections and roles of their own")

OURS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'runlane'"


@contextmanager
def refused(reason, words):
    with pytest.raises(DatabaseRefused, match=words) as refusal:
        yield
    assert refusal.value.reason == reason


@pytest.fixture
def role(sql):
    """Has no right at all."""
    sql(f"CREATE ROLE {(name := f'role_{uuid.uuid4().hex}')} LOGIN")
    yield name
    sql(f"DROP OWNED BY {name}; DROP ROLE {name}")


@pytest.mark.parametrize("setting", ["statement_timeout", "lock_timeout"])
def test_a_timeout_is_named_and_costs_no_connection(url, sql, setting):
    with Client(make_conninfo(url, options=f"-c {setting}=200ms")) as client, psycopg.connect(url) as blocker:
        task = until(lambda: _unless_refused(lambda: client.enqueue("job", key="k")), "a quick enough enqueue")
        connections = sql(f"SELECT pid {OURS}")
        blocker.execute("LOCK runlane.task_row")
        with refused(setting, f"passed the database's {setting}"):
            client.cancel(task.id)
        assert sql(f"SELECT pid {OURS}") == connections


def _unless_refused(call):
    try:
        return call()
    except DatabaseRefused:
        return None


def test_a_full_disk_is_named_and_reads_go_on(url, server, sql):
    sql("TRUNCATE runlane.outbox")  # so that its next row needs a new page
    [(path,)] = sql("SELECT pg_relation_filepath('runlane.outbox')")
    table = server.data / path
    aside = table.rename(table.with_name("aside"))
    table.symlink_to("/dev/full")
    try:
        with Client(url) as client:
            with refused("disk_full", "disk is full.*No space left on device"):
                client.enqueue("job")
            assert client.tasks() == []
    finally:
        aside.replace(table)


def test_a_missing_right_is_named(url, role):
    with Client(make_conninfo(url, user=role)) as client, refused("permission", "permission denied for schema runlane"):
        client.tasks()


def test_a_client_makes_do_with_the_connections_that_it_can_get_and_says_if_that_is_none(url, sql, role):
    sql(f"GRANT pg_read_all_data TO {role}; ALTER ROLE {role} CONNECTION LIMIT 1")
    with Client(limited := make_conninfo(url, user=role)) as client, ThreadPoolExecutor(4) as threads:
        assert client.tasks() == []
        assert list(threads.map(lambda _: client.tasks(), range(8))) == [[]] * 8
        with Client(limited) as late, refused("too_many_connections", "too many connections.*max_connections"):
            late.tasks()


def test_a_role_that_only_reads_can_and_prismas_settings_are_no_obstacle(url, client):
    task = client.enqueue("job")
    with Client(f"{url}&pgbouncer=true&schema=public&options=-c%20default_transaction_read_only%3Don") as reader:
        assert reader.tasks() == [task]


async def test_a_running_service_outlasts_any_refusal_and_a_starting_one_only_those_that_may_pass(caplog):
    async def serve(*faults, starting):
        left = list(faults)

        async def attempt():
            if left:
                raise left.pop(0)

        await retry_outages("It", attempt, starting=starting)

    away, full = Outage("Away."), DatabaseRefused("Full.", "disk_full")
    await serve(away, full, full, starting=True)
    assert [(record.levelname, record.message) for record in caplog.records if record.levelname != "INFO"] == [
        ("WARNING", "It is waiting. Away."),
        ("ERROR", "It was refused, and will try again. Full."),
    ]
    for lasting in (DatabaseRefused("No.", "login"), DatabaseRefused("No.", "permission"), Unavailable("No.")):
        await serve(lasting, starting=False)
        with pytest.raises(Unavailable, match="No"):
            await serve(away, lasting, starting=True)
