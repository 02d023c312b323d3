"""The schedules of a trial: a set with every policy, declared afresh whenever a fault needs slots to disturb.

Slots come by the clock, so under schedules without an end a slow machine would fall ever further behind.
"""

import threading
from datetime import UTC, datetime, timedelta
from typing import Any

from chaos import clients
from chaos.rig import Rig

_POLICIES: dict[str, dict[str, Any]] = {
    "latest": {"misfire": "run_latest"},
    "all": {"misfire": "run_all"},
    "skip": {"misfire": "skip"},
    "prompt": {"misfire": "prompt"},
    "no-overlap": {"overlap": "skip"},
    "queued": {"overlap": "queue"},
    "backfilled": {"misfire": "skip"},
}
_SLOTS = 15


class Timetable:
    def __init__(self, rig: Rig) -> None:
        self.ids: list[str] = []
        self._rig = rig
        self._sets = 0
        self._ends = datetime.now(UTC)
        self._backfilled: str | None = None
        self._lock = threading.Lock()
        self.keep_going()

    def keep_going(self) -> None:
        if datetime.now(UTC) < self._ends:
            return
        self._sets += 1
        for name, policy in _POLICIES.items():
            self.ids.append(id := f"{name}-{self._sets}")
            self._ends = clients.declare_schedule(self._rig, id, _SLOTS, grace="1s", **policy) + timedelta(
                seconds=_SLOTS
            )
        self._backfilled = f"backfilled-{self._sets}"

    def backfill(self) -> None:
        """The last few seconds, in a race with the schedulers."""
        with self._lock:
            if self._backfilled:
                now = datetime.now(UTC)
                self._rig.client.backfill(self._backfilled, now - timedelta(seconds=5), now)

    def remove(self) -> None:
        with self._lock:
            self._backfilled = None
        clients.remove_schedules(self._rig, self.ids)
