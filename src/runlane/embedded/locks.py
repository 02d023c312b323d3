"""File locks. The kernel releases them however their holder ends, so they cannot go stale.

filelock cannot serve: these are shared as well as exclusive, and are handed on to child processes.
"""

import os
import time
from pathlib import Path


class LockFile:
    """One open handle on a lock file. A forked child shares the handle, and so the lock."""

    def __init__(self, path: Path) -> None:
        # A bare descriptor, so that garbage collection never gives a lock up.
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    def take(self, *, shared: bool = False, within: float = 0) -> bool:
        import fcntl  # Windows has none, and must be able to import this module

        deadline = time.monotonic() + within
        while True:
            try:
                fcntl.flock(self.descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.005)
            else:
                return True

    def release(self) -> None:
        """Give the lock up, also for any child that was forked meanwhile."""
        import fcntl

        fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def is_free(self, *, shared: bool = False, within: float = 0) -> bool:
        """Whether the lock could be taken, now or within that many seconds."""
        free = self.take(shared=shared, within=within)
        self.release()
        return free

    def close(self) -> None:
        os.close(self.descriptor)
