"""runlane's own commands as child processes, on Linux."""

import asyncio
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

WORKER = ("worker", "benchmarks.worker_app:app", "--concurrency", "500")


@asynccontextmanager
async def service(url: str, *command: str, **settings: str) -> AsyncIterator[asyncio.subprocess.Process]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RUNLANE_")}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "runlane", *command),
        env=environment | settings | {"RUNLANE_DATABASE_URL": url},
        cwd=Path(__file__).parents[1],
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


def peak_mib(pid: int) -> float:
    """Not getrusage, whose peak includes the parent's size at the fork."""
    return int(re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def machine_seconds() -> float:
    """The processor time that the whole machine has used."""
    user, nice, system, _idle, _waiting, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")
