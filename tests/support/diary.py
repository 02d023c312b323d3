"""A log of the test's own, which handlers in any process append to. It owes nothing to the ledger."""

import asyncio
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

from tests.support.waiting import until


class Diary:
    def __init__(self, directory=None):
        self.directory = Path(directory or os.environ["TEST_DIARY"])

    def note(self, event, ctx=None, **facts):
        if ctx:
            facts |= {"task": ctx.task_id, "attempt": ctx.attempt, "session": ctx.session}
        with (self.directory / "diary.jsonl").open("a") as file:
            file.write(json.dumps({"event": event, "pid": os.getpid(), "at": time.time(), **facts}) + "\n")

    def read(self, event=None, **equal):
        path = self.directory / "diary.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        wanted = equal | ({"event": event} if event else {})
        return [SimpleNamespace(**entry) for entry in map(json.loads, lines) if wanted.items() <= entry.items()]

    def open_gate(self, name):
        (self.directory / f"gate-{name}").touch()

    def is_open(self, name):
        return (self.directory / f"gate-{name}").exists()

    async def pass_gate(self, name):
        """Holds a handler until the test opens the gate."""
        while not self.is_open(name):
            await asyncio.sleep(0.02)

    def block_at_gate(self, name):
        """`pass_gate`, for a plain function."""
        while not self.is_open(name):
            time.sleep(0.02)

    def expect(self, event, count=1, **equal):
        """Gives the entries once there are at least that many."""

        def enough():
            entries = self.read(event, **equal)
            return entries if len(entries) >= count else None

        return until(enough, f"{count} of {event!r} {equal or ''} in the diary")
