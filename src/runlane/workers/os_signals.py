"""Catches the operating system's signals, for this process alone. A task's signals are in `waits`."""

import os
import signal
import sys
import threading
from collections.abc import Callable

STOPS = (signal.SIGINT, signal.SIGTERM)


def catch_stops(react: Callable[[int], object]) -> None:
    """A handler's forks get Python's own behaviour back. Otherwise `multiprocessing` could not terminate them."""
    for number in STOPS:
        signal.signal(number, lambda number, _: react(number))
    if sys.platform == "win32":
        return
    forking = threading.local()

    def hold() -> None:  # a signal that came before the child had its handlers back would be lost
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def restore() -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        release()

    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=restore)
