"""python -m infra.rocketmq start | stop | status"""

import argparse
import sys
from pathlib import Path

from infra.rocketmq import Ports, Stack, StackError
from runlane.schemas.errors import InvalidInput

DEFAULT_HOME = Path(__file__).parents[2] / ".runlane" / "rocketmq"


def start(options: argparse.Namespace) -> None:
    stack = Stack.find(options.home)
    if stack is None or not any(server.pid for server in stack.servers.values()):
        stack = Stack(options.home, Ports.free() if options.free_ports else Ports())
    stack = Stack(options.home, stack.ports, topic=options.topic)
    stack.start(*options.queue)
    print(f"RUNLANE_TRANSPORT={stack.url}")


def stop(options: argparse.Namespace) -> None:
    if stack := Stack.find(options.home):
        stack.stop()


def status(options: argparse.Namespace) -> None:
    stack = Stack.find(options.home)
    if stack is None:
        raise StackError(f"RocketMQ has not been started in {options.home}.")
    for server in stack.servers.values():
        if server.pid is None:
            raise StackError(f"The {server.name} is not running.")
        print(server.name, f"pid {server.pid}", *sorted(f"{host}:{port}" for host, port in server.listeners()))
    print(f"RUNLANE_TRANSPORT={stack.url}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m infra.rocketmq", description="RocketMQ on this machine's loopback")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for action, summary in (
        (start, "start what is not running, and make the topics and groups"),
        (stop, "end the servers, and keep their store"),
        (status, "show each server's pid and ports; exit 1 if one is down"),
    ):
        command = commands.add_parser(action.__name__, help=summary)
        command.add_argument("--home", type=Path, default=DEFAULT_HOME, help="the folder for store, logs and pids")
        command.set_defaults(action=action)
        if action is start:
            command.add_argument("--topic", default="runlane", help="the parent topic")
            command.add_argument("--queue", action="append", default=[], help="a further queue; may be repeated")
            command.add_argument("--free-ports", action="store_true", help="in place of RocketMQ's usual ports")
    options = parser.parse_args()
    try:
        options.action(options)
    except (StackError, InvalidInput) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
