"""What a coding agent uses, against its task's budgets.

Codex and Claude give totals only when a turn ends, and Codex gives no cost at all. Meanwhile both report the size of
each model call, so the sum of those sizes says when to stop them. For an agent that tells no sizes, each call is taken
to read all that the agent has shown so far. The gateway needs none of that: it charges each call itself.
"""

import asyncio
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from acp import schema

from runlane.agents.delegation.agent import Report
from runlane.agents.delegation.key import Key
from runlane.agents.queries import fenced
from runlane.ledger.ops import call
from runlane.routing import charges
from runlane.routing.conversation import size
from runlane.schemas.ids import new_id
from runlane.schemas.values import to_json
from runlane.workers import extension
from runlane.workers.context import Context

_ABSURD = 10**15
_NO_ROOM = "The budget is spent: it had no room for the agent's next model call."
_NO_PRICE = "A cost budget applies, and the agent reports no cost. Give its CodingAgent a price."


class Room(NamedTuple):
    """What the tightest budgets have left, after the others' calls that are under way. None is no limit."""

    tokens: float | None = None
    cost: float | None = None


class Meter:
    keeps_to_cost = False
    """The agent was told what it may spend, and stops there by itself."""

    def __init__(
        self, ctx: Context, report: Report, price: Decimal | None, stop: Callable[[str], None], key: Key | None
    ) -> None:
        self.room = Room()
        self.key = key
        self._ctx = ctx
        self._report = report
        self._price = price
        self._stop = stop
        self._earlier_calls = self._this_call = self._shown = 0
        self._in_updates = self._in_turns = 0
        self._charged = 0, Decimal(0)
        self._tells_sizes = self._is_due = self._is_open = False
        self._call_id, self._settling = new_id(), asyncio.Lock()
        self._ask = partial(fenced, ctx, call_id=self._call_id)

    async def read_room(self) -> None:
        room = partial(call, "budget_room", of_task=self._ctx.task_id, but=self._call_id)
        self.room = Room(**await extension.query(self._ctx, room))

    async def aclose(self) -> None:
        """A turn that never ended is charged its estimate."""
        await charges.even_if_stopped(self._end_call(is_charged=True))

    def next_call(self) -> None:
        """A tool call has ended. Until then, an agent may report one model call several times."""
        self._earlier_calls, self._this_call = self._estimate, 0

    async def read_gateway(self) -> bool:
        """Whether the agent has called it. One that ignores its key is held to its own word."""
        if self.key is None or not ((use := await self.key.use()).tokens or use.was_refused):
            return False
        self._report.tokens, self._report.cost = use.tokens, use.cost
        if use.overdraft or use.was_refused:
            self._stop(use.overdraft or _NO_ROOM)
        return True

    async def hear(self, update: schema.UsageUpdate | schema.SessionUpdateTokenUsage) -> None:
        if await self.read_gateway():
            return
        if isinstance(update, schema.SessionUpdateTokenUsage):
            self._in_updates += update.usage.total_tokens
            self._count(self._in_updates)
        else:
            self._this_call = max(self._this_call, update.used)
            self._tells_sizes |= update.used > 0
            self._count(update.cumulative_usage.total_tokens if update.cumulative_usage else None)
            cost = update.cost
            if cost and cost.currency == "USD" and (self._report.cost or 0) <= cost.amount < _ABSURD:
                self._report.cost = cost.amount
        await self._settle()

    def see(self, shown: object, *, is_output: bool) -> None:
        if self._tells_sizes or self.room == Room():
            return
        self._shown += size(shown)
        if is_output:
            self._is_due |= self._earlier_calls > 0 and not self._this_call
            self._this_call = self._shown

    async def review(self) -> None:
        """Holds an agent that tells no sizes to its budget, as each model call but its first begins."""
        is_due, self._is_due = self._is_due, False
        if is_due and not await self.read_gateway():
            await self._settle()

    async def end_turn(self, tokens: int | None) -> None:
        if await self.read_gateway():
            return
        if tokens is not None:
            self._in_turns += tokens
            self._count(self._in_turns)
        self.next_call()
        await self._settle(is_final=True)

    @property
    def _estimate(self) -> int:
        return min(self._earlier_calls + self._this_call, _ABSURD)

    def _count(self, total: int | None) -> None:
        """An agent may give its running total in several ways."""
        if total is not None and (self._report.tokens or 0) <= total < _ABSURD:
            self._report.tokens = total

    def cost(self, tokens: int | None) -> Decimal | None:
        if self._report.cost is not None:
            return Decimal(str(self._report.cost))
        return None if self._price is None or tokens is None else tokens * self._price / 10**6

    async def _charge(self, tokens: int) -> None:
        """As with a model call, what was used is charged even past the budget."""
        before = self._charged
        now = self._charged = max(tokens, before[0]), max(self.cost(tokens) or Decimal(0), before[1])
        if now != before:
            name, more = f"use@{self._ctx.attempt}", (now[0] - before[0], now[1] - before[1])
            if overdraft := await extension.perform(self._ctx, "spend", name, charges.charge, *more, recorded=False):
                self._stop(overdraft)

    async def _settle(self, *, is_final: bool = False) -> None:
        """While the agent may still give the true figure, an estimate is only an open call, which others allow for."""
        async with self._settling:
            tokens = self._report.tokens or self._estimate
            await self._charge(tokens if is_final else self._report.tokens or 0)
            if tokens > self._charged[0] and self.room != Room():
                await self._foresee(tokens - self._charged[0], (self.cost(tokens) or Decimal(0)) - self._charged[1])
            else:
                await self._end_call(is_charged=False)
            if tokens and self.cost(tokens) is None and self.room.cost is not None and not self.keeps_to_cost:
                self._stop(_NO_PRICE)

    async def _foresee(self, tokens: int, cost: Decimal) -> None:
        self._is_open = True
        await self._ask("begin_call", estimate=to_json(charges.estimate(tokens, max(cost, Decimal(0)))))
        await self.read_room()
        for measure, used, left in ("tokens", tokens, self.room.tokens), ("cost", cost, self.room.cost):
            if left is not None and float(used) > left:
                self._stop(
                    f"The budget is spent ({measure}: about {float(used):,.12g} used, and {left:,.12g} were left)."
                )

    async def _end_call(self, *, is_charged: bool) -> None:
        if self._is_open:
            await self._ask("end_call", is_charged=is_charged)
            self._is_open = False
