"""One server for all who use a home, for as long as any of them does."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from runlane.embedded import EmbeddedPostgres
from runlane.schemas.errors import Unavailable
from tests.embedded.support import ask, has_table, is_pending, is_running, parent_of
from tests.support.waiting import until

pytestmark = pytest.mark.processes

STARTED_AT = "SELECT pg_postmaster_start_time()"


def test_commands_racing_on_a_new_home_share_one_server(place, embedded, command):
    server = embedded(place / "home")
    rivals = [command(server.home) for _ in range(4)]
    urls = {rival.stdout.readline().strip() for rival in rivals}

    assert urls == {server.start()}
    assert (server.home / "postgres/server.log").read_text().count("starting PostgreSQL") == 1


def test_threads_may_start_at_once_and_one_close_leaves(server):
    with ThreadPoolExecutor(6) as threads:
        starts = set(threads.map(lambda _: ask(server.start(), STARTED_AT), range(6)))
    pid = server.pid
    server.close()
    server.close()

    assert len(starts) == 1
    assert not is_running(pid)


def test_the_server_outlives_the_command_that_started_it_and_holds_none_of_its_pipes(server, command):
    first = command(server.home)
    started_at = ask(first.stdout.readline().strip(), STARTED_AT)
    server.start()

    assert first.communicate(timeout=20) == ("", "")
    assert ask(server.url, STARTED_AT) == started_at


def test_ctrl_c_on_one_command_leaves_the_server_to_the_others(server, command):
    first = command(server.home)
    started_at = ask(first.stdout.readline().strip(), STARTED_AT)
    server.start()
    os.killpg(first.pid, signal.SIGINT)  # as a terminal does

    assert first.wait(20) == -signal.SIGINT
    assert ask(server.url, STARTED_AT) == started_at


def test_the_last_to_leave_waits_for_a_clean_stop_although_a_client_is_connected(server):
    with psycopg.connect(server.start(), autocommit=True):
        pid = server.pid
        server.close()
        assert not is_running(pid)
    assert "database system is shut down" in (server.home / "postgres/server.log").read_text().splitlines()[-1]


def test_of_users_leaving_together_one_waits_for_the_stop(home):
    users = [EmbeddedPostgres(home, durable=False) for _ in range(4)]
    for user in users:
        user.start()
    pid = users[0].pid
    with ThreadPoolExecutor(len(users)) as threads:
        list(threads.map(EmbeddedPostgres.close, users))

    assert not is_running(pid)


def test_no_process_is_left_after_every_user_is_killed(server, command):
    users = [command(server.home) for _ in range(2)]
    assert all(user.stdout.readline() for user in users)
    pid = server.pid
    supervisor = parent_of(pid)
    for user in users:
        user.kill()

    until(lambda: not is_running(pid) and not is_running(supervisor))


def test_a_forked_child_that_closes_does_not_take_the_server_from_its_parent(server, command):
    program = """
import os, sys
from runlane.embedded import EmbeddedPostgres
with EmbeddedPostgres(sys.argv[1], durable=False) as server:
    before = server.pid
    if os.fork() == 0:
        server.close()
        os._exit(0)
    os.wait()
    server.start()
    print(server.pid == before)
"""
    assert command(server.home, program).communicate(timeout=60) == ("True\n", "")


def test_a_newcomer_during_the_stop_gets_a_new_server_with_the_same_data(server, command):
    last = command(server.home)
    ask(last.stdout.readline().strip(), "CREATE TABLE before_the_stop ()")
    stopping = server.pid
    with ThreadPoolExecutor(1) as thread:
        os.kill(stopping, signal.SIGSTOP)  # holds the stop open
        try:
            last.kill()
            until(lambda: is_pending(signal.SIGINT, stopping))
            arrival = thread.submit(server.start)
            with pytest.raises(TimeoutError):
                arrival.result(timeout=0.3)
        finally:
            os.kill(stopping, signal.SIGCONT)

    assert has_table(arrival.result(), "before_the_stop")
    assert server.pid != stopping


def test_three_hundred_connections_fit_and_a_full_server_can_still_be_joined(server):
    url = server.start()
    assert ask(url, "SHOW max_connections") == "300"
    with ExitStack() as connections:
        with pytest.raises(psycopg.OperationalError, match="too many clients"):
            for _ in range(301):
                connections.enter_context(psycopg.connect(url))
        with EmbeddedPostgres(server.home) as newcomer:
            assert newcomer.url == url


@pytest.mark.parametrize(("durable", "fsync"), [(True, "on"), (False, "off")])
def test_only_a_throwaway_server_goes_without_fsync(home, durable, fsync):
    with EmbeddedPostgres(home, durable=durable) as server:
        assert ask(server.url, "SHOW fsync") == fsync


def test_there_is_no_url_before_the_start_or_after_the_close(server):
    with pytest.raises(Unavailable, match="call start"):
        _ = server.url
    with server:
        assert ask(server.url, "SELECT 1") == 1
    with pytest.raises(Unavailable, match="call start"):
        _ = server.url
