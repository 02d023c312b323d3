"""Everything goes through PgBouncer in transaction mode, on fewer server connections than there are clients."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from runlane import Client
from tests.processes import scenarios
from tests.schedules.support import assert_each_slot_fired_once, every_second, pass_slots, start_schedulers
from tests.support.fleet import Fleet
from tests.support.waiting import until

SERVER_CONNECTIONS = 3
SETTINGS = """
[databases]
ledger = host={host} port={port} dbname={dbname} user={user}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {listen_port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {size}
max_client_conn = 200
log_connections = 0
log_disconnections = 0
"""
LEFT_BEHIND = """
SELECT name FROM pg_prepared_statements
UNION ALL SELECT pg_listening_channels()
UNION ALL SELECT name FROM pg_settings WHERE source = 'session'
    AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')  -- the pooler's own
UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@pytest.fixture
def pooled_url(url, server):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "These tests need PgBouncer."
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    owner = server.data.stat()  # only that user may reach the server's socket, and PgBouncer refuses root
    as_owner = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as directory:
        settings = Path(directory, "pgbouncer.ini")
        settings.write_text(SETTINGS.format(**conninfo_to_dict(url), listen_port=port, size=SERVER_CONNECTIONS))
        if b"max_prepared_statements" in Path(program).read_bytes():  # releases before 1.21 have no such support
            settings.write_text(settings.read_text() + "max_prepared_statements = 0\n")
        settings.chmod(0o644)
        settings.parent.chmod(0o755)
        with subprocess.Popen([program, settings], cwd=directory, **as_owner) as pooler:
            try:
                pooled = f"postgresql://anyone@127.0.0.1:{port}/ledger"
                until(lambda: pooler.poll() is not None or answers(pooled), "PgBouncer to start")
                assert pooler.poll() is None
                yield pooled
                assert left_behind(pooled) == []
            finally:
                pooler.kill()


@pytest.fixture
def fleet(pooled_url, tmp_path):
    fleet = Fleet(pooled_url, tmp_path)
    yield fleet
    fleet.close()
    for process in fleet.processes:
        assert "Traceback" not in process.output
        assert "prepared statement" not in process.output


@pytest.fixture
def client(pooled_url):
    with Client(pooled_url) as client:
        yield client


def answers(url):
    with suppress(psycopg.OperationalError), psycopg.connect(url):
        return True
    return False


def left_behind(url):
    """Open transactions occupy every server connection at once, so each is looked at."""
    with ExitStack() as stack:
        connections = [stack.enter_context(psycopg.connect(url)) for _ in range(SERVER_CONNECTIONS)]
        return [row for connection in connections for row in connection.execute(LEFT_BEHIND)]


def test_killed_workers_tasks_finish_through_a_pooler(crew, client):
    scenarios.kill_a_worker_and_then_a_successor(crew, client)


def test_a_session_is_a_single_file_through_a_pooler(crew, client):
    scenarios.run_a_line_on_four_workers(crew, client)


def test_each_slot_fires_once_through_a_pooler(fleet, client, sql):
    frozen, killed, _ = start_schedulers(fleet, 3)
    path = every_second(fleet, 30)
    client.apply(path)
    for event in (frozen.freeze, killed.crash, frozen.thaw, lambda: None):
        pass_slots(sql, 2)
        event()
        assert {change.action for change in client.apply(path)} == {"unchanged"}
    assert_each_slot_fired_once(sql)


def test_migrating_and_enqueueing_in_a_transaction_work_through_a_pooler(crew, client, pooled_url):
    crew.fleet.run("migrate")
    crew.worker()
    with psycopg.connect(pooled_url, prepare_threshold=None) as connection:
        for _ in range(20):
            client.enqueue("mark", connection=connection)
            connection.commit()
    crew.all_succeed(20)
    crew.fleet.run("audit")
