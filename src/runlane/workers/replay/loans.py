"""What calls have changed in the objects that they were given, such as a client's token or a new row's key.

A replay skips those calls and so lacks the changes. Such an object therefore counts as it did before, until the handler
itself changes it. An iterator cannot be excused so: in a replay, the next call would get the items of the one before.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from runlane.schemas.errors import InvalidInput
from runlane.workers.replay.operations import enclosing
from runlane.workers.replay.snapshots import Node

Met = dict[int, tuple[object, Node]]

_SURROUNDINGS = ("resource", "environment")


@dataclass(slots=True, eq=False)
class Loan:
    """The objects within one call's arguments."""

    were: Met
    counted: Met
    arguments: Sequence[Any]
    look: Callable[[], Met]
    iterators: Mapping[int, bool]
    """As `Reader.iterators`."""
    is_effect: bool = False

    def may_excuse(self, place: int) -> bool:
        """A step may fill a blank object from its other arguments, and that may be all that tells two payments apart.

        So only its private changes to an object are excused. An effect may fill one too, but a replay that
        comes to it with other arguments stops.
        """
        return self.is_effect or self._is_alone(place) or self.were[place][1].kind in ("object", "resource")

    def excuses(self, place: int, now: Node) -> bool:
        was = self.were[place][1]
        return was != now and (self.is_effect or self._is_alone(place) or was.view == now.view)  # views are public

    def _is_alone(self, place: int) -> bool:
        own = self.counted[place][1]
        return all(each == own or getattr(each, "kind", None) in _SURROUNDINGS for each in self.arguments)


class Loans:
    def __init__(self) -> None:
        self._changed: dict[int, tuple[object, Node, Node]] = {}  # as a call left it, and as it counts
        self._running: dict[int, list[Loan]] = {}
        self._lent: dict[tuple[int, object], tuple[object, Node]] = {}  # iterators, each within a step or in none
        self._advanced: dict[int, object] = {}

    def lend(self, loan: Loan) -> None:
        """Refuses an iterator that an earlier call has advanced, or that a replayed one may have."""
        for place, is_bare in loan.iterators.items():
            value, now = loan.were[place]
            _, before = self._lent.get(key := (place, enclosing()), (None, None))
            if place in self._advanced or (is_bare and before == now):
                raise InvalidInput(
                    f"An earlier call was given this {type(value).__name__}. A replay skips that call, so this one "
                    "would get the same items again. Give each call a list of its items."
                )
            self._lent[key] = value, now

    async def during(self, loan: Loan, is_effect: bool, call: Callable[[], Awaitable[Any]]) -> Any:
        loan.is_effect = is_effect
        places = [place for place in loan.were if place in loan.counted and loan.may_excuse(place)]
        for place in places:
            self._running.setdefault(place, []).append(loan)
        try:
            return await call()
        finally:
            now = loan.look() if places or loan.iterators else {}
            for place in loan.iterators:
                if place not in now or now[place][1] != loan.were[place][1]:
                    self._advanced[place] = loan.were[place]
            for place in places:
                if place in now and loan.excuses(place, now[place][1]):
                    self._changed[place] = (*now[place], loan.counted[place][1])
                self._running[place].remove(loan)
                if not self._running[place]:
                    del self._running[place]

    def earlier(self, met: Met) -> dict[int, Node]:
        """What those of these objects count as that only calls have changed."""
        found = {}
        for place, (_, now) in met.items() if self._changed or self._running else ():
            if (changed := self._changed.get(place)) and changed[1] == now:
                found[place] = changed[2]
            elif now.kind in ("object", "row", "resource"):  # data is more likely being refilled by another branch
                for loan in self._running.get(place, [])[:1]:
                    if loan.excuses(place, now):
                        found[place] = loan.counted[place][1]
        return found
