"""Time each way to enqueue, each kind of handler and each command, as ratios to runlane's own plain case.

The server is the one in RUNLANE_DATABASE_URL, or else a temporary embedded one. The cases take turns in each repeat.
"""

import asyncio
import contextlib
import io
import json
import os
import statistics
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from unittest.mock import patch

import psycopg

from benchmarks import pages, startup
from benchmarks.journal import RunFailed
from benchmarks.rig import Rig, main, new_rig, spread
from runlane import Client, NewTask, RunlaneError
from runlane.cli import cli

TEXT = {"value": "All work and no play. " * 4545}
RECORDS = {"value": [{"id": n, "name": f"customer-{n}", "paid": n % 3 > 0, "total": n / 4} for n in range(1690)]}
"""Both are 100 kB as JSON."""

SECONDS_EACH = 0.25
BURSTS = 100, 1000
LEDGERS = pages.SMALL, 150_000

HANDLERS = {
    "plain: `async def`": NewTask("nothing"),
    "`def`": NewTask("blocking"),
    "with a step": NewTask("step"),
    "`def` with a step": NewTask("blocking_step"),
    "with an effect": NewTask("effect"),
    "with a timer of 10 ms": NewTask("timer"),
    "with a signal, and sending it": NewTask("signal"),
    "with an approval, and giving it": NewTask("approval"),
    "100 kB of text": NewTask("given", TEXT),
    "100 kB of records": NewTask("given", RECORDS),
}

# Each round leaves the ledger fit for the next. `{new}` is the task that the round's first command made.
COMMANDS = """
enqueue sync --tenant acme --run-at 1h; tasks expedite {new}; tasks signal {new} go; tasks cancel {new} --no-cleanup
tasks stream {new}; tasks tag {new} timed; tasks rerun {new}; tasks retry {new}; tasks logs {task}
tasks count --tenant acme; tasks causes; tasks list --tag timed; tasks list --search nowhere
tasks delete --name audit --tenant acme --dry-run; tasks review --happened --tenant acme --dry-run
tasks show {task}; why {task}; why {queued}; why {plain}; tasks reviews
tasks list; tasks list --tenant acme; tasks list --state failed; tasks list --state expired; tasks list --state running
tasks list --state queued; tasks list --name audit; tasks list --session customer-120
tasks cancel --name audit --tenant acme --dry-run; tasks retry --name audit --tenant acme --dry-run
approvals list; approvals approve {approval} --by benchmark; sessions list
sessions pause customer-121 --tenant acme; sessions resume customer-121 --tenant acme; channels
sessions transcript customer-120 --tenant acme; publish timed; subscriptions list; ledger show
limits list; limits pause --name audit; limits pauses; limits resume --name audit
audit-log list; audit-log list --actor nobody; audit-log export --subject {new}
schedules list; schedules history {schedule}; schedules pause {schedule}; schedules resume {schedule}
schedules trigger {schedule}; schedules agenda; schedules preview @daily
goals list; goals show {goal}; goals pause {goal}; goals resume {goal}
decisions list; decisions points; decisions report guard; decisions unlabelled guard; routes list; routes show {receipt}
decisions list guard --blocked; decisions off; decisions on; routes list --receipts
tokens create --name benchmark --role viewer; tokens list; accounts list; accounts disable benchmark
accounts enable benchmark; accounts set-grants benchmark read_any; apply {file}; migrate
check benchmarks.worker_app:app --name audit; doctor; audit
"""
FINDS_FAULT = ("check", "doctor", "audit")  # with the seeded rows, rightly


def table(header: str, rows: dict[str, list[str]]) -> None:
    print(f"| {header} |\n| --- |{' ---: |' * header.count('|')}")
    print(*(f"| {label} | {' | '.join(cells)} |" for label, cells in rows.items()), sep="\n")


def against(samples: list[float], plain: list[float]) -> list[str]:
    return [spread(samples), f"{statistics.median(samples) / statistics.median(plain):.2f}"]


async def microseconds(call: Callable[[], object]) -> float:
    calls, began = 0, time.perf_counter()
    while (took := time.perf_counter() - began) < SECONDS_EACH:
        if isinstance(result := call(), Awaitable):
            await result
        calls += 1
    return 1e6 * took / calls


async def enqueues(server: str, repeats: int) -> None:
    def in_transaction(**options: str) -> None:
        blocking.enqueue("nothing", connection=theirs, **options)
        theirs.commit()

    def post(path: str, body: bytes) -> None:
        web.request("POST", path, body, {"Authorization": f"Bearer {token}", "Content-Type": "application/json"})
        if (response := web.getresponse()).read() and response.status != 201:
            raise RunFailed(f"{path} gave {response.status}.")

    def over_http(body: object, path: str = "") -> Callable[[], None]:
        return partial(post, f"/api/v1/tasks{path}", json.dumps(body).encode())

    found = defaultdict(list)
    async with new_rig(server) as rig:
        with Client(rig.url) as blocking, psycopg.connect(rig.url) as theirs, pages.serving(rig.url) as site:
            token = blocking.create_token("benchmark", role="service").token
            web, enqueue = HTTPConnection(site.removeprefix("http://")), rig.client.enqueue
            cases = {
                "plain: `AsyncClient`": lambda: enqueue("nothing"),
                "`Client`": lambda: blocking.enqueue("nothing"),
                "with a key": lambda: enqueue("nothing", key=uuid.uuid4().hex),
                "with a session": lambda: enqueue("nothing", session="one"),
                "in the caller's transaction": in_transaction,
                "the same with a key": lambda: in_transaction(key=uuid.uuid4().hex),
                "100 kB of text": lambda: enqueue("given", TEXT),
                "100 kB of records": lambda: enqueue("given", RECORDS),
                "a batch of 1,000": lambda: rig.enqueue(1000),
                "over HTTP": over_http({"name": "nothing"}),
                "over HTTP, 100 kB of records": over_http({"name": "given", "args": RECORDS}),
                "over HTTP, a batch of 1,000": over_http({"tasks": [{"name": "nothing"}] * 1000}, "/batch"),
            }
            for _ in range(1 + repeats):  # the first connects and warms up
                for label, call in cases.items():
                    found[label].append(await microseconds(call))
                web.close()  # the server would close it while the next round's other cases run
    plain = next(iter(found.values()))[1:]
    table("An enqueue | µs | Ratio", {label: against(samples[1:], plain) for label, samples in found.items()})


async def burst(rig: Rig, task: NewTask, size: int) -> float:
    """Microseconds for each task, from the batch's commit to the last end."""
    ids = await rig.client.enqueue_many([task] * size)
    began = time.perf_counter()
    ours = "FROM runlane.task WHERE id >= %s"
    if task.name in ("signal", "approval"):
        await rig.until(f"SELECT count(*) = %s {ours} AND state ^@ 'waiting'", size, min(ids), every=0.005)
        if task.name == "signal":
            await asyncio.gather(*(rig.client.signal(id, "go") for id in ids))
        else:
            await asyncio.gather(*(rig.client.approve(it.id, by="benchmark") for it in await rig.client.approvals()))
    await rig.until(f"SELECT NOT EXISTS (SELECT {ours} AND ended_at IS NULL)", min(ids), every=0.005)
    took = time.perf_counter() - began
    if await rig.value(f"SELECT count(*) {ours} AND state <> 'succeeded'", min(ids)):
        raise RunFailed(f"A task named {task.name} did not succeed.")
    return 1e6 * took / size


async def handlers(server: str, repeats: int) -> None:
    found = defaultdict(list)
    async with new_rig(server) as rig:
        await rig.workers()
        for task in HANDLERS.values():
            await burst(rig, task, 10)
        for _ in range(repeats):
            for size in BURSTS:
                for label, task in HANDLERS.items():
                    found[label, size].append(await burst(rig, task, size // 10 if task.args else size))
    plain = next(iter(HANDLERS))
    table(
        " | ".join(["A task's run", *(f"µs each, among {size:,} | Ratio" for size in BURSTS)]),
        {it: [cell for size in BURSTS for cell in against(found[it, size], found[plain, size])] for it in HANDLERS},
    )
    print("\nThe tasks of 100 kB come in bursts a tenth as large.")


def round_of_commands(url: str, ids: dict[str, str]) -> Iterator[tuple[str, float]]:
    """In this process, since starting one takes longer than most commands and would hide their growth."""
    for command in COMMANDS.strip().replace("\n", "; ").split("; "):
        output, began = io.StringIO(), time.perf_counter()
        with (
            patch.dict(os.environ, RUNLANE_DATABASE_URL=url),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            try:
                cli(command.format(**ids).split(), prog_name="runlane")
            except (SystemExit, RunlaneError) as end:
                if getattr(end, "code", 1) and not command.startswith(FINDS_FAULT):
                    raise RunFailed(f"`runlane {command}` failed: {end} {output.getvalue()}") from None
        yield command, 1000 * (time.perf_counter() - began)
        if command.startswith("enqueue"):
            ids["new"] = output.getvalue().split()[-1]


async def commands(server: str, repeats: int) -> None:
    found = defaultdict(lambda: defaultdict(list))
    async with contextlib.AsyncExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        (file := Path(scratch) / "apply.yaml").write_text("retention: 30d\n")
        urls = {size: (await stack.enter_async_context(new_rig(server))).url for size in LEDGERS}
        ids = {size: pages.seed(url, size) | {"file": str(file)} for size, url in urls.items()}
        for _ in range(repeats):
            for size, url in urls.items():
                for command, took in await asyncio.to_thread(list, round_of_commands(url, ids[size])):
                    found[command][size].append(took)
        with patch.dict(os.environ, RUNLANE_DATABASE_URL=url):  # the first only compiles the bytecode
            _, *whole = [startup.milliseconds(["-m", "runlane", "tasks", "list"], scratch) for _ in range(repeats + 1)]
    rows = {}
    for command, by_size in found.items():
        small, large = map(statistics.median, by_size.values())
        rows[f"`{command}`"] = [f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.1f}"]
    table(" | ".join(["A command", *(f"ms with {size:,} tasks" for size in LEDGERS), "Ratio"]), rows)
    print(f"\nThose leave out the start of a process. With it, `tasks list` takes {spread(whole)} ms.")


PARTS = {"enqueues": enqueues, "handlers": handlers, "commands": commands}

if __name__ == "__main__":
    main("benchmarks.features", __doc__, PARTS)
