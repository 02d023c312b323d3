"""Measure the RocketMQ transport beside a bare send-receive-acknowledge loop on the same broker, on Linux.

The broker is a private one that this command starts, or the one that `python -m infra.rocketmq start` left running,
with --running. Each run has a topic and a database of its own. Exits with 1 if a run failed; a missed target is only
reported.
"""

import argparse
import asyncio
import json
import os
import signal
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks.database import durable_server_version, fresh_database, server_url
from benchmarks.journal import RunFailed
from benchmarks.rig import spread
from benchmarks.services import WORKER, peak_mib, service
from infra.rocketmq import Stack, StackError
from infra.rocketmq.__main__ import DEFAULT_HOME
from runlane import AsyncClient, NewTask
from runlane.ledger.migrate import migrate
from runlane.relay.rocketmq import Address, Consumer, Producer, channel_name
from runlane.schemas.errors import Unavailable

TARGET = 0.9
MEMORY_GROWTH_ALLOWED = 1.1
SENDERS, RECEIVERS = 64, 4
RUN_SECONDS = 600

# The ledger's own record of each run. Its tickets are the order of enqueueing.
_ONCE_AND_IN_ORDER = """
SELECT count(*), count(*) FILTER (WHERE attempt <> 1 OR outcome <> 'succeeded' OR started_at < previous_end),
    extract(epoch FROM max(ended_at))::float8
FROM (
    SELECT r.*, lag(r.ended_at) OVER (PARTITION BY t.session ORDER BY t.ticket) AS previous_end
    FROM runlane.task t JOIN runlane.task_run r ON r.task_id = t.id) run
"""


class Drain(NamedTuple):
    rate: float
    worker_mib: float
    relay_mib: float | None = None
    republished: int = 0


async def bare_loop(transport: str, messages: int, channels: int) -> float:
    """Messages a second with no ledger: the same client, channel names and size of body."""
    address = Address.parse(transport)
    numbers, missing, done = iter(range(messages)), set(range(messages)), asyncio.Event()

    async def send() -> None:
        for number in numbers:
            while True:
                try:
                    await producer.send(channel_name("default", f"s{number % channels}"), b"%-250d" % number)
                    break
                except Unavailable:
                    await asyncio.sleep(0.05)

    async def receive() -> None:
        while True:
            arrived = await consumer.receive()
            await consumer.acknowledge(arrived)
            missing.difference_update(int(message.body) for message in arrived)
            if not missing:
                done.set()

    async with Producer(address) as producer, Consumer(address, invisible_for=10) as consumer:
        await consumer.join()
        began = time.perf_counter()
        async with asyncio.timeout(RUN_SECONDS), asyncio.TaskGroup() as group:
            receivers = [group.create_task(receive()) for _ in range(RECEIVERS)]
            await asyncio.gather(*(send() for _ in range(SENDERS)))
            # The broker can overlook a message for seconds. The loop's rate must not suffer from that tail.
            while len(missing) > messages // 100:
                await asyncio.sleep(0.01)
            rate = (messages - len(missing)) / (time.perf_counter() - began)
            await done.wait()
            for receiver in receivers:
                receiver.cancel()
    return rate


async def drain(server: str, transport: str, tasks: int, sessions: int) -> Drain:
    """Tasks a second, from the first claim of a backlog to its last result."""
    async with fresh_database(server) as (url, connection), AsyncExitStack() as running:
        await asyncio.to_thread(migrate, url)
        async with AsyncClient(url) as client:
            for start in range(0, tasks, 1000):
                numbers = range(start, min(start + 1000, tasks))
                await client.enqueue_many([NewTask("nothing", session=f"s{n % sessions}") for n in numbers])
        commands = [WORKER] if transport == "postgres" else [WORKER, ("relay",)]
        processes = [
            await running.enter_async_context(service(url, *command, RUNLANE_TRANSPORT=transport))
            for command in commands
        ]

        async def row(query: str) -> tuple:
            return await (await connection.execute(query)).fetchone()

        async with asyncio.timeout(RUN_SECONDS):
            while (await row("SELECT EXISTS (SELECT FROM runlane.task_row WHERE place IS NOT NULL)"))[0]:
                if any(process.returncode is not None for process in processes):
                    raise RunFailed("a worker or relay exited; its message is above")
                await asyncio.sleep(1)
        runs, wrong, ended = await row(_ONCE_AND_IN_ORDER)
        if runs != tasks or wrong:
            raise RunFailed(f"{tasks} tasks made {runs} runs, of which {wrong} failed or were out of order")
        (began,) = await row("SELECT extract(epoch FROM min(started_at))::float8 FROM runlane.task_run")
        (republished,) = await row("SELECT coalesce(sum(republished), 0)::integer FROM runlane.channel")
        return Drain(tasks / (ended - began), *(peak_mib(p.pid) for p in processes))._replace(republished=republished)


@contextmanager
def broker(running: bool) -> Iterator[Stack]:
    if not running:
        with tempfile.TemporaryDirectory(prefix="runlane-bench-") as home, Stack(Path(home)) as stack:
            yield stack
    elif stack := Stack.find(DEFAULT_HOME):
        yield stack
    else:
        raise RunFailed("No broker is running. Run `python -m infra.rocketmq start`, or leave out --running.")


async def measure(stack: Stack, server: str, options: argparse.Namespace) -> dict:
    def topic() -> str:
        return stack.create(f"bench-{uuid.uuid4().hex[:12]}")

    def noted(what: str, value):
        print(f"{what}: {value}", file=sys.stderr)
        return value

    tasks, sessions = 2 * options.sessions, options.sessions
    results = {"postgresql": await durable_server_version(server), "tasks": tasks, "sessions": sessions}
    results |= {"bare": [], "rocketmq": [], "postgres": [], "memory": {}}
    noted("warming the broker", await bare_loop(topic(), tasks // 2, sessions))
    for _ in range(options.repeats):
        results["bare"].append(noted("bare loop", await bare_loop(topic(), tasks, sessions)))
        results["rocketmq"].append(noted("rocketmq", await drain(server, topic(), tasks, sessions))._asdict())
        if not options.ratio:
            results["postgres"].append(noted("postgres", await drain(server, "postgres", tasks, sessions))._asdict())
    # The same number of tasks each time, and always enough sessions to fill the worker.
    for count in (sessions // 10, tasks) if options.memory and not options.ratio else ():
        results["memory"][count] = noted(f"{count} sessions", await drain(server, topic(), tasks, count))._asdict()
    return results


def report(results: dict) -> str:
    ours = [run["rate"] for run in results["rocketmq"]]
    direct = [run["rate"] for run in results["postgres"]]
    ratios = [mine / bare for mine, bare in zip(ours, results["bare"], strict=True)]
    lines = [
        f"{results['tasks']:,} tasks in {results['sessions']:,} sessions; {os.cpu_count()} cores; "
        f"PostgreSQL {results['postgresql']}; median and range of {len(ours)}.\n",
        "| | A second |\n|---|---|",
        f"| bare loop, messages | {spread(results['bare'])} |",
        f"| rocketmq transport, tasks | {spread(ours)} |",
        *([f"| postgres transport, tasks | {spread(direct)} |"] if direct else []),
        f"\nRatio to the bare loop: {spread(ratios, 2)}. "
        f"The target of {TARGET} is {'met' if statistics.median(ratios) >= TARGET else 'MISSED'}.",
    ]
    if results["memory"]:
        runs = sorted({**results["memory"], results["sessions"]: results["rocketmq"][-1]}.items())
        growth = max(runs[-1][1][key] / runs[0][1][key] for key in ("worker_mib", "relay_mib"))
        lines += ["\n| Sessions | Worker's peak RSS, MiB | Relay's peak RSS, MiB |\n|---|---|---|"]
        lines += [f"| {count:,} | {run['worker_mib']:.1f} | {run['relay_mib']:.1f} |" for count, run in runs]
        verdict = "met" if growth <= MEMORY_GROWTH_ALLOWED else "MISSED"
        lines += [f"\nMemory grows {growth:.2f} times. The target of at most {MEMORY_GROWTH_ALLOWED} is {verdict}."]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rocketmq", description=__doc__)
    parser.add_argument("--sessions", type=int, default=10_000, metavar="N", help="with two tasks each; default: 10000")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--no-memory", dest="memory", action="store_false", help="skip the runs that compare memory")
    parser.add_argument("--ratio", action="store_true", help="only the ratio to the bare loop, in about two minutes")
    parser.add_argument("--running", action="store_true", help="use the broker that is running already")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample to this file")
    options = parser.parse_args()
    if options.repeats < 1 or options.sessions < 100:
        parser.error("--repeats must be at least 1, and --sessions at least 100")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file in a directory that exists, not {options.json}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    try:
        with broker(options.running) as stack, server_url() as server:
            results = uvloop.run(measure(stack, server, options))
    except (RunFailed, StackError, Unavailable, TimeoutError) as failure:
        sys.exit(f"The benchmark failed: {str(failure) or f'a run took more than {RUN_SECONDS} s'}")
    print(report(results))
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
