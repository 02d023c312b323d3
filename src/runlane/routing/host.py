"""Where a route runs: in a task's run, under its fence and budgets, or for a client, with neither."""

from collections.abc import Callable
from typing import Any, Protocol

from runlane.decisions.decision import Scope
from runlane.decisions.service import Decisions
from runlane.ledger.ops import Op, Row, T


class Host(Protocol):
    scope: Scope
    attempt: int | None
    step: str | None

    async def read(self, operation: Callable[[], Op[T]]) -> T: ...

    async def decisions(self, revision: int) -> Decisions:
        """With policies no older than `revision`."""

    async def invoke(self, work: Callable[[], Any]) -> Any:
        """Calls the user's function, sync or async, so that it can be given up on."""

    async def afford(self, bar: Row) -> None:
        """Returns once the budget has been raised, or raises `BudgetExceeded`."""

    async def count_call(self) -> None:
        """A call is about to start. May raise `BudgetExceeded`."""

    def encode(self, value: object) -> str | None:
        """What to store of a call's value, if anything. May raise `InvalidInput`."""

    async def store(self, entry: Row, amounts: Row | None, result: str | None) -> Row:
        """Writes a receipt together with a call's charge and its result."""
