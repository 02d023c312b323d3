"""What a model call asks of its budgets before it is made, and the limit on its answer if they have room for less."""

from collections.abc import Awaitable, Callable, Mapping
from decimal import Decimal
from typing import NamedTuple

from runlane.ledger.ops import Row, T
from runlane.routing import failures

LEAST_THINKING = 1024
"""The fewest tokens that Anthropic lets a model think for. The limit on output must be above them."""

OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")

_LONGEST_OUTPUT = 128_000  # of today's models
_SHORTEST_OUTPUT = 16  # that OpenAI takes as a limit
_USUAL_OUTPUT = 1024
_ALL = Decimal(10**15)


class Size(NamedTuple):
    """Of a request, in tokens."""

    input: int
    limit: int | None = None
    """Its own, on each answer."""
    answers: int = 1
    least: int = _SHORTEST_OUTPUT
    """The lowest limit that it can be sent with."""

    def for_reasoning(self) -> "Size":
        return self._replace(least=LEAST_THINKING + 1)


class Demand:
    def __init__(self, size: Size, window: int | None, cost: Callable[[Mapping[str, int]], Decimal | None]) -> None:
        self.max_tokens: int | None = None
        """The limit on each answer, if the budgets have set one."""
        self._size = size
        room = max(window - size.input, size.least) if window else _LONGEST_OUTPUT
        self._most = size.limit or min(room, _LONGEST_OUTPUT)
        self._least = min(size.least, self._most)
        self._was_cut = False
        self._of_input = cost({"input": size.input, "output": 0})
        whole = cost({"input": size.input, "output": self._most})
        self._price = None if whole is None or self._of_input is None else (whole - self._of_input) / self._most

    @property
    def input(self) -> tuple[int, Decimal | None]:
        """Its tokens and their cost."""
        return self._size.input, self._of_input

    def row(self) -> Row:
        """As `fit` takes it. A call whose price is not known beforehand may cost all that is left."""
        most = self._amounts(self._most) | ({"cost": f"{_ALL:f}"} if self._price is None else {})
        return {"least": self._amounts(self._least), "most": most, "price": f"{self._price or Decimal(0):f}"}

    def _amounts(self, limit: int) -> Row:
        output = limit * self._size.answers
        cost = (self._of_input or Decimal(0)) + output * (self._price or 0)
        return {"tokens": self._size.input + output, "cost": f"{cost:f}"}

    def grant(self, excess: int | None) -> None:
        """`excess` is how many tokens of output the budgets have no room for."""
        answers = self._size.answers
        self.max_tokens = (self._most * answers - excess) // answers if excess else None

    def refused(self, shortfall: Row) -> Row:
        """Adds what a top-up must make room for."""
        wanted = self._amounts(min(max(self._least, _USUAL_OUTPUT), self._most))
        said = {"consequence": "The model's answer was cut off there."} if self._was_cut else {}
        return shortfall | {"wanted": wanted} | said

    def cut_off(self, output: int) -> bool:
        """Whether an answer has ended at the budgets' limit. If so, only room for a longer one will do from now on."""
        if output != self.max_tokens:
            return False
        self._least, self._was_cut = min(2 * output, self._most), True
        return True


async def limited(max_tokens: int | None, own_limit: int | None, send: Callable[[int | None], Awaitable[T]]) -> T:
    """A provider refuses a limit that is above its model's own. The request then needs none, and is sent as it was."""
    try:
        return await send(max_tokens)
    except Exception as error:
        if max_tokens is None or own_limit or not failures.refuses_limit(error):
            raise
    return await send(None)
