"""Middleware sees what really runs, and may refuse it, but cannot change what a task records."""

import asyncio
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import pytest

from runlane import App, AsyncClient, Client, InvalidInput, Middleware, NewTask, NotPerformed, Permanent, Retry


class Watch(Middleware):
    def __init__(self, seen, label=""):
        self.seen, self.label = seen, label

    @contextmanager
    def enqueue(self, tasks):
        self.seen.append(f"{self.label}enqueue {' '.join(task.name for task in tasks)}")
        for task in tasks:
            task.priority += 1
        with suppress(Exception):
            yield

    async def run(self, call, proceed):
        self.seen.append(f"{self.label}run {call.task} {call.attempt} {call.args}")
        await proceed()

    async def step(self, call, proceed):
        self.seen.append(f"{self.label}step {call.name}{call.args} gave {await proceed()}")

    async def effect(self, call, proceed):
        self.seen.append(f"{self.label}effect {call.name} gave {await proceed()}")


def around(method, function):
    return type("Custom", (Middleware,), {method: staticmethod(function)})()


def test_it_sees_each_real_call_once_and_no_replay(runlane_sandbox):
    app = App(middleware=[Watch(seen := [])])

    @app.task
    def child(ctx):
        return "child"

    @app.task
    async def parent(ctx, n: int):
        done = [await ctx.step("double", lambda n: n * 2, n), await ctx.effect("pay", lambda: "paid")]
        return done + await ctx.join([await ctx.spawn(child)])

    box = runlane_sandbox(app)
    assert box.run(parent, {"n": 2}).result == [4, "paid", "child"]
    assert [line for line in seen if not line.startswith("run")] == [
        "enqueue parent",
        "step double(2,) gave 4",
        "effect pay gave paid",
        "enqueue child",
    ]
    runs = [f"run parent {run.attempt} {{'n': 2}}" for run in box.client.runs(box.client.tasks(name="parent")[0].id)]
    assert sorted(line for line in seen if line.startswith("run")) == ["run child 1 {}", *runs]
    assert [task.priority for task in box.client.tasks()] == [1, 1]


def test_it_joins_dry_runs_if_it_asks_to_and_its_variables_reach_a_thread(runlane_sandbox):
    tenant = ContextVar("tenant")

    class SetTenant(Middleware):
        in_dry_runs = True

        async def run(self, call, proceed):
            tenant.set(call.tenant)
            await proceed()

    app = App(middleware=[SetTenant()])
    app.task(name="job")(lambda ctx: ctx.step("shout", str.upper, tenant.get()))
    assert runlane_sandbox(app).run("job", tenant="acme").result == "ACME"


async def skips(call, proceed):
    pass


async def repeats(call, proceed):
    await proceed()
    await proceed()


async def moves(call, proceed):
    await asyncio.create_task(proceed())


async def swallows(call, proceed):
    with suppress(Exception):
        await proceed()


async def refuses(call, proceed):
    raise NotPerformed("not today")


async def breaks(call, proceed):
    raise Permanent("broken")


@pytest.mark.parametrize(
    ("method", "hook", "fails", "state", "calls"),
    [
        ("run", skips, False, "failed", 0),
        ("run", moves, False, "failed", 0),
        ("effect", skips, False, "failed", 0),
        ("effect", breaks, False, "failed", 0),
        ("effect", refuses, False, "dead_letter", 0),
        ("effect", repeats, False, "needs_review", 1),
        ("effect", swallows, True, "needs_review", 1),
        ("step", swallows, True, "dead_letter", 1),
    ],
)
def test_it_cannot_skip_repeat_or_hide_a_call(runlane_sandbox, method, hook, fails, state, calls):
    app, made = App(middleware=[around(method, hook)]), []

    def work():
        made.append(1)
        if fails:
            raise OSError("gone")

    @app.task(retry=Retry(attempts=1))
    async def job(ctx):
        await (ctx.step if method == "step" else ctx.effect)("work", work)

    assert (runlane_sandbox(app, replay=False).run(job).state, len(made)) == (state, calls)


async def test_a_clients_middleware_changes_copies_in_order_and_hides_no_error(url):
    seen, mine = [], NewTask("a")
    middleware = [Watch(seen, "outer "), Watch(seen, "inner ")]
    with Client(url, middleware=middleware) as client:
        ids = client.enqueue_many([mine, NewTask("b")])
        assert ([client.get(id).priority for id in ids], mine.priority) == ([2, 2], 0)
        assert seen == ["outer enqueue a b", "inner enqueue a b"]
        with pytest.raises(InvalidInput, match="session"):
            client.enqueue("a", session="")
    async with AsyncClient(url, middleware=middleware) as client:
        assert (await client.enqueue("a")).priority == 2


@pytest.mark.parametrize("given", [[Middleware], Middleware(), [print]])
def test_only_instances_are_taken(given):
    for owner in (App, Client):
        with pytest.raises(InvalidInput, match="list of instances"):
            owner(middleware=given)
