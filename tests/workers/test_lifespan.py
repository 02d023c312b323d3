"""A lifespan opens once for each worker, and its resources are no part of a call's identity."""

import asyncio
import itertools
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import pytest

from runlane import App, InvalidInput
from runlane.platform.checking import check


class Bank:
    def __init__(self, connection):
        self.connection = connection

    def pay(self):
        return self.connection


@dataclass(slots=True)
class Clients:
    bank: Bank


def test_a_replay_takes_another_workers_resource_for_the_same(runlane_sandbox):
    numbers, events = itertools.count(1), []

    @asynccontextmanager
    async def lifespan():
        events.append("opened")
        yield Bank(number := next(numbers)), Clients(Bank(number)), {"bank": Bank(number)}
        events.append("closed")

    app = App(lifespan=lifespan)

    @app.task
    async def job(ctx):
        paid = await ctx.effect("pay", ctx.resource(Bank).pay)
        await ctx.effect("by key", ctx.resource(dict)["bank"].pay)
        again = await ctx.effect("again", Bank.pay, ctx.resource(Clients).bank)
        await ctx.wait_for("go")
        return [paid, again, ctx.resource(Bank).connection]

    box = runlane_sandbox(app)
    task = box.run(job)
    app._url = box.url
    assert asyncio.run(check(app, None, None)) == (1, [])
    box.client.signal(task.id, "go")
    assert box.finish(task.id).result == [1, 1, 3]
    assert events == ["opened", "closed"] * 3


def test_a_resource_that_is_not_there_fails_the_task(runlane_sandbox):
    @contextmanager
    def lifespan():
        yield Bank(1)

    app = App(lifespan=lifespan)
    app.task(name="job")(lambda ctx: ctx.resource(Clients))
    task = runlane_sandbox(app).run("job")
    assert task.state == "failed"
    assert "exactly one Clients, and it yields Bank" in task.error


def test_a_worker_whose_lifespan_fails_claims_nothing(runlane_sandbox):
    def lifespan():
        raise TimeoutError("no pool")

    app = App(lifespan=lifespan)
    app.task(name="job")(lambda ctx: None)
    box = runlane_sandbox(app)
    with pytest.raises(TimeoutError, match="no pool"):
        box.run("job")
    assert [task.state for task in box.client.tasks()] == ["queued"]


def test_a_lifespan_is_not_called_by_its_user():
    with pytest.raises(InvalidInput, match="without calling it"):
        App(lifespan=contextmanager(lambda: (yield))())
