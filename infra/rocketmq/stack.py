"""The servers as one thing to start, break and stop. All that they write is under one folder, `home`."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path
from typing import Self

from infra.rocketmq import admin, build, settings
from infra.rocketmq.errors import StackError
from infra.rocketmq.processes import Listener, Process, is_free
from infra.rocketmq.settings import Access, Ports
from runlane.relay.rocketmq import Address
from runlane.relay.rocketmq.errors import IDLE_CHANNEL_MINUTES

SERVERS = ("namesrv", "broker", "proxy")


class Stack:
    """`with Stack(folder) as stack` runs a private stack on free ports, with `stack.url` as its transport."""

    def __init__(
        self, home: Path, ports: Ports | None = None, *, topic: str = "runlane", access: Access | None = None
    ) -> None:
        self.home = home.resolve()
        self.ports = ports or Ports.free()
        self.topic = topic
        self.access = access or Access()
        self.url = self._url(topic)
        self.brokers = list(self.ports.brokers)
        self.servers = {name: Process(name, self.home) for name in (*SERVERS, *self.brokers)}

    @classmethod
    def find(cls, home: Path) -> Self | None:
        """The stack that was last started in `home`, by any process."""
        try:
            saved = json.loads((home / "stack.json").read_text())
        except FileNotFoundError:
            return None
        return cls(home, Ports(**saved["ports"]), topic=saved["topic"])

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill(*self.servers)

    def start(self, *queues: str) -> None:
        """Start whichever servers are not running, and make the topics and groups of the default queue and `queues`."""
        if sys.platform != "linux":
            raise StackError("These servers can be kept to loopback only on Linux. Elsewhere, use the compose file.")
        for queue in queues:
            Address.parse(self.url).topic_for(queue)
        down = [name for name, server in self.servers.items() if server.pid is None]
        if down:
            self._prepare(down)
        try:
            self._launch([name for name in down if name != "proxy"])
            self.create(self.topic, *queues)
            self._launch([name for name in down if name == "proxy"])  # it gives up if no broker is registered
            if len(down) == len(self.servers):
                build.archive_classes([self.home / f"{name}.classes" for name in SERVERS])
        except BaseException:
            self.kill(*down)
            raise

    def create(self, topic: str, *queues: str) -> str:
        """Make a parent topic and its group, and those of its further `queues`. Gives the transport's address."""
        address = Address.parse(self._url(topic))
        for queue in ("default", *queues):
            self.create_group(address.group_for(queue), address.topic_for(queue))
            self.create_topic(address.topic_for(queue))
        return str(address)

    def create_group(self, group: str, topic: str, *, wildcard: bool = True) -> None:
        for port in self.ports.brokers.values():
            admin.create_group(port, group, topic, wildcard=wildcard)

    def create_topic(self, topic: str, kind: str = "LITE", idle_minutes: int = IDLE_CHANNEL_MINUTES) -> None:
        for port in self.ports.brokers.values():
            admin.create_topic(port, topic, kind, idle_minutes)
        self.wait_for_route(topic)

    def wait_for_route(self, topic: str) -> None:
        self.servers["namesrv"].wait_until(
            lambda: admin.brokers_in_route(self.ports.namesrv, topic) == len(self.brokers)
        )

    def kill(self, *names: str) -> None:
        """End servers without warning, as a crash would. `start` brings them back on the same ports."""
        for name in names:
            self.servers[name].end()

    def restart(self, *names: str) -> None:
        self.kill(*names)
        self.start()

    def wipe(self) -> None:
        """Kill the brokers and delete their messages, offsets, topics and groups. `start` makes `topic` again."""
        for name in self.brokers:
            self.kill(name)
            shutil.rmtree(self.home / name)

    def stop(self) -> None:
        """End the servers in good order. Only the brokers have anything to save."""
        self.kill("proxy")
        for name in self.brokers:
            self.servers[name].end(grace=30)
        self.kill("namesrv")

    def listeners(self) -> set[Listener]:
        return {listener for server in self.servers.values() for listener in server.listeners()}

    def _url(self, topic: str) -> str:
        return f"rocketmq://{settings.HOST}:{self.ports.proxy}/{topic}"

    def _prepare(self, names: list[str]) -> None:
        for name in names:
            for port in self.ports.of(name):
                if not is_free(port):
                    raise StackError(f"Port {port}, which the {name} needs, is in use. Free it, or use --free-ports.")
            shutil.rmtree(self.home / name / "tmp", ignore_errors=True)
            (self.home / name / "tmp").mkdir(parents=True)
        (self.home / "stack.json").write_text(
            json.dumps({"ports": dataclasses.asdict(self.ports), "topic": self.topic})
        )
        settings.write(self.home, self.ports, self.access)
        build.loopback_library(self.home / "loopback.so")

    def _launch(self, names: list[str]) -> None:
        for name in names:
            self.servers[name].launch(
                settings.java_command(name, self.home, self.access), settings.environment(self.home, self.ports)
            )
        for server in map(self.servers.__getitem__, names):
            server.wait_until(lambda server=server: _is_up(server))
            server.require_loopback()


def _is_up(server: Process) -> bool:
    output = server.output()
    return "boot success" in output or "startup successfully" in output
