"""What a worker knows of the outbox: which lanes have rows, where those begin, and whose turn it is.

Each poll names a few lanes, and its reply tells how they stand and where rows have arrived. So a poll reads neither the
lanes that it takes nothing from, nor the dead rows that an old snapshot keeps at the head of each. See take.sql.
"""

import heapq
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from runlane.ledger.ops import Row

_LEAST_NAMES = 16
_MOST_PARTIES = 1000
_RETRIES = 50


class Key(NamedTuple):
    queue: str
    tenant: str
    name: str
    isolated: bool
    sign: int
    """Of its priorities."""


class Extent(NamedTuple):
    """No row of the lane is outside this. The least is the lane whose first row should go first."""

    minus_highest: int
    floor: int
    lowest: int


class Known(NamedTuple):
    """What one poll is told."""

    lanes: list[tuple[Key, Extent, int]]
    unseen: list[int]
    whole: bool
    more: bool
    version: int

    def as_sent(self) -> Row:
        fields = ("queue", "tenant", "name", "isolated", "highest", "lowest", "floor", "turn")
        rows = [(*key[:4], -at.minus_highest, at.lowest, at.floor, turn) for key, at, turn in self.lanes]
        lanes = [dict(zip(fields, row, strict=True)) for row in rows]
        return {"lanes": lanes, "unseen": self.unseen, "whole": self.whole, "more": self.more}


def _key(queue: str, tenant: str, name: str, isolated: bool, priority: int) -> Key:
    return Key(queue, tenant, name, isolated, (priority > 0) - (priority < 0))


class Lanes:
    def __init__(self) -> None:
        self.unseen: list[int] | None = None
        """The transactions whose rows it may not know of. None until the lanes have been listed."""
        self._version = 0
        self._extents: dict[Key, Extent] = {}
        self._ready: OrderedDict[tuple[str, str], set[Key]] = OrderedDict()
        """By queue and tenant, in the order of their turns."""
        self._held: OrderedDict[Key, tuple[str, str | None]] = OrderedDict()
        """By a limit, oldest first, each with the tenant and name whose runs fill it. No name is any."""
        self._behind: dict[tuple[str, str | None], set[Key]] = {}
        self._due: list[tuple[float, Key]] = []
        self._reach = 1
        """Grows while the lanes that it names turn out to have nothing, as when other workers were there first."""

    def listed(self, listing: Row) -> None:
        """Takes in a list of all lanes. After a failover it may hold some whose arrival went unseen."""
        self.unseen = self.unseen or listing["unseen"]
        for *lane, highest, lowest, floor in listing["lanes"]:
            self._widen(_key(*lane, highest), Extent(-highest, floor, lowest))  # type: ignore[call-arg]
        self._version += 1

    def choose(self, room: int, *, only_isolated: bool) -> Known:
        assert self.unseen is not None
        while self._due and self._due[0][0] <= time.monotonic():
            self._release([heapq.heappop(self._due)[1]])
        parties: Iterable[Iterable[Key]] = islice(self._ready.values(), min(room * self._reach, _MOST_PARTIES))
        if only_isolated:
            parties = ([key] for key in self._extents if key.isolated)
        lanes = [
            (key, self._extents[key], turn)
            for turn, keys in enumerate(parties)
            for key in heapq.nsmallest(max(room, _LEAST_NAMES), keys, self._extents.__getitem__)
        ]
        more = not only_isolated and len(lanes) < len(self._extents) - len(self._held)
        return Known(lanes, self.unseen, len(lanes) == len(self._extents), more, self._version)

    def heard(self, known: Known, news: Row, *, filled: bool) -> None:
        """Of two polls in flight, the later reply may be the older news. So only the first to come is believed."""
        self._reach = min(self._reach * 2, _MOST_PARTIES) if known.more and not filled else 1
        if known.version == self._version:
            self._version += 1
            self.unseen = news["unseen"]
            self._stand(news["lanes"])
            for *lane, by_tenant, seconds in news["holds"]:
                self._hold(_key(*lane), by_tenant, seconds)
        for queue, tenant in news["served"]:
            if (queue, tenant) in self._ready:
                self._ready.move_to_end((queue, tenant))

    def freed(self, runs: Iterator[tuple[str, str]]) -> None:
        """The tenants and names of runs that have ended."""
        for tenant, name in set(runs) if self._held else ():
            self._release([*self._behind.get((tenant, name), ()), *self._behind.get((tenant, None), ())])

    def retry_some(self) -> None:
        """A limit may also have been raised, or freed by a worker that then took nothing."""
        self._release(list(islice(self._held, _RETRIES)))

    def _stand(self, lanes: Sequence[Sequence[Any]]) -> None:
        for queue, tenant, name, isolated, highest, lowest, floor, is_whole in lanes:
            key = _key(queue, tenant, name, isolated, lowest)
            if highest is not None:
                self._widen(key, extent := Extent(-highest, floor, lowest))
                if is_whole:
                    self._extents[key] = extent
            elif is_whole and self._extents.pop(key, None):
                self._take_out(key)

    def _widen(self, key: Key, extent: Extent) -> None:
        if key not in self._extents:
            self._ready.setdefault(key[:2], set()).add(key)
        self._extents[key] = Extent(*map(min, extent, self._extents.get(key, extent)))

    def _hold(self, key: Key, by_tenant: bool, seconds: float | None) -> None:
        if key in self._extents:
            self._take_out(key)
            self._held[key] = runs = key.tenant, None if by_tenant or key.isolated else key.name
            self._behind.setdefault(runs, set()).add(key)
            if seconds and seconds > 0:
                heapq.heappush(self._due, (time.monotonic() + seconds, key))

    def _release(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if key in self._held:
                self._take_out(key)
                self._ready.setdefault(key[:2], set()).add(key)

    def _take_out(self, key: Key) -> None:
        groups: dict[Any, set[Key]] = self._behind if key in self._held else self._ready
        group = self._held.pop(key, key[:2])
        groups[group].remove(key)
        if not groups[group]:
            del groups[group]
