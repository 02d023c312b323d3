"""Servers that outlive the program that started them: known by a pid file, and inspected through /proc."""

import contextlib
import ipaddress
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from infra.rocketmq.errors import StackError

Listener = tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]

_TCP_LISTEN = "0A"


class Process:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self._folder = folder
        self._pid_file = folder / f"{name}.pid"
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        """None unless it runs. The start time tells it from a stranger that has since been given the same pid."""
        try:
            pid, born = self._pid_file.read_text().split()
            return int(pid) if _start_time(int(pid)) == born else None
        except (FileNotFoundError, ValueError):
            return None

    def launch(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        with self.log.open("wb") as log:
            self._child = subprocess.Popen(
                command,
                cwd=self._folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._pid_file.write_text(f"{self._child.pid} {_start_time(self._child.pid)}")

    def wait_until(self, ready: Callable[[], object], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if self.pid is None or time.monotonic() > deadline:
                fate = f"was not ready after {seconds:g} s" if self.pid else "ended"
                raise StackError(f"The {self.name} {fate}. The end of {self.log}:\n{self.output()[-2000:]}")
            time.sleep(0.02)

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def end(self, grace: float = 0) -> None:
        """Return once it is gone. It gets `grace` seconds to leave by itself, and is then killed."""
        if grace:
            self._signal(signal.SIGTERM, grace)
        self._signal(signal.SIGKILL, 30)
        if self.pid:
            raise StackError(f"The {self.name} (pid {self.pid}) is still running 30 s after it was killed.")
        if self._child:
            self._child.wait()
        self._pid_file.unlink(missing_ok=True)

    def _signal(self, number: int, seconds: float) -> None:
        if pid := self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
            deadline = time.monotonic() + seconds
            while self.pid and time.monotonic() < deadline:
                time.sleep(0.01)

    def listeners(self) -> set[Listener]:
        """Every listening TCP socket and every UDP socket without a peer, as the kernel has them."""
        if (pid := self.pid) is None:
            return set()
        sockets = set()
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                sockets.add(os.readlink(descriptor))
        found = set()
        for table in ("tcp", "tcp6", "udp", "udp6"):
            path = Path(f"/proc/{pid}/net/{table}")
            for row in path.read_text().splitlines()[1:] if path.exists() else ():
                _, local, remote, state, *_, inode = row.split()[:10]
                listens = state == _TCP_LISTEN if table.startswith("tcp") else remote.endswith(":0000")
                if listens and f"socket:[{inode}]" in sockets:
                    found.add(_listener(local))
        return found

    def require_loopback(self) -> None:
        if exposed := sorted(f"{host}:{port}" for host, port in self.listeners() if not host.is_loopback):
            self.end()
            raise StackError(f"The {self.name} listened on {', '.join(exposed)}, beyond this machine, and was ended.")


def free_ports(count: int) -> range:
    """Consecutive ports below those that Linux gives to outgoing connections, which could take one during a restart."""
    for _ in range(100):
        first = random.SystemRandom().randrange(12_000, 32_000)
        if all(map(is_free, ports := range(first, first + count))):
            return ports
    raise StackError(f"There are not {count} free ports in a row.")


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def _start_time(pid: int) -> str | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, threads, started = fields[0], fields[17], fields[19]
    return None if state in "ZX" and threads == "1" else started  # ports are held until the last thread ends


def _listener(text: str) -> Listener:
    host, port = text.split(":")
    packed = b"".join(int(host[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(host), 8))
    address = ipaddress.ip_address(packed)
    return getattr(address, "ipv4_mapped", None) or address, int(port, 16)
