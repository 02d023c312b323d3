"""Python's cycle collector, while a worker runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_DEFAULTS = (700, 2000)  # before and since Python 3.13
_THRESHOLD = 30_000


@contextmanager
def collecting_less_often() -> Iterator[None]:
    """Hundreds of runs in flight outnumber the default threshold, so it would scan each of their objects three times.

    A threshold that the program has set is left alone.
    """
    young, *older = gc.get_threshold()
    if young not in _DEFAULTS:
        yield
        return
    gc.set_threshold(_THRESHOLD, *older)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _THRESHOLD:
            gc.set_threshold(young, *older)
