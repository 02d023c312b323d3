"""Arguments, results, retries and time limits, through the users' own sandbox."""

import asyncio
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from runlane import App, Context, InvalidInput, NewTask, Permanent, Retry, SyncContext


class Order(BaseModel):
    id: int
    tags: set[str]
    placed: datetime


@dataclass
class Receipt:
    total: Decimal


def outcomes(box, task):
    return [run.outcome for run in box.client.runs(task.id)]


def test_arguments_and_results_are_converted_by_their_hints(app, box):
    placed = datetime(2026, 1, 2, tzinfo=UTC)

    @app.task
    async def bill(ctx: Context, order: Order, price: Decimal, count: int = 2) -> Receipt:
        assert order == Order(id=7, tags={"gift"}, placed=placed)
        return Receipt(price * count)

    task = box.run(bill, {"order": Order(id=7, tags={"gift"}, placed=placed), "price": Decimal("0.10")})
    assert (task.state, task.result) == ("succeeded", {"total": "0.20"})


def test_a_plain_handler_runs_in_a_thread_with_its_steps(app, box):
    @app.task
    def plain(ctx: SyncContext):
        here = threading.get_ident()
        return [ctx.step("where", threading.get_ident) == here, ctx.step("async", asyncio.sleep, 0, "awaited")]

    assert box.run(plain).result == [True, "awaited"]


def test_the_context_has_the_facts_of_its_run(app, box):
    @app.task
    async def facts(ctx):
        return [ctx.task_id, ctx.tenant, ctx.session, ctx.attempt, ctx.scheduled_fire_time, ctx.created_by]

    task = box.run(facts, tenant="acme", session="a/b ' ☃\n", created_by="billing")
    assert task.result == [task.id, "acme", "a/b ' ☃\n", 1, None, "billing"]


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ({}, "count: Field required"),
        ({"count": "many"}, "count: Input should be a valid integer"),
        ({"count": -1}, "count: Input should be greater than 0"),
        ({"count": 1, "cuont": 2}, "Did you mean 'count'"),
    ],
)
def test_arguments_that_do_not_fit_fail_at_once(app, box, args, complaint):
    @app.task
    async def counted(ctx, count: Annotated[int, Field(gt=0)]):
        raise AssertionError("it must not run")

    task = box.run(counted, args)
    assert (task.state, task.attempt) == ("failed", 1)
    assert complaint in task.error


def test_any_parameter_name_works_and_keywords_take_the_rest(app, box):
    @app.task
    async def odd(ctx, model_config, _hidden, json=None, **rest):
        return [model_config, _hidden, json, rest]

    assert box.run(odd, {"model_config": 1, "_hidden": 2, "more": 3}).result == [1, 2, None, {"more": 3}]


def test_a_result_that_does_not_fit_its_hint_fails_the_task(app, box):
    @app.task
    async def wrong(ctx) -> int:
        return "secret words"

    task = box.run(wrong)
    assert (task.state, task.attempt) == ("failed", 1)
    assert "return type" in task.error
    assert "secret" not in task.error


def test_big_integers_floats_and_key_order_survive(app, box):
    value = {"z": 10**40, "a": [1e22, -0.0, 0.1], "m": {"y": "☃", "b": None}}

    @app.task
    async def echo(ctx, value):
        return await ctx.step("keep", lambda: value)

    task = box.run(echo, {"value": value})
    assert repr(task.result) == repr(task.args["value"]) == repr(value)


def test_arguments_too_large_to_come_with_the_claim_are_fetched(app, box):
    text = "".join(map(str, range(100_000)))

    @app.task
    async def measure(ctx, given: str):
        return given == text

    assert box.run(measure, {"given": text}).result is True


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


BAD_VALUES = {
    "contains a NUL": {"note": "a\x00b"},
    "contains a lone surrogate": {"note": "\ud800"},
    "is NaN": {"note": float("nan")},
    "is Infinity": {"note": float("inf")},
    "is not JSON": {"note": object()},
    "is nested more than 64": {"note": nested(64)},
    "is larger than 16 MiB": {"note": "x" * 2**24},
}


def test_a_bad_value_fails_its_own_task_among_healthy_ones(app, box):
    @app.task
    async def give(ctx, fault=None, in_step=False):
        value = BAD_VALUES[fault] if fault else "fine"
        return await ctx.step("make", lambda: value) if in_step else value

    bad = [NewTask(give, {"fault": fault, "in_step": in_step}) for fault in BAD_VALUES for in_step in (False, True)]
    box.client.enqueue_many([*[NewTask(give, {"in_step": True})] * 50, *bad, *[NewTask(give)] * 49])
    box.drain()

    assert len(box.client.tasks(state="succeeded")) == 99
    failed = box.client.tasks(state="failed")
    assert len(failed) == len(bad)
    for task in failed:
        assert task.attempt == 1
        assert task.args["fault"] in task.error
        assert ("step 'make'" if task.args["in_step"] else "result") in task.error
        assert "['note']" in task.error or "larger" in task.error


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "stored"),
    [
        (ValueError("a\x00b\ud800"), r"ValueError: a\x00b\ud800"),
        (Unprintable(), "Unprintable: (its __str__ failed)"),
        (SystemExit(3), "SystemExit: 3"),
        (asyncio.CancelledError(), "CancelledError"),
    ],
)
def test_any_exception_is_recorded(app, box, error, stored):
    @app.task(retry=Retry(attempts=1))
    async def broken(ctx):
        raise error

    task = box.run(broken)
    assert (task.state, task.error) == ("dead_letter", stored)
    assert "in broken" in box.client.runs(task.id)[0].traceback


def test_a_plain_handler_that_exits_fails_its_task_and_not_the_worker(app, box):
    @app.task(retry=Retry(attempts=1))
    def quits(ctx):
        sys.exit(3)

    assert "SystemExit(3)" in box.run(quits).error


def test_a_task_backs_off_and_then_is_dead_lettered(app, box):
    @app.task(retry=Retry(attempts=3, delay=100))
    async def flaky(ctx):
        raise OSError(f"attempt {ctx.attempt}")

    task = box.client.enqueue(flaky)
    for least in (100, 200):
        box.drain()
        waiting, run = box.client.get(task.id), box.client.runs(task.id)[-1]
        assert waiting.state == "retrying"
        assert least - 1 < (waiting.due_at - run.ended_at).total_seconds() <= least * 1.25
        box.advance(least * 1.25)
    box.drain()

    task = box.client.get(task.id)
    assert (task.state, task.attempt, task.error) == ("dead_letter", 3, "OSError: attempt 3")


def test_backoff_is_jittered_and_capped():
    retry = Retry(attempts=10_000, delay=1, max_delay=60)
    assert len({retry.backoff(0) for _ in range(20)}) > 1
    assert 60 <= retry.backoff(9_999) <= 75


def test_permanent_is_not_retried_even_inside_a_task_group(app, box):
    async def refuse():
        raise Permanent("no such order")

    @app.task
    async def grouped(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    task = box.run(grouped)
    assert (task.state, task.attempt, task.error) == ("failed", 1, "Permanent: no such order")


def test_a_dead_letter_is_retried_by_hand_with_its_steps_kept(app, box):
    calls, broken = [], True

    @app.task(retry=Retry(attempts=2))
    async def job(ctx):
        await ctx.step("first", lambda: calls.append(ctx.attempt))
        if broken:
            raise OSError
        return ctx.attempt

    task = box.run(job)
    assert task.state == "dead_letter"
    broken = False
    box.client.retry(task.id)
    assert (box.finish(task.id).result, calls) == (3, [1])


def test_in_a_sandbox_a_run_that_ignores_its_timeout_is_abandoned(app, box, monkeypatch):
    monkeypatch.setattr("runlane.workers.attempt.GRACE_SECONDS", 0)
    release = threading.Event()

    @app.task(timeout=0.1, retry=Retry(attempts=2))
    def stuck(ctx):
        release.wait()

    task = box.run(stuck)
    release.set()
    assert (task.state, outcomes(box, task)) == ("dead_letter", ["timed_out", "timed_out"])


def test_a_handler_that_swallows_its_timeout_cannot_succeed(app, box):
    @app.task(timeout=0.05, retry=Retry(attempts=1))
    async def stubborn(ctx):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "done anyway"

    assert outcomes(box, box.run(stubborn)) == ["timed_out"]


def test_a_deadline_ends_a_task_whether_it_is_queued_running_or_waiting(app, box):
    @app.task
    async def job(ctx, wait=False):
        await (ctx.approval("go") if wait else asyncio.Event().wait())

    late = box.client.enqueue(job, deadline=datetime.now(UTC) - timedelta(seconds=1))
    waiting = box.client.enqueue(job, {"wait": True}, deadline=timedelta(hours=1))
    running = box.run(job, deadline=2)
    box.advance(hours=1)
    box.drain()

    assert [box.client.get(task.id).state for task in (late, waiting, running)] == ["expired"] * 3
    assert (outcomes(box, late), outcomes(box, waiting)) == ([], ["suspended"])
    assert outcomes(box, running) == ["expired"]
    assert box.client.approvals() == []


def test_a_scheduled_task_waits_for_its_time(app, box):
    @app.task
    async def later(ctx):
        return "ran"

    task = box.client.enqueue(later, run_at=timedelta(hours=2))
    box.advance(hours=1)
    box.drain()
    assert box.client.get(task.id).state == "scheduled"
    assert box.finish(task.id).result == "ran"


def test_a_handler_that_cannot_work_is_refused_when_it_is_declared():
    app = App()

    async def job(ctx): ...

    async def forgot(order_id: int): ...

    app.task(job)
    for declare, complaint in [
        (lambda: app.task(job), "already has a task named 'job'"),
        (lambda: app.task(forgot), "context first"),
        (lambda: app.task(lambda: None), "context first"),
        (lambda: app.task("report"), "by name"),
        (lambda: app.task(retry=5), "Retry"),
        (lambda: app.task(name="x", timeout=0)(job), "timeout"),
        (lambda: app.task(name="x" * 257)(job), "name has 257"),
        (lambda: Retry(attempts=0), "attempts"),
    ]:
        with pytest.raises(InvalidInput, match=complaint):
            declare()


def test_a_hint_that_is_not_json_stops_the_worker_at_its_start(app, box):
    @app.task
    async def job(ctx, thread: threading.Thread): ...

    with pytest.raises(InvalidInput, match="type hints of task 'job'"):
        box.drain()
