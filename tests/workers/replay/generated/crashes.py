"""Kills one task's attempt at a chosen write, while the other tasks of the worker go on."""

import asyncio
from types import SimpleNamespace

from runlane.workers.attempt import Attempt
from tests.workers.replay.generated.world import World, making


class Fate:
    """`crashes` has the numbers of the writes at which the task dies, and whether each is committed first."""

    def __init__(self, handler, crashes):
        self.handler, self.crashes = handler, crashes
        self.task = None
        self.world = World()
        self.writes = 0


class Mortal(Attempt):
    """It stands between an attempt and the ledger. A write is a batch of entries, a request or the outcome."""

    def __init__(self, fate, claim, handler, report, runtime):
        self._fate, self._real_runtime, self._real_report = fate, runtime, report
        self._is_dead = False
        self._in_flight = []
        super().__init__(claim, handler, self._settle, _Wire(self, runtime))

    def _lets_through(self):
        if self._is_dead:
            return False
        self._fate.writes += 1
        if (commits := self._fate.crashes.get(self._fate.writes)) is None:
            return True
        self._is_dead, self._fate.world.version = True, 1
        self._fate.world.dead_attempts.add(self.claim.attempt)
        self.interrupt("lost")
        return commits

    def store(self, entries):
        if not self._lets_through():
            return SimpleNamespace(is_stored=False, stored=lambda loop: asyncio.sleep(0, {self.claim.fence: "lost"}))
        for entry in entries:
            if entry.get("status") == "unknown" and entry["kind"] == "step":  # so that a review can be told the truth
                self._fate.world.intents[entry["name"], entry["occurrence"]] = making.get()
        self._in_flight.append((batch := self._real_runtime.store(entries)).stored(asyncio.get_running_loop()))
        return batch

    async def run(self, operation):
        if self._journal is None:  # it is loading
            return await self._real_runtime.run(operation)
        if not self._lets_through():
            raise asyncio.CancelledError
        if not self._is_dead:
            return await self._real_runtime.run(operation)
        self._in_flight.append(asyncio.Task(self._real_runtime.run(operation)))
        raise asyncio.CancelledError

    def _settle(self, outcome):
        if outcome["how"] == "timed_out":
            self._fate.world.surprises.append("an attempt hung")
        if not self._lets_through():
            # A task that is lost twice runs alone, which is only slower.
            how = "lost" if len(self._fate.world.dead_attempts) == 1 else "released"
            outcome = {"id": outcome["id"], "fence": outcome["fence"], "how": how}
        stored = asyncio.gather(*self._in_flight, return_exceptions=True)
        stored.add_done_callback(lambda _: self._real_report(outcome))


class _Wire:
    def __init__(self, mortal, runtime):
        self.store, self.run, self._runtime = mortal.store, mortal.run, runtime

    def __getattr__(self, name):
        return getattr(self._runtime, name)
