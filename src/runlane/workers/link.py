"""What a process's runs share: its connections to the ledger, its step writer, its decider and its threads."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from runlane.decisions.decider import Decider
from runlane.decisions.service import Decisions
from runlane.ledger import journal
from runlane.ledger.database import AsyncDatabase, Locate
from runlane.ledger.ops import Op, T
from runlane.ledger.patience import patiently
from runlane.relay import payloads
from runlane.schemas.runs import Claim, Entry
from runlane.workers.threads import Threads

BATCH_CHARACTERS = 16 * 2**20


@dataclass(slots=True)
class _Batch:
    stored: asyncio.Future[dict[int, str]]
    entries: dict[tuple[object, ...], Entry] = field(default_factory=dict)
    size: int = 0


class Link:
    def __init__(self, locate: Locate) -> None:
        self.locate = locate
        self.threads = Threads()
        self.payloads = payloads.configured()
        self._database = AsyncDatabase(locate, size=4)
        self.decisions = Decisions(self._database)
        self._batches: deque[_Batch] = deque()
        self._pending = asyncio.Event()

    async def run(self, operation: Callable[[], Op[T]]) -> T:
        return await patiently("A run", lambda: self._database.run(operation()))

    async def decider(self, claim: Claim | None = None) -> Decider:
        """It knows every policy that was applied before `claim` was won."""
        return await patiently("A run", partial(self.decisions.current, claim.policies if claim else 0))

    async def stow(self, task_id: str, text: str) -> str:
        """What to store for a value: its text, or a pointer to it in the payload store."""
        return await self.run(partial(self.payloads.stow, task_id, text)) if self.payloads.takes(text) else text

    def store(self, entries: Iterable[Entry]) -> asyncio.Future[dict[int, str]]:
        """Entries that arrive while a write is in flight share the next commit. The future is shared, so shield it."""
        if not self._batches or self._batches[-1].size > BATCH_CHARACTERS:
            self._batches.append(_Batch(asyncio.get_running_loop().create_future()))
            self._pending.set()
        batch = self._batches[-1]
        for entry in entries:
            batch.entries[entry["fence"], entry["kind"], entry["name"], entry["occurrence"]] = entry
            batch.size += len(entry.get("value", "")) + (2**16 if "failure" in entry else 0)
        return batch.stored

    async def write_steps(self) -> None:
        """Runs until cancelled, and keeps the decider's policies current meanwhile."""
        watching = asyncio.create_task(self.decisions.watch())
        try:
            while await self._pending.wait():
                self._pending.clear()
                while self._batches:
                    batch = self._batches.popleft()
                    batch.stored.set_result(await self.run(partial(journal.store, list(batch.entries.values()))))
        finally:
            watching.cancel()
            try:
                await asyncio.wait([watching])
                await self.decisions.aclose()
            finally:
                self._database.close()
