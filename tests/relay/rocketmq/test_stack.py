import subprocess
import sys
from pathlib import Path

import pytest

from infra.rocketmq import Stack, StackError

pytestmark = [pytest.mark.rocketmq, pytest.mark.brokers(1)]


def command(stack, *arguments):
    line = [sys.executable, "-m", "infra.rocketmq", *arguments, "--home", stack.home]
    return subprocess.run(line, cwd=Path(__file__).parents[3], capture_output=True, text=True)


def test_the_servers_listen_on_their_own_ports_of_loopback_and_nowhere_else(stack):
    expected = {("127.0.0.1", port) for name in stack.servers for port in stack.ports.of(name)}
    assert {(str(host), port) for host, port in stack.listeners()} == expected


def test_a_port_in_use_is_named_before_anything_starts(stack, tmp_path):
    second = Stack(tmp_path, stack.ports)
    with pytest.raises(StackError, match=f"Port {stack.ports.namesrv}"):
        second.start()
    assert not any(server.pid for server in second.servers.values())


def test_another_process_can_add_a_queue_and_then_stop_the_servers(stack):
    pids = [server.pid for server in stack.servers.values()]
    assert command(stack, "start", "--queue", "mail").stdout == f"RUNLANE_TRANSPORT={stack.url}\n"
    assert [server.pid for server in stack.servers.values()] == pids
    assert command(stack, "status").returncode == 0

    assert command(stack, "stop").returncode == 0
    assert not any(server.pid for server in stack.servers.values())
    stack.kill(*stack.servers)  # reaps them
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)
    assert (command(stack, "status").returncode, command(stack, "stop").returncode) == (1, 0)
