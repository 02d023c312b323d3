"""A circuit breaker, so that a provider which is down or hangs stops costing each caller its timeout."""

from collections.abc import Callable

FAILURES = 5
FIRST_PAUSE = 2.0
LONGEST_PAUSE = 60.0


class Breaker:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._failures = 0
        self._pause = FIRST_PAUSE
        self._open_until: float | None = None

    def admits(self) -> bool:
        """Once a pause is over, one call gets through as a trial and starts the next pause, should it fail."""
        if self._open_until is None:
            return True
        if self._clock() < self._open_until:
            return False
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        self._open_until = self._clock() + self._pause
        return True

    def succeeded(self) -> None:
        self._failures, self._pause, self._open_until = 0, FIRST_PAUSE, None

    def failed(self, retry_after: float | None = None) -> None:
        self._failures += 1
        if retry_after is not None:
            self._open_until = self._clock() + min(retry_after, LONGEST_PAUSE)
        elif self._failures >= FAILURES and self._open_until is None:
            self._open_until = self._clock() + self._pause
