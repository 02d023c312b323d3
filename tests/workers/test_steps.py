import asyncio
import random
from collections import Counter
from datetime import UTC, datetime
from enum import Enum
from uuid import UUID, uuid5

import pytest
from pydantic import BaseModel, ValidationError

from runlane import Conflict, InvalidInput, Permanent, Retry
from runlane.ledger.steps import journal


class Quote(BaseModel):
    price: float
    at: datetime


class Declined(Exception):
    def __init__(self, code, *, advice):
        super().__init__(f"declined with {code}")
        self.code, self.advice = code, advice


def fail_first_attempt(ctx):
    if ctx.attempt == 1:
        raise OSError("once")


def test_a_step_gives_the_same_value_first_and_on_replay(app, box):
    seen = []

    def quote() -> Quote:
        return Quote(price=random.random(), at=datetime.now(UTC))

    def mislabelled() -> int:
        return "5"

    @app.task
    async def job(ctx):
        loose = await ctx.step("loose", lambda: {1: (2, random.random())})
        seen.append((loose, await ctx.step("typed", quote), await ctx.step("stale", mislabelled)))
        fail_first_attempt(ctx)

    assert box.run(job).state == "succeeded"
    first, replayed = seen
    assert first == replayed
    assert (first[0][1][0], type(first[1]), first[2]) == (2, Quote, "5")


def test_functions_from_one_factory_each_give_their_own_type(app, box):
    class Offer(Quote):
        pass

    def reading(model):
        def read() -> model:
            return model(price=1, at=datetime.now(UTC))

        return read

    @app.task
    async def job(ctx):
        return [type(await ctx.step("read", reading(model))).__name__ for model in (Quote, Offer, Quote)]

    assert box.run(job).result == ["Quote", "Offer", "Quote"]


def test_a_name_used_again_is_numbered_and_each_round_has_its_own_key(app, box):
    calls, keys = [], {1: [], 2: []}

    @app.task
    async def job(ctx):
        for round in range(3):
            before = ctx.idempotency_key("pay")
            within = await ctx.step("pay", lambda n: calls.append(n) or ctx.idempotency_key("pay"), round)
            assert within == before
            keys[ctx.attempt].append(before)
        fail_first_attempt(ctx)

    assert box.run(job).state == "succeeded"
    assert calls == [0, 1, 2]
    assert keys[1] == keys[2]
    assert len(set(keys[1])) == 3


def test_keys_differ_between_tasks_and_between_gathered_calls(app, box):
    @app.task
    async def job(ctx):
        return await asyncio.gather(*(ctx.step("pay", str, ctx.idempotency_key("pay")) for _ in range(3)))

    assert len({*box.run(job).result, *box.run(job).result}) == 6


def test_a_name_from_an_enum_has_one_key_in_every_try(app, box):
    pay, keys = Enum("Name", {"PAY": "pay"}, type=str).PAY, []

    @app.task
    async def job(ctx):
        def send():
            keys.append(ctx.idempotency_key(pay))
            fail_first_attempt(ctx)

        await ctx.step(pay, send)

    task = box.run(job)
    assert keys == [str(uuid5(UUID(task.id), "pay#1"))] * 2


def test_a_key_is_made_as_revision_0010_made_it(app, box):
    @app.task
    async def job(ctx):
        async def pay():
            return await ctx.effect("send", str, ctx.idempotency_key("send"))

        return [await ctx.step("pay", pay) for _ in range(2)] + [ctx.idempotency_key("pay")]

    task = box.run(job)
    assert task.result == [str(uuid5(UUID(task.id), path)) for path in ("pay#1/send#1", "pay#2/send#1", "pay#3")]


def test_one_key_is_refused_for_a_second_call(app, box):
    paid = []

    @app.task
    async def job(ctx):
        async def pay(invoice, key):
            await ctx.effect("pay", lambda *given: paid.append(given), invoice, key)

        await asyncio.gather(*[pay(invoice, ctx.idempotency_key("pay")) for invoice in "ABC"])

    assert ("carries the idempotency key of another" in box.run(job).error, len(paid)) == (True, 1)


def test_a_caught_failure_is_replayed_with_its_type_and_attributes(app, box):
    calls, caught = [], []

    def pay(round):
        calls.append(round)
        if round == 0:
            raise Declined(51, advice="try the other card")

    @app.task
    async def job(ctx):
        for round in range(2):
            try:
                await ctx.step("pay", pay, round)
            except Declined as error:
                caught.append((str(error), error.code, error.advice))
        await ctx.sleep(1)

    assert box.run(job).state == "succeeded"
    assert calls == [0, 0, 0, 1]
    assert caught == [("declined with 51", 51, "try the other card")] * 2


@pytest.mark.parametrize(
    "error",
    [
        FileNotFoundError(2, "No such file", "report.txt"),
        KeyError("id"),
        TimeoutError(),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"),
        ValueError(object),
        ExceptionGroup("several", [ValueError("one")]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_failure_caught_before_a_wait_reads_the_same_on_replay(app, box, error):
    seen = []

    def fail():
        raise error

    @app.task
    async def job(ctx):
        try:
            await ctx.step("risky", fail)
        except type(error) as caught:
            seen.append((caught is error, str(caught), getattr(caught, "errno", None)))
        await ctx.sleep(1)

    assert box.run(job).state == "succeeded"
    assert seen == [(was_raised, str(error), getattr(error, "errno", None)) for was_raised in (True, False)]


def test_a_caught_validation_error_is_replayed_as_one(app, box):
    seen = []

    @app.task
    async def job(ctx):
        try:
            await ctx.step("parse", Quote.model_validate, {"price": "{dear}"})
        except ValidationError as error:
            seen.append([(fault["type"], fault["loc"], fault["msg"]) for fault in error.errors()])
        await ctx.sleep(1)

    assert box.run(job).state == "succeeded"
    assert len(seen[0]) == 2
    assert seen[0] == seen[1]


@pytest.mark.parametrize("plain", [False, True])
def test_except_and_finally_run_only_after_a_steps_last_try(app, box, plain):
    async def job(ctx):
        try:
            await ctx.step("flaky", fail_first_attempt, ctx)
        except OSError:
            await ctx.emit("failed")
            raise
        finally:
            await ctx.emit("released")

    def plain_job(ctx):
        try:
            ctx.step("flaky", fail_first_attempt, ctx)
        except OSError:
            ctx.emit("failed")
            raise
        finally:
            ctx.emit("released")

    task = box.run(app.task(plain_job if plain else job))
    assert (task.state, task.attempt, list(box.client.events(task.id))) == ("succeeded", 2, ["released"])


def test_a_report_on_a_failure_that_is_replayed_is_made_once(app, box):
    @app.task(retry=Retry(attempts=1))
    async def job(ctx):
        try:
            await ctx.step("flaky", fail_first_attempt, ctx)
        except OSError:
            await ctx.emit("failed")
        await ctx.emit("went on")
        await ctx.sleep(60)

    task = box.run(job)
    assert (task.attempt, list(box.client.events(task.id))) == (2, ["failed", "went on"])


@pytest.mark.parametrize("later_limit", [0.05, 600])
def test_a_step_that_the_handler_gave_up_on_does_not_succeed_on_replay(app, box, later_limit):
    paid, calls = [], []

    async def quote(ctx):
        calls.append(ctx.attempt)
        await asyncio.sleep(600 if ctx.attempt == 1 else 0)

    @app.task
    async def job(ctx):
        try:
            async with asyncio.timeout(0.05 if ctx.attempt == 1 else later_limit):
                await ctx.step("quote", quote, ctx)
        except TimeoutError:
            await ctx.effect("pay by transfer", paid.append, "transfer")
        else:
            await ctx.effect("pay by card", paid.append, "card")
        await ctx.sleep(60)

    task = box.run(job)
    assert (task.state, task.attempt, calls, paid) == ("succeeded", 2, [1], ["transfer"])


def test_a_step_that_timed_out_with_nothing_stored_after_it_runs_afresh(app, box):
    @app.task
    async def job(ctx):
        first = ctx.attempt == 1
        return await asyncio.wait_for(ctx.step("quote", asyncio.sleep, 600 * first, "worked"), 0.1 if first else None)

    assert box.run(job).result == "worked"


def test_a_siblings_progress_does_not_make_a_failure_permanent(app, box):
    async def flaky(ctx):
        fail_first_attempt(ctx)

    @app.task
    async def job(ctx):
        async def other():
            return [await ctx.step(f"other-{n}", asyncio.sleep, 0, n) for n in range(3)]

        async def failing():
            return await ctx.step("flaky", flaky, ctx)

        for result in await asyncio.gather(failing(), other(), return_exceptions=True):
            if isinstance(result, Exception):
                raise result

    task = box.run(job)
    assert (task.state, task.attempt) == ("succeeded", 2)


def test_a_gathered_failure_that_the_handler_went_on_from_is_replayed(app, box):
    kinds = []

    @app.task
    async def job(ctx):
        once = ctx.options(retry=Retry(attempts=1))
        results = await asyncio.gather(once.step("flaky", fail_first_attempt, ctx), return_exceptions=True)
        kinds.append(type(results[0]))
        await ctx.step("after", int)
        fail_first_attempt(ctx)

    box.run(job)
    assert kinds == [OSError, OSError]


def test_steps_gathered_in_one_place_keep_their_results_whatever_order_they_finish_in(app, box):
    @app.task
    async def job(ctx):
        results = await asyncio.gather(*(ctx.step("fetch", asyncio.sleep, n / 50, n) for n in (2, 3, 1)))
        fail_first_attempt(ctx)
        return results

    assert box.run(job).result == [2, 3, 1]


def test_concurrent_branches_may_share_a_name(app, box):
    @app.task
    async def job(ctx):
        async def branch(n):
            await ctx.step("fetch", asyncio.sleep, n / 50)
            return await ctx.step("parse", int, n)

        results = await asyncio.gather(branch(2), branch(3), branch(1))
        fail_first_attempt(ctx)
        return results

    assert box.run(job).result == [2, 3, 1]


def test_a_name_may_be_used_by_branches_that_follow_each_other(app, box):
    calls = []

    @app.task
    async def job(ctx):
        async def branch(name, round):
            return await ctx.step(name, lambda: calls.append(round) or f"{name}{round}")

        results = [await ctx.step("a", str, "first")]
        for round in range(2):
            results += await asyncio.gather(branch("a", round), branch("b", round))
        results.append(await asyncio.wait_for(branch("a", 2), 60))
        fail_first_attempt(ctx)
        return results

    assert box.run(job).result == ["first", "a0", "b0", "a1", "b1", "a2"]
    assert len(calls) == 5


def test_steps_inside_a_step_do_not_shift_the_numbers_outside_it(app, box):
    @app.task
    async def job(ctx):
        async def outer():
            return await ctx.step("load", str, "inner")

        results = [await ctx.step("outer", outer), await ctx.step("load", str, "plain")]
        fail_first_attempt(ctx)
        return results

    assert box.run(job).result == ["inner", "plain"]


def test_a_deploy_may_add_and_reorder_steps_while_a_task_waits(app, box):
    calls, names = [], ["a", "b"]

    @app.task
    async def job(ctx):
        results = {name: await ctx.step(name, lambda name: calls.append(name) or name * 2, name) for name in names}
        await ctx.wait_for("go")
        return results

    task = box.run(job)
    names[:] = ["b", "new", "a"]
    box.client.signal(task.id, "go")
    assert box.finish(task.id).result == {"b": "bb", "new": "newnew", "a": "aa"}
    assert calls == ["a", "b", "new"]


def test_ten_thousand_steps_are_replayed_from_one_query(app, box, monkeypatch):
    statements = Counter()
    for name in ("load", "store"):
        original = getattr(journal, name)
        monkeypatch.setattr(journal, name, lambda *a, f=original: statements.update([f.__name__]) or f(*a))

    async def same(n):
        return n

    @app.task
    async def job(ctx):
        results = await asyncio.gather(*(ctx.step("item", same, n) for n in range(10_000)))
        fail_first_attempt(ctx)
        return results == list(range(10_000))

    assert box.run(job).result is True
    assert statements == {"load": 1, "store": 1}


def test_calling_the_function_in_place_of_passing_it_is_explained(app, box):
    @app.task
    async def job(ctx):
        await ctx.step("load", len("abc"))

    assert "without calling it" in box.run(job).error


def test_a_retry_from_a_step_runs_it_and_all_after_it_again_but_asks_before_repeating_an_effect(app, box):
    calls = []

    @app.task(retry=Retry(attempts=1))
    async def job(ctx):
        await ctx.step("load", calls.append, "load")
        await ctx.effect("pay", calls.append, "pay")
        await ctx.step("format", calls.append, "format")
        raise Permanent("wrong format")

    task = box.run(job)
    box.client.retry(task.id, from_step="format")
    box.drain()
    assert calls == ["load", "pay", "format", "format"]

    with pytest.raises(InvalidInput, match="no step 'laod'"):
        box.client.retry(task.id, from_step="laod")
    with pytest.raises(Conflict, match=r"repeat effects.*'pay'"):
        box.client.retry(task.id, from_step="load")
    box.client.retry(task.id, from_step="load", repeat_effects=True)
    box.drain()
    assert calls[4:] == ["load", "pay", "format"]
    assert [step.voided for step in box.client.timeline(task.id).steps if step.kind == "effect"] == [True, False]
