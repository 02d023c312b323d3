"""Replay, the fence and budgets."""

import asyncio
import threading
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace

import psycopg
import pytest
from pydantic import BaseModel

from runlane import Budget, BudgetExceeded, Limit, Retry
from runlane.routing import router
from runlane.routing.conversation import Conversation
from tests.routing.support import HANG, ask, chat, fixed, outcomes
from tests.support.waiting import PATIENCE, eventually, reach, until
from tests.workers.processes.crew import LONG_LEASE, Crew


def spent(client, task):
    usage = client.timeline(task.id).usage
    return usage.tokens, usage.cost, usage.unknown_costs


def test_a_routed_call_waits_for_a_limit_on_its_messages(app, box, boxed, servers):
    tokens = Limit("tokens", rate=len(chat()), per=3600, cost=lambda messages: len(messages))

    @app.task
    async def answer(ctx):
        return [await ctx.options(limits=[tokens]).route("chat", chat(), ask) for _ in range(2)]

    boxed.declare()
    task = box.client.enqueue(answer)
    box.drain()
    assert (box.client.why(task.id).reasons[0].cause, servers.calls) == ("limit", ["small"])
    assert (box.finish(task.id).state, servers.calls) == ("succeeded", ["small"] * 2)


def test_a_call_that_is_given_up_keeps_its_permit_until_its_thread_ends(app, box, boxed):
    began, may_end, seen = threading.Event(), threading.Event(), []

    def hang(model):
        began.set()
        may_end.wait(PATIENCE)
        seen.append("ended")

    @app.task
    async def answer(ctx):
        limited = ctx.options(limits=[Limit("one", concurrency=1)])
        call = asyncio.ensure_future(limited.route("chat", chat(), hang))
        await asyncio.to_thread(began.wait)
        call.cancel()
        await asyncio.wait([call])
        following = asyncio.ensure_future(limited.step("follow", seen.append, "followed"))
        await ctx.step("release", lambda: [until(lambda: seen or box.client.limits()[0].waiting), may_end.set()])
        await following

    boxed.declare()
    assert (box.run(answer).state, seen[:2]) == ("succeeded", ["ended", "followed"])


def test_a_replay_makes_no_second_call_decision_or_charge(app, box, boxed, servers):
    class Reply(BaseModel):
        text: str

    def typed(model) -> Reply:
        return Reply(text=ask(model))

    @app.task
    async def answer(ctx):
        reply = await ctx.route("chat", chat(), typed)
        await ctx.sleep(10)
        if ctx.attempt < 3:
            raise RuntimeError("again")
        return reply.text

    boxed.declare()
    task = box.run(answer, budget=Budget(tokens=100))
    assert (task.result, task.attempt, servers.calls, len(servers.asked)) == ("from small-1", 3, ["small"], 1)
    assert spent(box.client, task) == (30, Decimal("0.000005"), 0)
    [receipt] = box.client.receipts(task.id)
    assert (receipt.route, receipt.model, receipt.group, receipt.attempt) == ("chat", "small", "regular", 1)


def test_a_stored_route_stands_for_the_effects_inside_its_call(app, box, boxed):
    sent = []

    @app.task
    async def answer(ctx):
        async def call(model):
            await ctx.effect("notify", lambda: sent.append(model.id))
            return "done"

        reply = await ctx.route("chat", chat(), call)
        await ctx.sleep(10)
        return reply

    boxed.declare()
    task = box.run(answer)
    assert (task.state, task.result, task.attempt, sent) == ("succeeded", "done", 2, ["small"])


def test_a_call_that_the_handler_gave_up_on_is_not_made_by_a_replay(app, box, boxed):
    calls, started = [], threading.Event()

    @app.task
    async def answer(ctx):
        async def call(model):
            calls.append(ctx.attempt)
            started.set()
            await asyncio.Future()

        async def give_up():
            await ctx.step("begun", started.wait)

        await asyncio.wait(
            racing := [asyncio.create_task(it) for it in (ctx.route("chat", chat(), call), give_up())],
            return_when=asyncio.FIRST_COMPLETED,
        )
        racing[0].cancel()
        await ctx.sleep(10)

    boxed.declare()
    task = box.run(answer)
    assert (task.state, task.attempt, calls) == ("succeeded", 2, [1])


def test_a_plain_handler_gets_past_a_model_that_hangs(app, box, boxed, servers):
    @app.task
    def answer(ctx):
        return ctx.route("chat", chat(), ask)

    boxed.declare(models={"small": {"timeout": 0.2}})
    servers.faults["small"] = HANG
    task = box.run(answer)
    [receipt] = box.client.receipts(task.id)
    assert (task.result, outcomes(receipt)) == ("from tiny-1", [("small", "timed_out"), ("tiny", "answered")])
    tokens, cost, unknown = spent(box.client, task)
    assert (receipt.cost, tokens, unknown) == (None, 30 + Conversation(chat()).tokens, 1) and cost > Decimal("0.000002")


def test_a_retry_waits_for_retry_after_and_keeps_the_turns_decision(app, box, boxed, servers):
    @app.task(retry=Retry(attempts=2, delay=1))
    async def answer(ctx):
        return await ctx.route("chat", chat(), ask)

    boxed.declare()
    servers.faults = dict.fromkeys(["small", "tiny", "large", "huge"], (429, {"Retry-After": "600"}))
    task = box.client.enqueue(answer)
    box.drain()
    box.advance(400)
    box.drain()
    assert box.client.get(task.id).state == "retrying"

    servers.faults, servers.answers["difficulty"] = {}, [0, 1]
    box.advance(200)
    assert box.finish(task.id).result == "from small-1"
    failed, answered = box.client.receipts(task.id)
    assert (failed.status, answered.turn, len(servers.asked)) == ("failed", failed.id, 1)


def test_a_route_that_failed_and_was_caught_fails_again_on_replay_with_no_call(app, box, boxed, servers):
    @app.task
    async def answer(ctx):
        try:
            return await ctx.route("chat", chat(), ask)
        except Exception as error:
            servers.faults.clear()
            await ctx.sleep(100)
            return str(error)

    boxed.declare(fixed("small"))
    servers.faults["small"] = 500
    assert "small: HTTP 500" in box.run(answer).result
    assert servers.calls == ["small"] * Retry().attempts


def test_a_call_that_uses_more_than_it_reserved_is_charged_and_fails_the_task_and_is_not_made_again(
    app, box, boxed, servers
):
    @app.task
    async def answer(ctx):
        return [await ctx.route("chat", chat(f"Item {item}"), ask) for item in range(5)]

    boxed.declare(fixed("small"))
    task = box.run(answer, budget=Budget(tokens=115))
    assert (task.state, task.attempt, len(servers.calls)) == ("failed", 1, 4)
    assert task.error.startswith("BudgetExceeded") and "120 used, of 115" in task.error
    box.client.retry(task.id)
    assert box.finish(task.id).state == "failed"
    assert (len(servers.calls), len(box.client.receipts(task.id)), spent(box.client, task)[0]) == (4, 4, 120)

    with psycopg.connect(box.url, autocommit=True) as connection:  # the exception is for exactly that much
        connection.execute("UPDATE runlane.budget SET tokens = tokens + 1")
        assert [it.check for it in box.client.audit() if it.violations] == ["No budget is overdrawn"]
        connection.execute("UPDATE runlane.budget SET tokens = tokens - 1")


def test_no_call_starts_on_a_budget_that_is_spent(app, box, boxed, servers):
    @app.task
    async def child(ctx):
        return await ctx.route("chat", chat(), ask)

    @app.task
    async def parent(ctx):
        await ctx.route("chat", chat(), ask)
        await ctx.join([await ctx.spawn(child)])

    boxed.declare()
    task = box.run(parent, budget=Budget(tokens=30))
    assert "No model was called" in box.client.tasks(name="child")[0].error
    assert (servers.calls, len(servers.asked), spent(box.client, task)[0]) == (["small"], 1, 30)


def test_use_reported_by_a_call_that_then_fails_is_charged_and_can_end_the_route(app, box, boxed, servers):
    def unparsable(model):
        raise ValueError(ask(model))

    @app.task
    async def answer(ctx):
        return await ctx.route("chat", chat(), unparsable)

    boxed.declare()
    task = box.run(answer, budget=Budget(tokens=55))
    [receipt] = box.client.receipts(task.id)
    assert task.error.startswith("BudgetExceeded")
    assert (receipt.status, outcomes(receipt)) == (
        "refused",
        [("small", "failed"), ("tiny", "failed"), ("large", "skipped")],
    )
    assert (receipt.input_tokens, spent(box.client, task)[0]) == (40, 60)


def test_an_unknown_price_is_refused_under_a_cost_budget_and_is_never_zero(app, box, boxed, servers):
    @app.task
    async def answer(ctx):
        return [await ctx.route("chat", chat(), ask), await ctx.route("dear", chat(), ask)]

    @app.task
    async def silent(ctx):
        return await ctx.route("chat", chat(), lambda model: model.id)

    boxed.declare(models={"large": {"price": None}})
    boxed.apply(routes={"dear": fixed("large")})
    task = box.run(answer, budget=Budget(cost=1))
    assert task.error.startswith("BudgetExceeded") and "large: it has no price" in task.error
    assert servers.calls == ["small"]

    task = box.run(answer, budget=Budget(tokens=100))
    assert [receipt.cost for receipt in box.client.receipts(task.id)] == [Decimal("0.000005"), None]
    assert spent(box.client, task) == (60, Decimal("0.000005"), 1)
    [unreported] = box.client.receipts(box.run(silent).id)
    assert (unreported.input_tokens, unreported.cost) == (None, None)


def test_answers_that_report_no_use_are_held_to_the_budget_by_an_estimate(app, box, boxed):
    @app.task
    async def silent(ctx):
        for _ in range(9):
            await ctx.route("chat", chat(), lambda model: "word" * 99)

    boxed.declare(fixed("small"))
    task = box.run(silent, budget=Budget(tokens=250))
    assert task.error.startswith("BudgetExceeded")
    assert spent(box.client, task)[0] == 3 * (Conversation(chat()).tokens + 100)


def test_a_budget_that_asks_is_topped_up_before_the_next_call(app, box, boxed, servers):
    @app.task
    async def answer(ctx):
        return [await ctx.route("chat", chat(f"Item {item}"), ask) for item in range(3)]

    boxed.declare(fixed("small"))
    for verdict, state, calls in [(box.client.approve, "succeeded", 3), (box.client.reject, "failed", 2)]:
        servers.calls.clear()
        task = box.run(answer, budget=Budget(tokens=70, on_exhausted="ask"))
        assert (task.state, len(servers.calls)) == ("waiting_approval", 2)
        verdict(box.client.approvals()[0].id, by="finance-lead")
        assert (box.finish(task.id).state, len(servers.calls)) == (state, calls)


@pytest.mark.parametrize("limit", [{"tokens": 0}, {"tokens": 5}, {"tokens": 30}, {"cost": 0}, {"cost": 0.000001}])
def test_each_top_up_lets_a_call_start_however_far_the_last_overdrew(app, box, boxed, servers, limit):
    @app.task
    async def answer(ctx):
        return [await ctx.route("chat", chat(f"Item {item}"), ask, max_tokens=10) for item in range(3)]

    boxed.declare(fixed("small"))
    task = box.run(answer, budget=Budget(**limit, on_exhausted="ask"))
    for calls in range(len(servers.calls), 3):
        assert (task.state, len(servers.calls)) == ("waiting_approval", calls)
        box.client.approve(box.client.approvals()[0].id, by="finance-lead")
        task = box.finish(task.id)
    assert (task.state, len(servers.calls)) == ("succeeded", 3)


def test_a_goal_counts_every_call_once_across_attempts_and_stops_at_its_limit(app, box, boxed, servers):
    @app.task
    async def work(ctx):
        for item in range(5):
            await ctx.route("chat", chat(f"Item {item}"), ask)
            await ctx.sleep(60)

    boxed.declare(fixed("small", "large"))
    servers.faults["small"] = 400
    goal = box.client.create_goal("Chatty", work, max_calls=5)
    [turn] = box.client.tasks()
    assert "all of its 5 model call(s)" in box.finish(turn.id).error
    assert (servers.calls, box.client.goal(goal.id).calls) == (["small", "large"] * 2 + ["small"], 5)
    assert [receipt.status for receipt in box.client.receipts(turn.id)] == ["answered", "answered", "refused"]


def test_a_bad_report_of_use_pays_no_further_model_and_is_charged_an_estimate(app, box, boxed, servers):
    def miscounted(model):
        ask(SimpleNamespace(url=model.url, name=model.name, api_key=None, used=lambda *_: None))
        model.used(20, None)

    @app.task
    async def answer(ctx):
        await ctx.route("chat", chat(), miscounted)

    boxed.declare(fixed("small", "large"))
    task = box.run(answer)
    estimate = (Conversation(chat()).tokens, Decimal("0.0000006"), 1)
    assert (task.state, servers.calls, spent(box.client, task)) == ("failed", ["small"], estimate)
    assert "model.used: output_tokens" in task.error


def test_an_answer_that_overdrew_its_session_is_kept_for_a_retry(app, box, boxed, servers):
    @app.task
    async def answer(ctx):
        return await ctx.route("chat", chat(), ask)

    boxed.declare(fixed("small"))
    boxed.apply(tenants={"default": {"session_budget": {"tokens": 25}}})
    task = box.run(answer, session="s")
    assert task.error.startswith("BudgetExceeded: The budget of session 's'")
    assert "budget" in box.client.sessions()[0].pause_reason
    box.client.resume("s")
    box.client.retry(task.id)
    assert (box.finish(task.id).result, servers.calls) == ("from small-1", ["small"])


@pytest.mark.parametrize("route", ["chat", Enum("Route", {"CHAT": "chat"}, type=str).CHAT], ids=["text", "enum"])
def test_an_overdraft_that_was_caught_is_raised_again_on_replay(app, box, boxed, route):
    @app.task
    async def answer(ctx):
        try:
            return await ctx.route(route, chat(), ask)
        except BudgetExceeded:
            await ctx.sleep(1)
            return "went without"

    boxed.declare(fixed("small"))
    boxed.apply(tenants={"default": {"session_budget": {"tokens": 25}}})
    task = box.client.enqueue(answer, session="s")
    box.drain()
    box.client.resume("s")
    assert box.finish(task.id).result == "went without"


def test_a_result_that_cannot_be_stored_is_still_charged_and_a_retry_from_the_step_calls_again(app, box, boxed):
    results = [object(), "fine", "finer"]

    @app.task(retry=Retry(attempts=1))
    async def answer(ctx):
        if (result := await ctx.route("chat", chat(), lambda model: ask(model) and results.pop(0))) == "fine":
            raise RuntimeError("not fine enough")
        return result

    boxed.declare(fixed("small"))
    task = box.run(answer)
    assert "not JSON" in task.error
    for options in ({}, {"from_step": "chat"}):
        box.client.retry(task.id, **options)
        task = box.finish(task.id)
    assert (task.result, spent(box.client, task)[0]) == ("finer", 90)


def test_a_write_that_is_sent_twice_charges_once(app, box, boxed, monkeypatch):
    store = router.store_receipt

    def twice(*arguments):
        yield from store(*arguments)
        return (yield from store(*arguments))

    @app.task
    async def answer(ctx):
        return await asyncio.gather(*(ctx.route("chat", chat(f"Item {item}"), ask) for item in range(3)))

    monkeypatch.setattr(router, "store_receipt", twice)
    boxed.declare()
    task = box.run(answer, budget=Budget(tokens=90))
    assert (task.state, spent(box.client, task)[0], len(box.client.receipts(task.id))) == ("succeeded", 90, 3)


def test_a_former_owner_writes_no_receipt_and_its_call_is_charged_an_estimate(app, box, boxed, servers):
    def outlives_its_lease(model):
        if not servers.calls:
            box.advance(hours=1)
        return ask(model)

    @app.task(timeout=10_000)
    async def answer(ctx):
        return await ctx.route("chat", chat(), outlives_its_lease)

    boxed.declare()
    task = box.run(answer, budget=Budget(tokens=100))  # all of which the lost call had reserved
    lost, kept = box.client.receipts(task.id)
    assert (lost.status, lost.cost, kept.status, kept.attempt) == ("unfinished", None, "answered", 2)
    tokens, cost, unknown = spent(box.client, task)  # the ledger itself charged an estimate as the lease ran out
    assert (tokens, unknown) == (30 + Conversation(chat()).tokens, 1) and cost > Decimal("0.000005")


@pytest.mark.parametrize("returns", [True, False])
async def test_a_call_that_was_made_is_charged_though_its_task_is_cancelled(
    app, setup, client, url, monkeypatch, returns
):
    async def cancelled_meanwhile(model):
        model.used(20, 10)
        client.cancel(task.id)
        return "late" if returns else await asyncio.Future()

    @app.task
    async def answer(ctx):
        await ctx.route("chat", chat(), cancelled_meanwhile)
        went_on.append(True)

    monkeypatch.setenv("RUNLANE_DATABASE_URL", url)
    monkeypatch.setenv("RUNLANE_LEASE_SECONDS", "10")
    setup.declare(fixed("small"))
    task, went_on = client.enqueue(answer), []
    worker = asyncio.create_task(app.work())
    await eventually(lambda: any(run.outcome for run in client.runs(task.id)))
    worker.cancel()
    await asyncio.wait([worker])
    [receipt] = client.receipts(task.id)
    assert (receipt.input_tokens, spent(client, task)[0], went_on) == (20, 30, [])


def test_a_turn_keeps_its_model_when_its_worker_is_killed(setup, servers, fleet, client):
    setup.declare()
    servers.faults["small"] = 400
    fleet.env["RUNLANE_LEASE_SECONDS"] = str(LONG_LEASE)
    task, first = client.enqueue("converse"), fleet.worker("tests.routing.tasks:app")
    until(lambda: fleet.diary.read("second"))
    Crew(fleet).kill(first)
    servers.faults, servers.answers["difficulty"] = {}, [0, 1]
    fleet.diary.open_gate("second")
    fleet.worker("tests.routing.tasks:app")

    assert reach(client, task, "succeeded").result == ["from tiny-1"] * 2
    assert (servers.calls, len(servers.asked)) == (["small", "tiny", "tiny"], 1)
    assert [receipt.status for receipt in client.receipts(task.id)] == ["answered", "unfinished", "answered"]
