"""Short ways to declare the scripted agent, to tell it what to do, and to see what it did."""

import asyncio
import json
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from runlane.agents.delegation import CodingAgent
from tests.support.waiting import until

HERE = Path(__file__).parent
FOREVER = ["until_file", "never"]


def scripted(name="one", *flaws, **options):
    return CodingAgent(name, [sys.executable, "-S", str(HERE / "scripted_agent.py"), name, *flaws], **options)


def subtask(*actions, directory="repo", **more):
    return {"objective": json.dumps(actions), "directory": directory, "deliverable": "A patch.", **more}


def heard(repo, method):
    """The params of each such message that agents in this directory have received."""
    log = repo / "heard.jsonl"
    messages = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    return [message["params"] for message in messages if message.get("method") == method]


def pids(repo):
    """Of the group's leader, the agent, and the agent's child that ignores SIGTERM."""
    until((repo / "pids").exists, "the agent to start its child")
    return (repo / "pids").read_text().split()


def alive(pids):
    def is_alive(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"

    return list(filter(is_alive, pids))


def assert_ended(repo):
    until(lambda: not alive(pids(repo)), "the agent's process group to end")


def asked(client, count=1):
    return until(lambda: (found := client.approvals()) and len(found) == count and found, "a permission request")


@contextmanager
def working(app, **options):
    """A worker in a thread."""
    stop = threading.Event()

    async def work():
        worker = asyncio.create_task(app.work(grace=0, **options))
        await asyncio.to_thread(stop.wait)
        worker.cancel()
        with suppress(asyncio.CancelledError):
            await worker

    thread = threading.Thread(target=lambda: asyncio.run(work()))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
