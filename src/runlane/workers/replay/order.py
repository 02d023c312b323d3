"""The order in which results reach the handler. It is stored, so that every replay has the same winner of each race.

Each result has a number, its arrival. Stored ones keep theirs. A new one comes after all that has been given out, and
so before any stored result whose call this replay has not made.
"""

from collections import deque
from collections.abc import Callable, Iterable

Release = Callable[[], object]


class Order:
    def __init__(self, stored: Iterable[float]) -> None:
        self._stored = deque(sorted(set(stored)))
        self._new: deque[float] = deque()
        self._ready: dict[float, list[Release]] = {}
        self._late: deque[Release] = deque()
        self._last = 0.0
        self._stalled_at: float | None = None

    @property
    def head(self) -> float | None:
        queue = self._new or self._stored
        return queue[0] if queue else None

    @property
    def is_replaying(self) -> bool:
        """Stored results are still being given out, and so new work has to wait."""
        return bool(self._stored) and self._stored[0] != self._stalled_at

    @property
    def has_ready(self) -> bool:
        return bool(self._ready or self._late)

    def number(self) -> float:
        """For a new result, which must then be `put` or `passed`."""
        self._last += min(1, (self._stored[0] - self._last) / 1024) if self._stored else 1
        self._new.append(self._last)
        return self._last

    def put(self, arrival: float, release: Release) -> None:
        if (head := self.head) is None or arrival < head:
            self._late.append(release)
        else:
            self._ready.setdefault(arrival, []).append(release)

    def passed(self, arrival: float) -> None:
        """That result has been given out, and nothing is left to come before it."""
        for queue in (self._new, self._stored):
            while queue and queue[0] <= arrival:
                if (number := queue.popleft()) in self._ready:
                    self._late.extend(self._ready.pop(number))
        if arrival > self._last:
            self._last = arrival

    def passes_alone(self, arrival: float | None) -> bool:
        """As `passed`, for the usual case: a new result, with no other to keep in order."""
        if self._stored or self._ready or self._late or len(self._new) != 1 or self._new[0] != arrival:
            return False
        self._new.clear()
        return True

    def release(self) -> bool:
        """Gives out the next result, if it is there."""
        if not self._late and (head := self.head) in self._ready:
            self.passed(head)
        if not self._late:
            return False
        self._late.popleft()()
        return True

    def stall(self, *, for_new_work: bool) -> None:
        """The call of the next stored result is not being made. New work may go first, or else the later results."""
        if self._ready and not self._new and not for_new_work:
            self.passed(min(self._ready))
        elif self._stored:
            self._stalled_at = self._stored[0]

    def abandon(self) -> None:
        """Gives up on the stored order."""
        if self._stored and not self._new:
            self.passed(self._stored[-1])
        self.stall(for_new_work=True)
