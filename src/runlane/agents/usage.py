"""What a model's reply used and cost, also when it never came whole."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from copy import copy
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from runlane import routing
from runlane.agents.unrouted import Unrouted, demand_of
from runlane.agents.view import Exchange, Summary, View
from runlane.ledger.ops import T
from runlane.routing import charges, prices
from runlane.routing.demand import Demand, Size, limited
from runlane.routing.failures import is_overload
from runlane.routing.request import spec_of, total
from runlane.workers.context import Context


class ChargedIfBroken(WrapperModel):
    """A stream that has begun is billed though it breaks, times out or is cancelled.

    One that ends in an overload is the provider's own failure. Those have no limit, and would drain any budget.
    """

    def __init__(self, wrapped: Model, charge: Callable[[ModelResponse], Awaitable[None]]) -> None:
        super().__init__(wrapped)
        self._charge = charge

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        parameters = model_request_parameters
        async with self.wrapped.request_stream(messages, model_settings, parameters, run_context) as stream:
            try:
                yield stream
            except (Exception, asyncio.CancelledError) as error:
                if not is_overload(error):
                    await self._charge(estimated(stream.get(), View(messages, parameters, Summary())))
                raise


class Budgeted(WrapperModel):
    """Holds an agent's own model to its task's budgets. A route does the same for its models."""

    def __init__(self, wrapped: Model, ctx: Context) -> None:
        super().__init__(wrapped)
        self._ctx = ctx

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        def send(settings: ModelSettings | None) -> Awaitable[ModelResponse]:
            return self.wrapped.request(messages, settings, model_request_parameters)

        view = View(messages, model_request_parameters, Summary())
        async with charges.open_call(self._ctx, demand := self._demand(view, model_settings)) as opened:
            response = await within(demand.max_tokens, model_settings, send)
            await _note(opened, view, response)
            return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        def send(settings: ModelSettings | None) -> Awaitable[StreamedResponse]:
            model = ChargedIfBroken(self.wrapped, partial(_note, opened, view))
            return stack.enter_async_context(model.request_stream(messages, settings, parameters, run_context))

        view = View(messages, parameters := model_request_parameters, Summary())
        demand = self._demand(view, model_settings)
        async with charges.open_call(self._ctx, demand) as opened, AsyncExitStack() as stack:
            stream = await within(demand.max_tokens, model_settings, send)
            yield stream
            await _note(opened, view, stream.get())

    def _demand(self, view: View, settings: ModelSettings | None) -> Demand:
        size = size_of(view.within(None).tokens, settings, None)
        return demand_of(size, self.wrapped.context_window, *callees(self.wrapped))


async def _note(opened: charges.OpenCall, request: View, response: ModelResponse) -> None:
    """A server that reports nothing has not said that it was free. A `FallbackModel` may turn whole replies down."""
    replies = [ModelResponse([], usage=it.usage) for it in response.failed_attempts or () if it.usage]
    replies.append(response if response.usage.total_tokens else estimated(response, request))
    opened.report(sum(it.usage.total_tokens for it in replies), total(map(cost_of, replies)))


def callees(model: Model) -> list[Unrouted]:
    if isinstance(model, WrapperModel):
        return callees(model.wrapped)
    if isinstance(model, FallbackModel):
        return [callee for each in model.models for callee in callees(each)]
    return [Unrouted(model.model_name, model.system, model.base_url)]


def size_of(tokens: int, settings: ModelSettings | None, reasoning: str | None) -> Size:
    size, given = Size(tokens, (settings or {}).get("max_tokens")), (settings or {}).get("thinking")
    return size.for_reasoning() if given or reasoning not in (None, "none") else size


def within(
    max_tokens: int | None, settings: ModelSettings | None, send: Callable[[ModelSettings | None], Awaitable[T]]
) -> Awaitable[T]:
    """Sends a request with the limit that a budget has set on its answer, if any."""
    own = settings or ModelSettings()
    return limited(max_tokens, own.get("max_tokens"), lambda it: send(own | {"max_tokens": it} if it else settings))


def estimated(part: ModelResponse, request: View) -> ModelResponse:
    """Most providers give their counts only at a stream's end."""
    usage = copy(part.usage)
    usage.input_tokens = usage.input_tokens or request.within(None).tokens
    usage.output_tokens = max(usage.output_tokens, Exchange(False, 0, [part]).tokens)
    return replace(part, usage=usage)


def cost_of(response: ModelResponse) -> Decimal | None:
    """As the provider states it, or else by its list, which also prices service tiers, audio and searches."""
    if response.usage.cost is None and response.model_name:
        with suppress(LookupError, ValueError):
            return response.cost().total_price
    return response.usage.cost


async def report(candidate: routing.Model, response: ModelResponse) -> None:
    usage, spec, cost = response.usage, spec_of(candidate), None
    if not usage.total_tokens:  # a server that reports nothing has not said that it was free
        return
    if spec.price is None and not spec.free:
        cost = cost_of(response) if prices.is_priced(spec, candidate.name) else usage.cost
    said = vars(usage)  # it has only the counts that the server gave
    # Some servers count these beside the totals. An answer is not thrown away for that.
    cached = (said.get("cache_read_tokens") or 0) + (said.get("cache_write_tokens") or 0)
    reasoned = said.get("output_reasoning_tokens")
    candidate.used(
        usage.input_tokens + (cached if cached > usage.input_tokens else 0),
        usage.output_tokens + (reasoned if reasoned and reasoned > usage.output_tokens else 0),
        cost=cost,
        reasoning_tokens=reasoned,
        **{name: said.get(name) for name in ("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")},
    )
