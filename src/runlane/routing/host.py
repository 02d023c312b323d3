"""Where a route runs. This is a client's host, with no fence and no budget. A run's, in `durable`, adds those."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from runlane.decisions.decision import Scope
from runlane.decisions.service import Decisions
from runlane.ledger.ops import Op, Row, T
from runlane.routing import receipt_queries as ledger
from runlane.schemas.errors import Unavailable
from runlane.workers import threads

log = logging.getLogger("runlane.routing")


class Read(Protocol):
    def __call__(self, operation: Callable[[], Op[T]], /) -> Awaitable[T]: ...


class Host:
    attempt: int | None = None
    step: str | None = None

    def __init__(
        self,
        scope: Scope,
        read: Read,
        decisions: Callable[[int], Awaitable[Decisions]],
        start: Callable[[threads.Job], None],
    ) -> None:
        """`decisions` gives them with policies no older than a revision. `start` gives a job a thread."""
        self.scope = scope
        self.read = read
        self.decisions = decisions
        self._start = start

    async def invoke(self, work: Callable[[], Any]) -> Any:
        """Calls the user's function, sync or async, so that it can be given up on."""
        return await threads.apart(work, self._start)

    async def afford(self, bar: Row) -> None:
        """Returns once the budget has been raised, or raises `BudgetExceeded`."""
        raise AssertionError("only a task has a budget")

    async def count_call(self) -> None:
        """A call is about to start. May raise `BudgetExceeded`."""

    def encode(self, value: object) -> str | None:
        """What to store of a call's value, if anything. May raise `InvalidInput`."""
        return None

    async def store(self, entry: Row, amounts: Row | None, result: str | None) -> Row:
        """Writes a receipt together with a call's charge and its result."""
        try:
            return await self.read(partial(ledger.store, None, entry))
        except Unavailable as outage:
            if entry["record"]["status"] != "answered":
                raise
            # The answer is paid for, and nothing would replay it.
            log.warning("Receipt %s stays unfinished. %s", entry["record"]["id"], outage)
            return {"bar": None, "cooldowns": {}}
