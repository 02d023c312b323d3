"""Whatever is killed, the next start gives a server with the committed data."""

import os
import signal
import subprocess

import psycopg
import pytest

from runlane.embedded.system_account import SystemAccount
from runlane.schemas.errors import Unavailable
from tests.embedded.support import ask, has_table, is_running, parent_of
from tests.support.waiting import until

pytestmark = pytest.mark.processes


def test_a_crashed_server_comes_back_at_the_same_url_with_its_data(server):
    url = server.start()
    ask(url, "CREATE TABLE before_the_crash ()")
    crashed = server.pid
    os.kill(crashed, signal.SIGKILL)

    assert server.start() == url
    assert server.pid != crashed
    assert has_table(url, "before_the_crash")


def test_a_backend_still_computing_after_a_crash_does_not_block_the_restart(server):
    url = server.start()
    busy = psycopg.connect(url)
    backend = busy.info.backend_pid
    busy.pgconn.send_query(b"SET statement_timeout = '100s'; DO $$ BEGIN LOOP END LOOP; END $$")
    until(lambda: ask(url, f"SELECT state FROM pg_stat_activity WHERE pid = {backend}") == "active")
    os.kill(server.pid, signal.SIGKILL)

    assert ask(server.start(), "SELECT 1") == 1
    assert not is_running(backend)
    busy.close()


def test_a_killed_supervisor_leaves_no_orphan(server):
    server.start()
    pid = server.pid
    os.kill(parent_of(pid), signal.SIGKILL)

    until(lambda: not is_running(pid))
    assert ask(server.start(), "SELECT 1") == 1


@pytest.mark.parametrize("emptied", [False, True], ids=["its process id is in use again", "a power cut emptied it"])
def test_a_stale_pid_file_does_not_block_the_start(server, emptied):
    server.start()
    pid_file = server.data / "postmaster.pid"
    rest, owner = pid_file.read_text().partition("\n")[2], pid_file.stat().st_uid
    server.close()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=owner) as bystander:
        pid_file.write_text("" if emptied else f"{bystander.pid}\n{rest}")

        assert ask(server.start(), "SELECT 1") == 1
        assert bystander.poll() is None


def test_a_server_started_by_hand_keeps_its_data_directory(server):
    def pg_ctl(*arguments):
        done = SystemAccount.for_data(server.data).run([server.binaries / "pg_ctl", "-D", server.data, *arguments])
        assert done.returncode == 0, done.stdout

    pg_ctl("start", "-l", server.data / "by-hand.log", "-o", f"-h '' -k {server.data}")
    try:
        by_hand = server.pid
        with pytest.raises(Unavailable, match=r"postmaster\.pid.*already exists"):
            server.start()
        assert server.pid == by_hand
    finally:
        pg_ctl("stop")


def test_a_server_that_cannot_start_is_quoted_and_can_be_tried_again(server):
    settings = server.data / "postgresql.auto.conf"
    good = settings.read_text()
    settings.write_text("shared_buffers = 'plenty'\n")
    try:
        with pytest.raises(Unavailable, match=r"stopped as it started .*plenty") as failure:
            server.start()
    finally:
        settings.write_text(good)

    assert "\n" not in str(failure.value)
    assert ask(server.start(), "SELECT 1") == 1


def test_a_first_run_killed_while_initialising_leaves_nothing_half_made(place, embedded, command):
    server = embedded(place / "home")
    first = command(server.home)
    until((server.home / "postgres/data.new/PG_VERSION").exists)
    first.kill()

    assert ask(server.start(), "SELECT 1") == 1
    assert not (server.home / "postgres/data.new").exists()
