"""Calls that are under way together, on a budget that has no room for them all."""

import asyncio
from contextlib import suppress
from decimal import Decimal

import pytest

from runlane import Budget, BudgetExceeded, InvalidInput
from runlane.ledger.steps import journal
from runlane.routing import durable, router
from runlane.routing.conversation import Conversation
from tests.routing.support import chat, fixed

INPUT = Conversation(chat()).tokens
LONGEST = 100 - INPUT


@pytest.fixture(autouse=True)
def _route(boxed):
    boxed.declare(fixed("small"), models={"small": {"price": {"input": 1000, "output": 2000}}})


@pytest.fixture
def someone_waits(monkeypatch):
    """An event that is set once a call has been told to wait."""
    event, store = asyncio.Event(), router.store_receipt

    def noting(*arguments):
        if (reply := (yield from store(*arguments))).get("must_wait"):
            event.set()
        return reply

    monkeypatch.setattr(router, "store_receipt", noting)
    return event


async def wordy(model):
    """It would say 1,000 tokens."""
    model.used(INPUT, made := min(model.max_tokens or 1000, 1000))
    return made


def used(box, task):
    usage = box.client.timeline(task.id).usage
    return usage.tokens, usage.cost


@pytest.mark.parametrize("budget", [Budget(tokens=310), Budget(cost=0.6), None], ids=["tokens", "cost", "session"])
def test_those_that_fit_run_together_and_the_rest_never_start(app, box, boxed, someone_waits, budget):
    started, all_three = [], asyncio.Barrier(3)

    async def call(model):
        started.append(model)
        await all_three.wait()
        await someone_waits.wait()
        return await wordy(model)

    @app.task
    async def answer(ctx):
        calls = [ctx.route("chat", chat(), call, max_tokens=LONGEST) for _ in range(8)]
        return sorted(type(it).__name__ for it in await asyncio.gather(*calls, return_exceptions=True))

    if budget is None:
        boxed.apply(tenants={"default": {"session_budget": {"tokens": 310}}})
    task = box.run(answer, budget=budget, session="s")
    assert (task.result, len(started)) == (["BudgetExceeded"] * 5 + ["int"] * 3, 3)
    assert used(box, task) == (300, Decimal("0.582"))
    assert any(it.pause_reason for it in box.client.sessions()) is (budget is None)


def test_children_with_no_limit_on_their_answers_take_turns_and_none_is_refused(app, box):
    limits = []

    async def call(model):
        limits.append(model.max_tokens)
        return await wordy(model)

    @app.task
    async def child(ctx):
        return await ctx.route("chat", chat(), call)

    @app.task
    async def parent(ctx):
        return await ctx.join([await ctx.spawn(child) for _ in range(3)])

    assert box.run(parent, budget=Budget(tokens=4000)).result == [1000] * 3
    assert limits == [4000 - INPUT - earlier * (1000 + INPUT) for earlier in range(3)]


@pytest.mark.parametrize("on_exhausted", ["fail", "ask"])
def test_an_answer_that_the_budget_cuts_off_is_charged_and_is_not_the_result(app, box, on_exhausted):
    @app.task
    async def answer(ctx):
        return await ctx.route("chat", chat(), wordy)

    task = box.run(answer, budget=Budget(tokens=500, on_exhausted=on_exhausted))
    assert used(box, task)[0] == 500
    if on_exhausted == "fail":
        assert task.error.startswith("BudgetExceeded") and "cut off" in task.error
    else:
        box.client.approve(box.client.approvals()[0].id, by="finance-lead")
        assert box.finish(task.id).result == 1000


def test_a_spend_waits_for_the_call_that_has_reserved_its_room(app, box, monkeypatch):
    began, asked, spend = asyncio.Event(), asyncio.Event(), journal.spend

    def noting(*arguments, **options):
        reply = yield from spend(*arguments, **options)
        asked.set()
        return reply

    async def call(model):
        began.set()
        await asked.wait()
        return await wordy(model)

    @app.task
    async def answer(ctx):
        calling = asyncio.ensure_future(ctx.route("chat", chat(), call, max_tokens=LONGEST))
        await began.wait()
        with suppress(BudgetExceeded):
            await ctx.spend(tokens=60)
        await ctx.spend(tokens=50)
        return await calling

    monkeypatch.setattr(journal, "spend", noting)
    task = box.run(answer, budget=Budget(tokens=150))
    assert (task.result, used(box, task)[0]) == (LONGEST, 150)


def test_what_a_call_does_itself_neither_waits_for_it_nor_takes_its_room(app, box):
    @app.task
    async def answer(ctx, way, max_tokens):
        async def call(model):
            await (ctx.spend(tokens=100) if way == "spend" else ctx.route("chat", chat(), wordy, max_tokens=LONGEST))
            return await wordy(model)

        return await ctx.route("chat", chat(), call, max_tokens=max_tokens)

    for way in "spend", "route":
        fits, too_long = (
            box.run(answer, {"way": way, "max_tokens": it}, budget=Budget(tokens=200, on_exhausted="ask"))
            for it in (LONGEST, LONGEST + 1)
        )
        assert (fits.result, used(box, fits)[0]) == (LONGEST, 200)
        assert (too_long.state, "lower max_tokens" in too_long.error, used(box, too_long)[0]) == ("failed", True, 0)


def test_a_call_that_is_given_up_on_before_it_is_made_leaves_no_reservation(app, box, monkeypatch):
    reserved = asyncio.Event()

    async def hang(self):
        if not reserved.is_set():
            reserved.set()
            await asyncio.Future()

    @app.task
    async def answer(ctx):
        first = asyncio.ensure_future(ctx.route("chat", chat(), wordy))
        await reserved.wait()
        first.cancel()
        await asyncio.wait([first])
        return await ctx.route("chat", chat(), wordy)

    monkeypatch.setattr(durable._Run, "count_call", hang)
    task = box.run(answer, budget=Budget(tokens=5000))
    assert task.result == 1000


def test_with_no_budget_the_limit_is_the_callers_own(box):
    assert [box.client.route("chat", chat(), wordy, max_tokens=it) for it in (None, 7)] == [1000, 7]
    with pytest.raises(InvalidInput, match="max_tokens"):
        box.client.route("chat", chat(), wordy, max_tokens=0)
