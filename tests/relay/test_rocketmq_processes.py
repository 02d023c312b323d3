"""The parts of infra/rocketmq that need no Java."""

import ipaddress
import os
import sys

import pytest

from infra.rocketmq import StackError
from infra.rocketmq.processes import Process

pytestmark = [pytest.mark.processes, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

SERVER = """
import signal, socket
signal.signal(signal.SIGTERM, signal.SIG_IGN)
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
signal.pause()
"""


@pytest.fixture
def server(tmp_path):
    server = Process("server", tmp_path)
    server.launch([sys.executable, "-c", SERVER], os.environ)
    try:
        server.wait_until(lambda: server.output().endswith("\n"))
        yield server
    finally:
        server.end()


def test_a_servers_ports_are_read_from_the_kernel(server):
    assert server.listeners() == {(ipaddress.ip_address("127.0.0.1"), int(server.output()))}


def test_a_server_that_listens_beyond_loopback_is_ended(server, monkeypatch):
    monkeypatch.setattr(server, "listeners", lambda: {(ipaddress.ip_address("0.0.0.0"), 8081)})
    with pytest.raises(StackError, match=r"0\.0\.0\.0:8081"):
        server.require_loopback()
    assert server.pid is None


def test_a_server_that_will_not_stop_is_killed(server, tmp_path):
    Process("server", tmp_path).end(grace=0.05)
    assert server.pid is None


def test_a_pid_that_now_belongs_to_another_process_is_left_alone(server, tmp_path):
    (tmp_path / "former.pid").write_text(f"{server.pid} 1")
    Process("former", tmp_path).end()
    assert server.pid is not None


def test_a_server_that_ends_while_starting_shows_its_output(tmp_path):
    server = Process("server", tmp_path)
    server.launch([sys.executable, "-c", "raise SystemExit('no room')"], os.environ)
    with pytest.raises(StackError, match="no room"):
        server.wait_until(lambda: False)
    server.end()
