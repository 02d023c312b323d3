"""Catches the operating system's signals, for this process alone. A task's signals are in `waits`."""

import os
import signal
import sys
from collections.abc import Callable


def catch(number: signal.Signals, react: Callable[[], object]) -> None:
    """A handler's forks get the earlier behaviour back. Otherwise `multiprocessing` could not terminate them."""
    earlier = signal.signal(number, lambda *_: react())
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: signal.signal(number, earlier or signal.SIG_DFL))
