"""A client that enqueues in a burst wakes the workers every few milliseconds, and not for each task.

Its wake-up then says that more is coming, and each worker looks again when that window has passed.
"""

from typing import Literal

WINDOW_SECONDS = 0.006
_GAP_SECONDS = 0.001


class Burst:
    ended_at = covered_until = float("-inf")

    def wakeup(self, now: float) -> Literal["", "more"] | None:
        """The payload for an enqueue that begins now, or None if the workers will look anyway."""
        if now < self.covered_until - _GAP_SECONDS:
            return None
        return "more" if now < self.ended_at + _GAP_SECONDS else ""
