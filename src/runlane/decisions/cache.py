"""The answers most recently used. They also age out, since the model behind an alias can change unannounced."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

from runlane.decisions.provider import Answer

ENTRIES = 512
LIFETIME = 300.0


class Cache:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._entries: OrderedDict[Hashable, tuple[float, Answer, str | None]] = OrderedDict()

    def get(self, key: Hashable) -> tuple[Answer, str | None] | None:
        entry = self._entries.get(key)
        if entry is None or entry[0] <= self._clock():
            return None
        self._entries.move_to_end(key)
        return entry[1:]

    def put(self, key: Hashable, answer: Answer, model: str | None) -> None:
        self._entries[key] = (self._clock() + LIFETIME, answer, model)
        self._entries.move_to_end(key)
        if len(self._entries) > ENTRIES:
            self._entries.popitem(last=False)
