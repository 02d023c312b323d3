"""What a process's runs share: its connections to the ledger, its step writer, its decider and its threads."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from runlane.decisions.decider import Decider
from runlane.decisions.service import Decisions
from runlane.ledger.connections.database import AsyncDatabase, Locate
from runlane.ledger.connections.outages import retry_outages
from runlane.ledger.ops import Op, T
from runlane.ledger.steps import journal
from runlane.relay import payloads
from runlane.schemas.runs import Claim, Entry
from runlane.workers.threads import Threads

BATCH_CHARACTERS = 16 * 2**20
_BATCH_RUNS = 128  # so that some of a crowd of runs work while the database stores for the others


@dataclass(slots=True)
class Batch:
    """Entries that share one commit."""

    entries: dict[tuple[object, ...], Entry] = field(default_factory=dict)
    fences: set[int] = field(default_factory=set)
    size: int = 0
    waiters: list[asyncio.Future[dict[int, str]]] = field(default_factory=list)
    is_stored: bool = False

    def stored(self) -> asyncio.Future[dict[int, str]]:
        """Ask before `is_stored`. Each caller gets a future of its own, so cancelling one disturbs no other."""
        self.waiters.append(waiter := asyncio.get_running_loop().create_future())
        return waiter

    def end(self, stopped: dict[int, str]) -> None:
        self.is_stored = True
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(stopped)
        self.entries.clear()  # a run remembers its last batch
        self.waiters.clear()


class Link:
    def __init__(self, locate: Locate) -> None:
        self.locate = locate
        self.threads = Threads()
        self.payloads = payloads.configured()
        self._database = AsyncDatabase(locate, size=4)
        self.decisions = Decisions(self._database)
        self._batches: deque[Batch] = deque()
        self._pending = asyncio.Event()

    async def run(self, operation: Callable[[], Op[T]]) -> T:
        return await retry_outages("A run", lambda: self._database.run(operation()))

    async def decider(self, claim: Claim | None = None) -> Decider:
        """It knows every policy that was applied before `claim` was won."""
        revision = claim.policies if claim else 0
        if self.decisions.is_behind(revision):
            await retry_outages("A run", partial(self.decisions.current, revision))
        return self.decisions.decider

    async def stow(self, task_id: str, text: str) -> str:
        """What to store for a value: its text, or a pointer to it in the payload store."""
        return await self.run(partial(self.payloads.stow, task_id, text)) if self.payloads.takes(text) else text

    def store(self, entries: Iterable[Entry]) -> Batch:
        """Entries that arrive while a write is in flight share the next commit."""
        last = self._batches[-1] if self._batches else None
        if last is None or last.size > BATCH_CHARACTERS or len(last.fences) >= _BATCH_RUNS:
            self._batches.append(Batch())
            self._pending.set()
        batch = self._batches[-1]
        stored = batch.entries
        for entry in entries:
            key = entry["fence"], entry["kind"], entry["name"], entry["occurrence"]
            stored[key] = entry if "status" in entry or key not in stored else stored[key] | entry
            batch.fences.add(key[0])
            batch.size += len(entry["value"]) if "value" in entry else 2**16 * ("failure" in entry)
            if "types" in entry:
                batch.size += len(entry["types"] or "")
        return batch

    async def write_steps(self) -> None:
        """Runs until cancelled, and keeps the decider's policies current meanwhile."""
        watching = asyncio.create_task(self.decisions.watch())
        try:
            while await self._pending.wait():
                self._pending.clear()
                while self._batches:
                    batch = self._batches.popleft()
                    batch.end(await self.run(partial(journal.store, list(batch.entries.values()))))
        finally:
            watching.cancel()
            try:
                await asyncio.wait([watching])
                await self.decisions.aclose()
            finally:
                self.close()

    def close(self) -> None:
        self._database.close()
