"""`finally` blocks and undos, when a task fails for good, is cancelled or expires."""

import asyncio
from datetime import timedelta

import pytest

import runlane
from runlane import Client, NotPerformed, Permanent, Retry

DAY = 86_400


@pytest.fixture
def world():
    return []


@pytest.fixture
def trip(app, world):
    def book(leg):
        if leg == "full":
            raise NotPerformed("It is full.")
        world.append(leg)
        return f"booking of {leg}"

    def unbook(booking, leg):
        if leg == "ferry":
            raise NotPerformed("It has sailed.")
        world.append(f"undo {booking}")

    @app.task
    async def trip(ctx, legs, call="effect", then="wait"):
        for leg in legs:
            await getattr(ctx.options(undo=unbook), call)("book", book, leg)
        if then == "fail":
            raise Permanent("No visa.")
        if then == "crash":
            raise OSError("Down.")
        if then == "wait":
            await ctx.wait_for("go")

    return trip


def end(box, task, how):
    if how == "cancelled":
        box.client.cancel(task.id)
    elif how == "expired":
        box.advance(days=2)
    return box.finish(task.id)


def start(box, task, args=None):
    task = box.client.enqueue(task, args, deadline=timedelta(days=1))
    box.drain()
    return task


@pytest.mark.parametrize("call", ["step", "effect"])
@pytest.mark.parametrize(
    ("then", "how"), [("fail", "failed"), ("crash", "dead_letter"), ("wait", "cancelled"), ("wait", "expired")]
)
def test_what_happened_is_undone_in_reverse_once_each(box, trip, world, call, then, how):
    task = end(box, start(box, trip, {"legs": ["flight", "hotel"], "call": call, "then": then}), how)
    assert (task.state, world) == (how, ["flight", "hotel", "undo booking of hotel", "undo booking of flight"])
    assert task.error.endswith("\nUndone: 2 of 2.")


def test_a_task_that_succeeds_undoes_nothing(box, trip, world):
    task = box.run(trip, {"legs": ["flight"], "then": "end"})
    assert (task.state, task.attempt, world) == ("succeeded", 1, ["flight"])


def test_a_call_that_did_not_happen_is_not_undone(box, trip, world):
    task = box.run(trip, {"legs": ["flight", "full", "hotel"]})
    assert (task.state, world) == ("dead_letter", ["flight", "undo booking of flight"])


def test_an_undo_that_fails_for_good_is_named_and_stops_no_other(box, trip, world):
    task = box.run(trip, {"legs": ["flight", "ferry", "hotel"], "then": "fail"})
    assert world[3:] == ["undo booking of hotel", "undo booking of flight"]
    assert (task.state, task.error) == ("failed", "Permanent: No visa.\nUndone: 2 of 3. Not undone: 'book'.")


def test_a_retry_by_hand_does_again_what_was_undone_under_a_new_key(app, box, world):
    @runlane.effect(undo=lambda key: world.append(f"refund {key}"))
    def pay(key):
        world.append(f"pay {key}")
        return key

    @app.task
    async def job(ctx):
        await pay(ctx, ctx.idempotency_key("pay"))
        if not await ctx.wait_for("stock"):
            raise Permanent("Sold out.")

    task = box.run(job)
    box.client.cancel(task.id)
    box.drain()
    box.client.retry(task.id)
    box.client.signal(task.id, "stock", True)
    assert (box.finish(task.id).state, box.client.get(task.id).error) == ("succeeded", None)
    (_, first), (_, refunded), (_, second) = map(str.split, world)
    assert first == refunded != second


def test_concurrent_calls_are_undone_in_the_reverse_of_the_order_in_which_they_ended(app, box, world):
    @app.task
    async def job(ctx):
        first_ended = asyncio.Event()

        async def book(leg):
            if leg == "slow":
                await first_ended.wait()
            return leg

        async def branch(leg):
            await ctx.options(undo=world.append).step("book", book, leg)
            first_ended.set()

        await asyncio.gather(branch("slow"), branch("fast"))
        raise Permanent

    box.run(job)
    assert world == ["slow", "fast"]


@pytest.mark.parametrize("how", ["cancelled", "expired"])
@pytest.mark.parametrize("plain", [False, True])
def test_finally_runs_once_at_the_real_end_and_before_the_undos(app, box, world, how, plain):
    async def job(ctx):
        await ctx.options(undo=world.append).step("hold", str, "undo")
        try:
            await ctx.sleep(7 * DAY)
            world.append("slept")
        finally:
            await ctx.effect("clean", world.append, "clean")

    def plain_job(ctx):
        ctx.options(undo=world.append).step("hold", str, "undo")
        try:
            ctx.sleep(7 * DAY)
            world.append("slept")
        finally:
            ctx.effect("clean", world.append, "clean")

    task = start(box, app.task(plain_job if plain else job))
    assert world == []
    assert (end(box, task, how).state, world) == (how, ["clean", "undo"])


def test_a_clean_up_may_wait_and_is_retried(app, box, world):
    def release():
        world.append("try")
        if len(world) < 2:
            raise OSError

    @app.task(retry=Retry(attempts=2))
    async def job(ctx):
        try:
            await ctx.wait_for("go")
        finally:
            await ctx.sleep(3600)
            await ctx.step("release", release)

    assert (end(box, start(box, job), "cancelled").state, world) == ("cancelled", ["try", "try"])


def test_a_task_that_is_cancelled_in_a_step_cleans_up(app, box, world):
    async def cancel_and_hang(task_id):
        with Client(box.url) as client:
            await asyncio.to_thread(client.cancel, task_id)
        await asyncio.Future()

    @app.task
    async def job(ctx):
        await ctx.options(undo=world.append).effect("hold", str, "undo")
        try:
            await ctx.step("work", cancel_and_hang, ctx.task_id)
        finally:
            await ctx.step("clean", world.append, "clean")

    assert (box.run(job).state, world) == ("cancelled", ["clean", "undo"])


def test_a_task_with_nothing_to_clean_up_ends_at_once(app, box):
    @app.task
    async def job(ctx):
        await ctx.step("load", int)
        await ctx.wait_for("go")

    task = box.run(job)
    assert box.client.cancel(task.id).state == "cancelled"
    assert box.finish(task.id).attempt == 1


def test_a_cancelled_parents_children_undo_their_own_work(app, box, trip, world):
    @app.task
    async def parent(ctx):
        await ctx.join([await ctx.spawn(trip, {"legs": ["flight"]})])

    end(box, start(box, parent), "cancelled")
    assert [task.state for task in box.client.tasks()] == ["cancelled"] * 2
    assert world == ["flight", "undo booking of flight"]


def test_an_effect_in_doubt_is_undone_only_once_a_person_says_that_it_happened(app, box, world):
    def pay():
        raise TimeoutError

    @app.task
    async def job(ctx):
        await ctx.options(undo=world.append).effect("pay", pay)

    task = box.run(job)
    box.client.cancel(task.id)
    box.drain()
    assert world == []
    box.client.review(task.id, happened=True, result="tx-1", by="auditor")
    assert (box.finish(task.id).state, world) == ("cancelled", ["tx-1"])
