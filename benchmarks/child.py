"""A system's client or worker process, run by that system's interpreter: `python -m benchmarks.child SYSTEM ROLE`.

It reads JSON lines from standard input, answers on standard output, and ends when its input closes, so it cannot
outlive the harness.
"""

import asyncio
import importlib
import json
import os
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import uvloop

from benchmarks.journal import Journal
from benchmarks.plan import Job, Plan


class Harness:
    """The pipes to the parent process."""

    def __init__(self) -> None:
        self._requests = asyncio.StreamReader(limit=2**26)
        self._answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever a library prints goes to the log

    async def connect(self) -> None:
        protocol = asyncio.StreamReaderProtocol(self._requests)
        await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)

    async def receive(self) -> Any:
        line = await self._requests.readline()
        return json.loads(line) if line else None

    def send(self, answer: object) -> None:
        print(json.dumps(answer), file=self._answers, flush=True)


async def install(adapter: ModuleType, harness: Harness) -> None:
    await adapter.install(await harness.receive())
    harness.send(
        {
            "title": adapter.TITLE,
            "version": version(adapter.DISTRIBUTION),
            "uvloop": version("uvloop"),
            "features": sorted(adapter.FEATURES),
            "fast": adapter.FAST,
            "completed": adapter.COMPLETED,
        }
    )


async def client(adapter: ModuleType, harness: Harness) -> None:
    """Answer each request with the moments at which its calls began and ended."""
    setup = await harness.receive()
    async with adapter.connect(setup["url"]) as connected:
        harness.send("ready")
        while request := await harness.receive():
            jobs, size = [Job(*job) for job in request["jobs"]], request["batch"]
            if size:
                call, items = connected.enqueue_many, [jobs[at : at + size] for at in range(0, len(jobs), size)]
            else:
                call, items = connected.enqueue, jobs
            calls = []
            for index, item in enumerate(items):
                if request["gaps"]:
                    await asyncio.sleep(request["gaps"][index])
                began = time.monotonic()
                await call(item)
                calls.append((began, time.monotonic()))
            harness.send(calls)


async def worker(adapter: ModuleType, harness: Harness) -> None:
    setup = await harness.receive()
    plan = Plan(*setup["plan"])
    journal = Journal(Path(setup["journal"]), plan, lambda: harness.send("handled"))
    working = asyncio.create_task(adapter.work(setup["url"], plan, journal))
    dismissed = asyncio.create_task(harness.receive())
    await asyncio.wait([working, dismissed], return_when=asyncio.FIRST_COMPLETED)
    journal.close()
    if working.done():
        traceback.print_exception(working.exception() or RuntimeError("the worker stopped by itself"))
    # Shutdown is not measured, and some systems' threads take many seconds over it.
    os._exit(1 if working.done() else 0)


async def main(system: str, role: str) -> None:
    harness = Harness()
    await harness.connect()
    adapter = importlib.import_module(f"benchmarks.systems.{system}")
    await {"install": install, "client": client, "worker": worker}[role](adapter, harness)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
