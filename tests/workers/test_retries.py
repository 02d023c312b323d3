"""A step's own attempts, back-off, timeout and retryable errors, and errors that say when to come back."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from email.message import Message
from urllib.error import HTTPError

import psycopg
import pytest

import runlane
from runlane import InvalidInput, NotPerformed, Permanent, RateLimited, Retry
from runlane.workers.replay.retries import LONGEST_DEFERRAL, MOST_DEFERRALS


def failing(*errors):
    """A function that raises these in turn, and then says how often it was called."""

    def call():
        call.count += 1
        if call.count <= len(errors):
            raise errors[call.count - 1]
        return call.count

    call.count = 0
    return call


def seconds_left(box, task):
    return (box.client.get(task.id).due_at - datetime.now(UTC)).total_seconds()


def too_many_requests(seconds):
    headers = Message()
    headers["Retry-After"] = str(seconds)
    return HTTPError("https://shop.invalid/", 429, "Too Many Requests", headers, None)


def test_a_step_takes_its_own_attempts_and_leaves_every_keyword_to_its_function(app, box):
    flaky = failing(*[OSError()] * 6)

    def fetch(**keywords):
        return flaky(), keywords

    @app.task(retry=Retry(attempts=1))
    async def job(ctx):
        return await ctx.options(retry=Retry(attempts=7)).step("fetch", fetch, retry=1, timeout=2, undo=3, name=4, fn=5)

    assert box.run(job).result == [7, {"retry": 1, "timeout": 2, "undo": 3, "name": 4, "fn": 5}]


def test_a_step_backs_off_by_its_own_delay_with_its_slot_free(app, box):
    flaky = failing(OSError("down"), OSError("down"))

    @app.task
    def job(ctx):
        return ctx.options(retry=Retry(delay=1000)).step("fetch", flaky)

    task = box.client.enqueue(job)
    for delay in (1000, 2000):
        box.drain()
        assert (box.client.get(task.id).state, box.client.get(task.id).error) == ("retrying", "OSError: down")
        assert delay - 60 < seconds_left(box, task) <= delay * 1.25
        box.advance(delay * 1.25)
    assert box.finish(task.id).result == 3


def test_the_handler_sees_only_the_last_error_and_a_retry_by_hand_gives_new_attempts(app, box):
    flaky, seen = failing(*(OSError(n) for n in range(1, 6))), []

    @app.task
    async def job(ctx):
        try:
            return await ctx.step("fetch", flaky)
        except OSError as error:
            seen.append(str(error))
            raise

    task = box.run(job)
    assert (task.state, flaky.count, set(seen)) == ("dead_letter", 3, {"3"})
    box.client.retry(task.id)
    assert box.finish(task.id).result == 6


@pytest.mark.parametrize("on", [OSError, (KeyError, OSError), lambda error: "again" in str(error)])
def test_only_the_errors_that_are_named_are_retried(app, box, on):
    flaky = failing(OSError("again"), ValueError("no"))

    @app.task
    async def job(ctx):
        return await ctx.options(retry=Retry(attempts=9, on=on)).step("fetch", flaky)

    task = box.run(job)
    assert (task.state, task.error, flaky.count) == ("failed", "ValueError: no", 2)


@pytest.mark.parametrize("plain", [False, True])
def test_a_step_that_runs_past_its_timeout_is_tried_again(app, box, plain):
    over, tries = threading.Event(), []

    def blocks():
        tries.append(1)
        over.wait(60)

    async def hangs():
        tries.append(1)
        await asyncio.Future()

    @app.task
    async def job(ctx):
        try:
            await ctx.options(timeout=0.1, retry=Retry(attempts=2)).step("fetch", blocks if plain else hangs)
        except TimeoutError as error:
            return str(error)

    task = box.run(job)
    over.set()
    assert (task.result, len(tries)) == ("'fetch' timed out after 0.1 s.", 2)


def test_an_effect_is_tried_again_only_if_it_was_not_performed(app, box):
    refused, slow = failing(NotPerformed(), NotPerformed()), []

    async def hangs():
        slow.append(1)
        await asyncio.Future()

    @app.task(retry=Retry(attempts=1))
    async def job(ctx):
        await ctx.options(retry=Retry(attempts=3)).effect("pay", refused)
        await ctx.options(retry=Retry(attempts=3), timeout=0.05).effect("ship", hangs)

    assert (box.run(job).state, refused.count, slow) == ("needs_review", 3, [1])


def test_a_failing_step_whose_arguments_keep_changing_still_ends(app, box):
    calls = []

    def fetch(at):
        calls.append(at)
        raise OSError

    @app.task
    async def job(ctx):
        await ctx.step("fetch", fetch, ctx.attempt)

    assert (box.run(job).state, calls) == ("dead_letter", [1, 2, 3])


@pytest.mark.parametrize("plain", [False, True])
def test_a_step_is_declared_once_with_its_policy(app, box, plain):
    flaky, paid = failing(*[OSError()] * 4), []

    @runlane.step(retry=Retry(attempts=5), name="load")
    async def fetch(order: int, *, timeout: int) -> tuple[int, int, int]:
        return order, timeout, flaky()

    @runlane.effect
    def pay(amount: int) -> None:
        paid.append(amount)

    async def job(ctx):
        await pay(ctx, sum(await fetch(ctx, 7, timeout=30)))

    def plain_job(ctx):
        pay(ctx, sum(fetch(ctx, 7, timeout=30)))

    task = box.run(app.task(plain_job if plain else job))
    assert (task.state, paid) == ("succeeded", [42])
    assert [(it.kind, it.name) for it in box.client.timeline(task.id).steps] == [("step", "load"), ("effect", "pay")]
    with pytest.raises(InvalidInput, match="takes the context first"):
        pay(5)


@pytest.mark.parametrize("inside", ["step", "effect", "handler"])
def test_an_error_that_says_when_to_come_back_waits_that_long_and_uses_no_attempt(app, box, inside):
    def busy(seconds):
        error = too_many_requests(seconds) if seconds == 600 else RateLimited("Later.", seconds)
        if inside != "effect":
            return error
        refusal = NotPerformed()
        refusal.__cause__ = error
        return refusal

    call = failing(busy(600), busy(7200), busy(10**9))

    @app.task(retry=Retry(attempts=1))
    async def job(ctx):
        return call() if inside == "handler" else await getattr(ctx, inside)("call", call)

    task = box.client.enqueue(job)
    for seconds in (600, 7200, LONGEST_DEFERRAL):
        box.drain()
        assert box.client.get(task.id).state == "retrying"
        assert seconds - 60 < seconds_left(box, task) <= seconds
        box.advance(seconds)
    assert box.finish(task.id).result == 4


def test_coming_back_ends_at_the_deadline(app, box):
    @app.task
    async def job(ctx):
        await ctx.step("call", failing(RateLimited("Later.", 7200)))

    task = box.run(job, deadline=timedelta(hours=1))
    assert (task.state, task.attempt) == ("expired", 1)


def test_coming_back_has_a_ceiling(app, box):
    @app.task(retry=Retry(attempts=1))
    async def job(ctx):
        await ctx.step("call", failing(RateLimited("Later.", 60)))

    task = box.client.enqueue(job)
    box.drain()
    with psycopg.connect(box.url) as connection:
        connection.execute("UPDATE runlane.step SET call = jsonb_build_object('deferrals', %s)", [MOST_DEFERRALS - 1])
    task = box.finish(task.id)
    assert (task.state, task.attempt) == ("dead_letter", 3)


def test_an_asyncio_timeout_inside_a_step_has_its_time_again_in_the_next_try(app, box):
    @app.task
    async def work(ctx):
        async def outer():
            async with asyncio.timeout(0.05 if ctx.attempt == 1 else 3600):
                return await ctx.step("inner", lambda: asyncio.sleep(3600 if ctx.attempt == 1 else 0.05, "done"))

        return await ctx.step("outer", outer)

    assert box.run(work).result == "done"


def test_a_permanent_error_is_not_retried_though_it_names_a_time(app, box):
    error = Permanent("The card is blocked.")
    error.retry_after = 60

    @app.task
    async def job(ctx):
        await ctx.step("call", failing(error))

    task = box.run(job)
    assert (task.state, task.attempt) == ("failed", 1)


def test_a_method_is_declared_with_another_as_its_undo(app, box):
    class Bank:
        def __init__(self):
            self.moves = []

        def refund(self, amount):
            self.moves.append(-amount)

        @runlane.effect(undo=refund, identity=lambda self, amount: amount)
        def pay(self, amount):
            self.moves.append(amount)
            return amount

    bank = Bank()

    @app.task
    async def job(ctx):
        await bank.pay(ctx, 5)
        raise Permanent

    assert (box.run(job).state, bank.moves) == ("failed", [5, -5])
