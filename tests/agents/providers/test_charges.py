"""Calls that a provider bills, though they gave no answer or are not on its list."""

import asyncio
import threading
from decimal import Decimal

import pytest
from pydantic_ai import Agent, ModelResponse
from pydantic_ai.models.fallback import FallbackModel

from runlane import Budget, Context
from runlane.agents import Answer, run_agent
from runlane.workers.runtime import Runtime
from tests.agents.providers.stand_ins import ANSWER_TOKENS, GATEWAYS_COST, Cut
from tests.agents.providers.support import BIG_THREE, declare, own_model
from tests.agents.support import complete

pytestmark = pytest.mark.providers

INSTRUCTIONS = "Help the customer. " * 800
LONG = "Some words. " * 800 + "Lost words. " * 800
SPENT = "SELECT tokens, cost FROM runlane.budget"


def about_half_of(request):
    """Where the provider gave no counts, they are estimated."""
    return pytest.approx(request.tokens + len(LONG) // 2 // 4, rel=0.25)


@pytest.fixture
def use(bench, app, apis):
    def use(kind, *, routed, **model):
        if routed:
            declare(bench, apis, kind, tools=[], instructions=INSTRUCTIONS, model=model)
            return

        @app.task
        async def support(ctx: Context, prompt: str, user: str | None) -> Answer:
            return await run_agent(ctx, Agent(own_model(apis, kind), instructions=INSTRUCTIONS), prompt)

    return use


@pytest.mark.parametrize(("kind", "routed"), [*((it, True) for it in BIG_THREE), ("chat", False), ("anthropic", False)])
def test_each_stream_that_breaks_is_charged_once_as_far_as_it_got(bench, apis, lane, sql, use, kind, routed):
    use(kind, routed=routed)
    apis.script += [Cut(LONG), Cut(LONG), "Whole."]
    task = bench.ask(budget=Budget(cost=1))
    while task.state == "retrying":
        lane.advance(60)
        task = bench.finish(task)
    assert task.result == complete("Whole."), task.error

    ((tokens, cost),) = sql(SPENT)
    cut, _, whole = apis.requests
    assert float(tokens - whole.tokens - ANSWER_TOKENS) / 2 == about_half_of(cut)
    if routed:
        first, second, last = (it.cost for it in bench.client.receipts(task.id))
        assert (first, cost) == (second, first + second + last)
        assert first > last


@pytest.mark.parametrize(("ending", "routed"), [("cancelled", True), ("cancelled", False), ("timed out", True)])
def test_a_stream_that_is_given_up_on_is_charged_as_far_as_it_got(bench, apis, sql, use, monkeypatch, ending, routed):
    use("chat", routed=routed, **({"timeout": "3s"} if ending == "timed out" else {}))
    task = bench.client.enqueue("support", {"prompt": "Hi.", "user": None}, budget=Budget(tokens=10**6))
    over, run = threading.Event(), Runtime.run

    async def on_a_slow_network(*arguments):
        await asyncio.to_thread(over.wait, 0.1)
        return await run(*arguments)

    def hang():
        next(iter(bench.client.stream(task)))
        monkeypatch.setattr(Runtime, "run", on_a_slow_network)
        if ending == "cancelled":
            bench.client.cancel(task.id)
        over.wait(20)

    apis.script.append(Cut(LONG, then=hang))
    task = bench.finish(task)
    over.set()
    assert task.state == ("cancelled" if ending == "cancelled" else "retrying"), task.error
    ((tokens, cost),) = sql(SPENT)
    assert float(tokens) == about_half_of(apis.requests[0])
    assert cost > 0


def test_a_reply_that_a_fallback_model_turns_down_is_charged(bench, app, apis, sql):
    def is_rude(response: ModelResponse) -> bool:
        return response.text == "No."

    @app.task
    async def support(ctx: Context, prompt: str, user: str | None) -> Answer:
        model = FallbackModel(own_model(apis, "chat"), own_model(apis, "anthropic"), fallback_on=is_rude)
        return await run_agent(ctx, Agent(model), prompt, stream=False)

    apis.script += ["No.", "Yes."]
    assert bench.ask(budget=Budget(cost=1)).result == complete("Yes.")
    first, second = (it.tokens for it in apis.requests)
    cost = (first * Decimal("1.75") + second * 3 + ANSWER_TOKENS * (14 + 15)) / 10**6
    assert sql(SPENT) == [(first + second + 2 * ANSWER_TOKENS, cost)]


def test_the_cost_that_a_provider_states_replaces_its_list_price_but_not_a_declared_one(bench, apis):
    costs = []
    for model in ({}, {"name": "openai/not-listed"}, {"price": {"input": 0, "output": 1}}):
        declare(bench, apis, "openrouter", model=model)
        apis.script.append("Hello.")
        costs.append(float(bench.client.receipts(bench.ask().id)[0].cost))
    assert costs == [GATEWAYS_COST, GATEWAYS_COST, ANSWER_TOKENS / 10**6]
