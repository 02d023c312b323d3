"""What a worker knows of the outbox: which lanes have rows, where those begin, and whose turn it is.

Each poll names a few lanes, and its reply tells how they stand and where rows have arrived. So a poll reads neither the
lanes that it takes nothing from, nor the dead rows that an old snapshot keeps at the head of each. See take.sql.
"""

import heapq
import time
from collections import OrderedDict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from runlane.ledger.ops import Row

_LEAST_NAMES = 16
_MOST_PARTIES = 1000
_RETRIES = 50


Key = tuple[str, str, str, bool, int]
"""A lane's queue, tenant, name and `isolated`, and the sign of its priorities."""

Extent = tuple[int, int, int]
"""Minus its highest priority, its floor and its lowest priority. So the least is the lane that should go first."""


class Known(NamedTuple):
    """What one poll is told."""

    sent: Row
    favoured: list[tuple[str, str]]
    """Those whose turn it is to get the most, and who then go to the back."""
    version: int


def _key(queue: str, tenant: str, name: str, isolated: bool, priority: int) -> Key:
    return queue, tenant, name, isolated, (priority > 0) - (priority < 0)


def _literal(key: Key, extent: Extent, turn: int, quota: int | None) -> Row:
    queue, tenant, name, isolated, _ = key
    place = {"highest": -extent[0], "floor": extent[1], "lowest": extent[2], "turn": turn, "quota": quota}
    return {"queue": queue, "tenant": tenant, "name": name, "isolated": isolated, **place}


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
        self._timed: set[Key] = set()
        """Those in `_due`. A lane is held anew each time that it is tried, and a slow rate's timers would pile up."""
        self._reach = 1
        """Grows while the lanes that it names turn out to have nothing, as when other workers were there first."""

    def listed(self, listing: Row) -> None:
        """Takes in a list of all lanes. After a failover it may hold some whose arrival went unseen."""
        self.unseen = listing["unseen"]
        for *lane, highest, lowest, floor in sorted(listing["lanes"]):
            self._widen(_key(*lane, highest), (-highest, floor, lowest))  # type: ignore[call-arg]
        self._version += 1

    def choose(self, room: int, *, only_isolated: bool) -> Known:
        assert self.unseen is not None
        while self._due and self._due[0][0] <= time.monotonic():
            self._timed.remove(key := heapq.heappop(self._due)[1])
            self._release([key])
        if only_isolated:
            parties = [{key} for key in self._extents if key[3]]
        else:
            parties = list(islice(self._ready.values(), min(room * self._reach, _MOST_PARTIES)))
        lanes, most = [], max(room, _LEAST_NAMES)
        is_shared = sum(map(len, parties)) == len(parties)
        for turn, keys in enumerate(parties):
            quota = (room + len(parties) - turn - 1) // len(parties) if is_shared else None
            for key in keys if len(keys) <= most else heapq.nsmallest(most, keys, self._extents.__getitem__):
                lanes.append(_literal(key, self._extents[key], turn, quota))
        last_turn = len(parties) if len(lanes) == len(self._extents) else None
        more = not only_isolated and len(lanes) < len(self._extents) - len(self._held)
        sent = {"lanes": lanes, "unseen": self.unseen, "last_turn": last_turn, "more": more}
        return Known(sent, self.favoured(room), self._version)

    def favoured(self, room: int) -> list[tuple[str, str]]:
        return list(islice(self._ready, room % (len(self._ready) or 1) or room))

    def heard(self, known: Known, news: Row, *, filled: bool) -> None:
        """Of two polls in flight, the later reply may be the older news. So only the first to come is believed."""
        self._reach = min(self._reach * 2, _MOST_PARTIES) if known.sent["more"] and not filled else 1
        if known.version == self._version:
            self._version += 1
            self.unseen = news["unseen"]
            self._stand(news["lanes"])
            for *lane, by_tenant, seconds in news["holds"]:
                self._hold(_key(*lane), by_tenant, seconds)
        for party in known.favoured:
            if party in self._ready:
                self._ready.move_to_end(party)

    def freed(self, runs: Iterator[tuple[str, str]]) -> None:
        """The tenants and names of runs that have ended."""
        for tenant, name in set(runs) if self._held else ():
            self._release([*self._behind.get((tenant, name), ()), *self._behind.get((tenant, None), ())])

    def freed_process(self, names: Container[str]) -> None:
        """Every lane whose tasks need a process may have that one. `names` are those that ask for it."""
        self._release([key for key in self._held if key[3] or key[2] in names])

    def retry_some(self) -> None:
        """A limit may also have been raised, or freed by a worker that then took nothing."""
        self._release(list(islice(self._held, _RETRIES)))

    def _stand(self, lanes: Sequence[Sequence[Any]]) -> None:
        for queue, tenant, name, isolated, highest, lowest, floor, is_whole in lanes:
            key = _key(queue, tenant, name, isolated, lowest)
            if highest is None:
                if is_whole and self._extents.pop(key, None):
                    self._take_out(key)
            elif is_whole and key in self._extents:
                self._extents[key] = -highest, floor, lowest
            else:
                self._widen(key, (-highest, floor, lowest))

    def _widen(self, key: Key, extent: Extent) -> None:
        if key not in self._extents:
            self._ready.setdefault(key[:2], set()).add(key)
        was = self._extents.get(key, extent)
        self._extents[key] = min(was[0], extent[0]), min(was[1], extent[1]), min(was[2], extent[2])

    def _hold(self, key: Key, by_tenant: bool, seconds: float | None) -> None:
        if key in self._extents:
            self._take_out(key)
            _, tenant, name, isolated, _ = key
            self._held[key] = runs = tenant, None if by_tenant or isolated else name
            self._behind.setdefault(runs, set()).add(key)
            if seconds and seconds > 0 and key not in self._timed:
                self._timed.add(key)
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
