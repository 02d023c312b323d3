"""Promise 9: an effect that may have happened waits for a person, and is never repeated silently."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest

from runlane import Conflict, Happened, InvalidInput, NotPerformed, Permanent, Retry, reconcile


class Bank:
    def __init__(self, *answers):
        self.answers, self.calls = list(answers), 0

    async def pay(self, *args):
        self.calls += 1
        answer = self.answers.pop(0)
        if isinstance(answer, BaseException):
            raise answer
        return await asyncio.Event().wait() if answer == "hang" else answer


@pytest.mark.parametrize(
    "ending", [TimeoutError("read timed out"), Permanent("no"), "hang"], ids=["timeout", "permanent", "hang"]
)
def test_any_end_but_a_return_needs_review_even_on_the_last_attempt(app, box, ending):
    bank = Bank(ending)

    @app.task(retry=Retry(attempts=1), timeout=1 if ending == "hang" else 60)
    async def job(ctx):
        return await ctx.effect("pay", bank.pay)

    task = box.run(job, deadline=timedelta(hours=1))
    assert task.state == "needs_review"
    assert "'pay' may or may not have happened" in task.error

    box.client.review(task.id, happened=True, result={"id": "tx-1"}, by="finance-lead", note="seen on the statement")
    assert (box.finish(task.id).result, bank.calls) == ({"id": "tx-1"}, 1)
    [review] = box.client.timeline(task.id).reviews
    assert (review.effect, review.happened, review.by, review.note) == (
        "pay",
        True,
        "finance-lead",
        "seen on the statement",
    )


def test_a_review_outlives_the_deadline(app, box):
    @app.task
    async def job(ctx):
        await ctx.effect("pay", Bank(OSError()).pay)

    task = box.run(job, deadline=timedelta(hours=1))
    box.advance(days=1)
    box.drain()
    assert box.client.get(task.id).state == "needs_review"


def test_an_effect_that_did_not_happen_runs_again_with_the_same_key(app, box):
    bank, keys = Bank(OSError(), "paid"), []

    @app.task
    def job(ctx):
        keys.append(ctx.idempotency_key("pay"))
        return ctx.effect("pay", bank.pay)

    task = box.run(job)
    box.client.review(task.id, happened=False, by="finance-lead")
    assert (box.finish(task.id).result, bank.calls, len(set(keys))) == ("paid", 2, 1)
    with pytest.raises(Conflict):
        box.client.review(task.id, happened=False, by="finance-lead")


@pytest.mark.parametrize("way", ["except", "timeout", "wait_for", "gather"])
def test_a_handler_cannot_go_on_from_an_unknown_outcome(app, box, way):
    first, other = Bank("hang" if way in ("timeout", "wait_for") else OSError()), Bank("paid twice")

    @app.task
    async def job(ctx):
        with suppress(Exception):
            async with asyncio.timeout(0.5 if way == "timeout" else None):
                paying = ctx.effect("pay", first.pay)
                if way == "wait_for":
                    paying = asyncio.wait_for(paying, 0.5)
                await (asyncio.gather(paying, return_exceptions=True) if way == "gather" else paying)
        return await ctx.effect("pay another way", other.pay)

    assert box.run(job).state == "needs_review"
    assert (first.calls, other.calls) == (1, 0)


def test_not_performed_is_an_ordinary_failure(app, box):
    bank = Bank(NotPerformed("connection refused"), "paid")

    @app.task
    async def job(ctx):
        return await ctx.effect("pay", bank.pay)

    task = box.run(job)
    assert (task.result, task.attempt) == ("paid", 2)


def test_a_loop_that_paid_on_its_second_round_pays_nothing_on_replay(app, box):
    bank = Bank(NotPerformed("card declined"), "paid")

    @app.task(retry=Retry(attempts=1))
    async def job(ctx):
        for card in ("first", "second"):
            with suppress(NotPerformed):
                await ctx.effect("pay", bank.pay, card)
                break
        await ctx.sleep(60)
        return card

    assert (box.run(job).result, bank.calls) == ("second", 2)


@pytest.mark.parametrize(("later_limit", "state"), [(0, "succeeded"), (600, "needs_review")])
def test_an_effect_that_was_given_up_before_it_began_is_not_made_by_a_replay(app, box, later_limit, state):
    card, transfer, limit = Bank("by card"), Bank("by transfer"), 0

    @app.task
    async def job(ctx):
        try:
            async with asyncio.timeout(limit):
                await ctx.effect("card", card.pay)
        except TimeoutError:
            await ctx.effect("transfer", transfer.pay)
        await ctx.wait_for("go")

    task, limit = box.run(job), later_limit
    box.client.signal(task.id, "go")
    assert (box.finish(task.id).state, card.calls, transfer.calls) == (state, 0, 1)


def test_an_effect_is_let_finish_when_a_sibling_fails(app, box):
    calls = []

    async def slow_payment():
        calls.append("pay")
        await asyncio.sleep(0.2)

    async def flaky(ctx):
        while not calls:
            await asyncio.sleep(0.01)
        if ctx.attempt == 1:
            raise OSError

    @app.task
    async def job(ctx):
        await asyncio.gather(ctx.effect("pay", slow_payment), ctx.step("flaky", flaky, ctx))

    assert (box.run(job).state, calls) == ("succeeded", ["pay"])


def test_several_unknown_effects_are_reviewed_one_by_one(app, box):
    @app.task
    async def job(ctx):
        return await asyncio.gather(*(ctx.effect("pay", Bank(OSError()).pay) for _ in range(2)))

    task = box.run(job)
    with pytest.raises(InvalidInput, match="pay#1, pay#2"):
        box.client.review(task.id, happened=True, by="ops")
    assert box.client.review(task.id, effect="pay#2", happened=True, result="b", by="ops").state == "needs_review"
    box.client.review(task.id, happened=True, result="a", by="ops")
    assert box.finish(task.id).result == ["a", "b"]


@pytest.mark.parametrize("ending", [TimeoutError(), "hang"], ids=["raised", "timed out"])
@pytest.mark.parametrize("finding", [Happened("tx-9"), None, False, True, OSError()], ids=repr)
def test_a_reconcile_check_can_only_confirm(app, box, ending, finding):
    bank, lookup = Bank(ending), Bank(finding)

    @app.task(timeout=0.5 if ending == "hang" else 60)
    async def job(ctx):
        return await ctx.effect("pay", reconcile(lookup.pay)(bank.pay), "order-1")

    task = box.run(job)
    expected = ("succeeded", "tx-9") if isinstance(finding, Happened) else ("needs_review", None)
    assert ((task.state, task.result), bank.calls, lookup.calls) == (expected, 1, 1)


def test_a_task_cancelled_in_review_cannot_be_retried_until_it_is_reviewed(app, box):
    bank = Bank("sent", OSError())

    @app.task
    async def job(ctx):
        await ctx.effect("notify", bank.pay)
        return await ctx.effect("pay", bank.pay)

    task = box.run(job)
    box.client.cancel(task.id)
    assert [(s.name, s.status) for s in box.client.timeline(task.id).steps] == [("notify", "done"), ("pay", "unknown")]
    with pytest.raises(Conflict, match="tasks review"):
        box.client.retry(task.id)

    assert box.client.review(task.id, happened=True, result="tx", by="ops").state == "cancelled"
    box.client.retry(task.id)
    assert (box.finish(task.id).result, bank.calls) == ("tx", 2)
