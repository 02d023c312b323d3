"""A worker, scheduler, relay or server: one process after another, behind wires of its own."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

import runlane
from chaos import log as logs
from chaos import nursery
from chaos.log import Log
from chaos.waiting import PATIENCE, TrialError, until
from chaos.wire import Wire

_SOURCES = [Path(runlane.__file__).parents[1], Path(__file__).parents[1]]
_COMMON_MODULES = "typer uvloop psutil runlane.platform.app runlane.workers.worker"


class Role(NamedTuple):
    command: str
    greeting: bytes
    modules: str = ""
    """To import before the fork. None may read the environment as it is imported."""


ROLES = {
    "worker": Role(
        "worker chaos.jobs:app --concurrency 25 --grace 0.05",
        rb"serves the queues",
        "runlane.agents.running runlane.agents.compatible openai.resources.chat",
    ),
    "scheduler": Role("scheduler", rb"The scheduler is running", "runlane.scheduler.service"),
    "relay": Role("relay", rb"publishes the outbox"),
    "server": Role("serve --port 0", rb"Serving on http://127.0.0.1:(?P<port>\d+)\.", "runlane.server.app"),
}


class Service:
    def __init__(
        self, role: str, name: str, log: Log, locate: Callable[[], str], broker: str | None, lease: float
    ) -> None:
        self.role, self.name, self.lease = role, name, lease
        self.wire = Wire(locate)
        self.broker_wire = Wire(lambda: broker) if broker else None
        self.output = log.path.with_name(f"{name}.out")
        self.gate = log.path.with_name(f"{name}.gate")
        self.log = log
        self.releases: list[Path] = []
        self.port: int | None = None
        """A server's, while it is up."""
        self._process: nursery.Process | None = None
        self._closed = False
        self._environment = {
            "RUNLANE_DATABASE_URL": self.wire.url,
            "RUNLANE_TRANSPORT": self.broker_wire.url if self.broker_wire else "postgres",
            "RUNLANE_LEASE_SECONDS": str(lease),
            "RUNLANE_PUBLIC_URL": "https://trial.invalid",
            "CHAOS_GATE": str(self.gate),
            logs.VARIABLE: str(log.path),
        }

    def start(self, environment: Mapping[str, str] = {}) -> None:
        """Tries until one is up, since a fault may end one that is starting."""
        until(lambda: self._closed or self._launch(environment), f"{self.name} to start; see {self.output}")

    def _launch(self, environment: Mapping[str, str]) -> bool:
        command, greeting, modules = ROLES[self.role]
        path = os.pathsep.join(map(str, [*self.releases, *_SOURCES]))
        with self.output.open("ab") as output, self.output.open("rb") as news:
            began = output.tell()
            process = self._process = nursery.start(
                command.split(),
                f"{_COMMON_MODULES} {modules}".split(),
                at_launch={**environment, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""},
                environment=self._environment,
                folder=self.output.parent,
                output=output,
            )

            def is_up() -> bool:
                news.seek(began)
                if (found := re.search(greeting, news.read())) and found.lastgroup:
                    self.port = int(found["port"])
                return bool(found)

            until(lambda: process.wait(0) is not None or is_up(), f"{self.name} to start; see {self.output}")
            return is_up()

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def send(self, number: signal.Signals) -> None:
        assert self._process
        self._process.send_signal(number)

    def end(self, number: signal.Signals) -> None:
        assert self._process
        self.port = None  # another program may be given it next
        self._process.send_signal(number)
        if (status := self._process.wait(PATIENCE)) is None:
            self.log.note("error", who=self.name, what=f"It was still running long after {number.name}.")
            self.end(signal.SIGKILL)
        elif status > 1:  # 1 is that of a worker whose event loop was held up past its grace
            self.log.note("error", who=self.name, what=f"It exited with status {status} after {number.name}.")

    def revive(self) -> None:
        """No fault may end a service that is up, except a signal to it."""
        if self._process and (status := self._process.wait(0)) is not None:
            self.log.note("error", who=self.name, what=f"It exited by itself with status {status}; see {self.output}.")
            self.start()

    def close(self) -> None:
        self._closed, self.port = True, None
        if self._process:
            self._process.send_signal(signal.SIGKILL)
            self._process.wait()
        self.wire.close()
        if self.broker_wire:
            self.broker_wire.close()


@cache
def wrong_clock(hours: int) -> dict[str, str]:
    """The environment that `faketime` gives its child. Run through it, a service would not get the signals."""
    library, semaphore = _faketime(hours)[1]
    environment = {"LD_PRELOAD": library, "FAKETIME_SHARED": semaphore}
    environment |= {"FAKETIME": f"{hours:+d}h", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    true, told = (
        float(subprocess.check_output([sys.executable, "-c", "import time; print(time.time())"], env=os.environ | more))
        for more in ({}, environment)
    )
    if round((told - true) / 3600) != hours:
        raise TrialError(f"faketime moved Python's clock by {told - true:.0f} s, not by {hours} h.")
    return environment


@cache
def _faketime(hours: int) -> tuple[subprocess.Popen[str], list[str]]:
    """It owns the semaphore in /dev/shm, and removes that when this process ends. A killed service could not."""
    command = ["faketime", "-m", "-f", f"{hours:+d}h", "sh", "-c", "printenv LD_PRELOAD FAKETIME_SHARED; read line"]
    try:
        owner = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, start_new_session=True)
    except FileNotFoundError:
        raise TrialError("A wrong clock needs faketime. On Debian, run `apt-get install faketime`.") from None
    assert owner.stdout
    return owner, [owner.stdout.readline().strip() for _ in range(2)]
