"""Holds a model that no route chose to its task's budgets: an agent's own, in any framework."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from runlane.routing import charges, prices
from runlane.routing.conversation import size
from runlane.routing.demand import Demand, Size, limited
from runlane.routing.providers import PROVIDERS
from runlane.routing.specs import ModelSpec
from runlane.schemas.errors import BudgetExceeded
from runlane.workers import extension
from runlane.workers.context import Context

T = TypeVar("T")

_WITH_ALIASES = ("azure", "litellm", "openrouter")
_CUT_OFF = re.compile("LengthFinishReason|finish_reason=.length|reason=.max_output_tokens")


class Unrouted(NamedTuple):
    name: str
    provider: str = ""
    url: str | None = None

    def cost(self, counts: Mapping[str, int]) -> Decimal | None:
        spec = ModelSpec.model_construct(provider=self.provider if self.provider in PROVIDERS else "", url=self.url)
        with suppress(ValueError):  # parts that are more than their total
            return prices.cost(spec, self.name, counts)
        return prices.cost(spec, self.name, {"input": counts["input"], "output": counts["output"]})

    @property
    def may_be_priced(self) -> bool:
        """Azure and proxies take any name, and only their answer tells the model or the cost."""
        host = urlsplit(self.url or "").hostname
        is_proxied = self.provider in ("openai", "anthropic") and host not in (None, f"api.{self.provider}.com")
        return is_proxied or self.provider in _WITH_ALIASES or self.cost({"input": 0, "output": 0}) is not None


class Reply(NamedTuple):
    model: Unrouted
    counts: Mapping[str, int]
    said: object


def demand_of(request: Size, window: int | None, *models: Unrouted) -> Demand:
    """At the price of the dearest of those that may answer."""

    def cost(counts: Mapping[str, int]) -> Decimal | None:
        known = [cost for model in models if (cost := model.cost(counts)) is not None]
        return max(known) if len(known) == len(models) else None

    return Demand(request, window, cost)


async def admit(ctx: Context, *models: Unrouted) -> None:
    """Raises `BudgetExceeded` if a cost budget could not count a call to one of them."""
    if unpriced := next((model for model in models if not model.may_be_priced), None):
        await refuse_if_metered(ctx, unpriced.name)


async def answer(
    ctx: Context,
    model: Unrouted,
    request: Size,
    call: Callable[[int | None], Awaitable[T]],
    read: Callable[[T], Reply],
    *,
    may_repeat: bool = True,
) -> T:
    """`call` gets the limit that a budget sets on the answer, if any. No framework is given one that ended there."""
    await admit(ctx, model)
    demand = demand_of(request, None, model)
    while True:
        async with charges.open_call(ctx, demand) as opened:
            max_tokens = demand.max_tokens
            try:
                reply = read(result := await limited(max_tokens, request.limit, call))
            except Exception as error:  # which some SDKs raise for an answer that is cut off
                if not (max_tokens and _CUT_OFF.search(repr(error))):
                    raise
                reply = Reply(model, {"input": request.input, "output": max_tokens}, None)
            counts = reply.counts
            if not any(counts.values()):  # a server that reports nothing has not said that it was free
                counts = {"input": request.input, "output": size(reply.said)}
            opened.report(counts["input"] + counts["output"], cost := reply.model.cost(counts))
        if cost is None:
            await refuse_if_metered(ctx, reply.model.name)
        if not (max_tokens and demand.cut_off(counts["output"])):
            return result
        if not may_repeat:
            raise BudgetExceeded("A budget had no room for the rest of the model's answer.")


async def refuse_if_metered(ctx: Context, model: str) -> None:
    if await charges.has_cost_budget(extension.journal_of(ctx)):
        raise BudgetExceeded(
            f"A cost budget applies, and {model!r} has no known price. Use a route, or a budget of tokens."
        )
