"""Measure what decisions in off and in shadow cost one saturated worker, and print the results as Markdown.

Every row is compared with its peer in the same round. The server is the one in RUNLANE_DATABASE_URL, where each run
creates and drops a database of its own, or else a temporary embedded one. Exits with 1 if a run failed; a missed
target is only reported.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import psycopg

from benchmarks.database import durable_server_version
from benchmarks.journal import RunFailed
from benchmarks.report import describe_machine
from benchmarks.rig import run_on_server
from benchmarks.schedules import on_fresh, wait_for
from benchmarks.services import processor_seconds
from runlane import App, Client, Context, NewTask
from runlane.decisions import Noul
from runlane.ledger.connections.database import Database
from runlane.platform.applyfile import ApplyFile, apply

CONCURRENCY = 500
WARM_UP = 3000
SHADOW_TARGET = 0.95
SAFE = Noul("Is this refund safe?")
SEAMS = ("before_task", "action_guard", "result_check")

app = App()


async def allow() -> bool:
    return True


@app.task
async def empty(ctx: Context, order: int) -> None:
    pass


@app.task
async def stepping(ctx: Context, order: int) -> None:
    await ctx.step("refund", allow)


@app.task
async def deciding(ctx: Context, order: int) -> None:
    await ctx.decide("refund", SAFE, {"order": order, "reason": "It arrived broken."}, baseline=True)


class Variant(NamedTuple):
    title: str
    task: str
    points: tuple[str, ...] = ()
    mode: str = "off"
    peer: "Variant | None" = None


class Sample(NamedTuple):
    per_second: float
    cpu_microseconds: float
    evaluated: int


BARE = Variant("An empty task, no point declared", "empty")
STEP = Variant("One `ctx.step`", "stepping")
OFF = Variant("One `ctx.decide`, off", "deciding", ("refund",), peer=STEP)
VARIANTS = [
    BARE,
    Variant("The same again, for the noise", "empty", peer=BARE),
    Variant("An empty task, every seam off", "empty", SEAMS, peer=BARE),
    Variant("An empty task, every seam in shadow", "empty", SEAMS, "shadow", BARE),
    STEP,
    OFF,
    Variant("One `ctx.decide`, in shadow", "deciding", ("refund",), "shadow", OFF),
]


class Agreeable(BaseHTTPRequestHandler):
    """A /v1/systemone server that says yes at once, so that only runlane's side is measured."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        questions = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["questions"]
        answers = {name: {"type": "noul", "noul": 0.95} for name in questions}
        body = json.dumps({"model": "agreeable-1", "answers": answers}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def provider() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Agreeable) as server:
        server.socket.listen(128)
        server.handle_error = lambda *_: None  # a worker that stops resets its connections
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def worker(url: str) -> Iterator[subprocess.Popen]:
    command = [sys.executable, "-m", "runlane", "worker", "benchmarks.decisions:app", "--concurrency", str(CONCURRENCY)]
    process = subprocess.Popen(command, env=os.environ | {"RUNLANE_DATABASE_URL": url}, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def run(url: str, variant: Variant, endpoint: str, tasks: int) -> Sample:
    """Times the tasks after the first `WARM_UP`, by the ledger's clock. Each has a state of its own."""
    if variant.points:
        points = {name: {"provider": "it", "mode": variant.mode, "on_error": "open"} for name in variant.points}
        section = {"providers": {"it": {"kind": "systemone", "url": endpoint}}, "points": points}
        with closing(Database(lambda: url)) as database:
            database.run(apply(ApplyFile.parse({"decisions": section})))
    with Client(url) as client, psycopg.connect(url, autocommit=True) as connection, worker(url) as process:

        def value(statement: str, *params: object):
            return connection.execute(statement, params).fetchone()[0]

        def has_ended(id: str) -> bool:
            if process.poll() is not None:
                raise RunFailed(f"The worker exited with status {process.returncode}.")
            return value("SELECT ended_at IS NOT NULL FROM runlane.task WHERE id = %s", id)

        def work_off(orders: range) -> float:
            """Gives the worker's CPU time."""
            ids = client.enqueue_many([NewTask(variant.task, {"order": order}) for order in orders])
            began = processor_seconds(process.pid)
            wait_for(lambda: has_ended(ids[-1]), "the worker")
            used = processor_seconds(process.pid) - began
            wait_for(lambda: not value("SELECT count(*) FROM runlane.task WHERE ended_at IS NULL"), "the last tasks")
            return used

        work_off(range(WARM_UP))
        if variant.mode == "shadow":  # its provider is open by then
            wait_for(lambda: value("SELECT count(*) FROM runlane.decision WHERE status = 'decided'"), "a shadow record")
        since = value("SELECT clock_timestamp()")
        used = work_off(range(WARM_UP, WARM_UP + tasks))
        began, ended, succeeded = connection.execute(
            "SELECT min(started_at), max(ended_at), count(*) FILTER (WHERE outcome = 'succeeded') "
            "FROM runlane.task_run WHERE started_at > %s",
            [since],
        ).fetchone()
        recorded = value("SELECT count(*) FROM runlane.decision")
    if succeeded != tasks or (variant.mode == "off" and recorded):
        raise RunFailed(f"{variant.title}: {succeeded:,} of {tasks:,} tasks succeeded, with {recorded:,} records.")
    return Sample(tasks / (ended - began).total_seconds(), used / tasks * 1e6, recorded)


def row(variant: Variant, samples: dict[Variant, list[Sample]]) -> str:
    rate, cpu, evaluated = (statistics.median(column) for column in zip(*samples[variant], strict=True))
    compared = target = ""
    if variant.peer:
        pairs = zip(samples[variant], samples[variant.peer], strict=True)
        ratios = [ours.per_second / theirs.per_second for ours, theirs in pairs]
        ratio = statistics.median(ratios)
        compared = f"{ratio:.3f} ({min(ratios):.3f} to {max(ratios):.3f}) of row {VARIANTS.index(variant.peer) + 1}"
        if variant.mode == "shadow":
            target = f"at least {SHADOW_TARGET}: {'met' if ratio >= SHADOW_TARGET else 'MISSED'}"
    cells = (VARIANTS.index(variant) + 1, variant.title, f"{rate:,.0f}", f"{cpu:.0f}", f"{evaluated:,.0f}")
    return f"| {' | '.join(map(str, (*cells, compared, target)))} |"


async def measure(server: str, rounds: int, tasks: int) -> None:
    machine = describe_machine(await durable_server_version(server), [])
    samples: dict[Variant, list[Sample]] = {variant: [] for variant in VARIANTS}
    with provider() as endpoint:
        for number in range(rounds):
            for variant in VARIANTS[:: -1 if number % 2 else 1]:  # so that drift favours no row
                samples[variant].append(await on_fresh(server, run, variant=variant, endpoint=endpoint, tasks=tasks))
    print(f"Medians of {rounds} rounds of {tasks:,} tasks, with the lowest and highest ratio in brackets.\n")
    print("| | Workload | Tasks/s | Worker's CPU, µs a task | Records | Throughput | Target |")
    print("| ---: | --- | ---: | ---: | ---: | --- | --- |")
    print(*(row(variant, samples) for variant in VARIANTS), sep="\n")
    print("", *(f"- {name}: {value}" for name, value in machine.items()), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decisions", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="default: 5")
    parser.add_argument("--tasks", type=int, default=30_000, metavar="N", help="in each run; default: 30,000")
    options = parser.parse_args()
    if min(options.rounds, options.tasks) < 1:
        parser.error("--rounds and --tasks must be at least 1")
    run_on_server(lambda server: asyncio.run(measure(server, options.rounds, options.tasks)))


if __name__ == "__main__":
    main()
