"""Python's cycle collector, while a worker runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_DEFAULTS = (700, 2000)  # before and since Python 3.13
_THRESHOLD = 30_000
_GROWTH, _LEAST_GROWTH = 1.25, 2**24


class Collector:
    """Python collects by the number of objects, so a few large ones in cycles, as an error's frames are, pile up."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._floor = self._process.memory_info().rss

    def collect_if_grown(self) -> None:
        size = self._process.memory_info().rss
        if gc.isenabled() and size > self._floor * _GROWTH + _LEAST_GROWTH:
            gc.collect()
            self._floor = self._process.memory_info().rss
        else:
            self._floor = min(self._floor, size)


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
