"""Handlers in ordinary Python, with default settings. The diary is their outside world.

A worker with `TEST_DEPLOYED` runs the next release of this file. The gate "killed" opens when the first worker is dead.
"""

import asyncio
import os
import random
import secrets
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import runlane
from runlane import App, Permanent
from tests.support.diary import Diary

app = App()

DEPLOYED = "TEST_DEPLOYED" in os.environ
DAY = 86_400
ITEMS = list("ABCDEF")


def act(ctx, what, **facts):
    Diary().note("act", ctx, what=what, **facts)
    return f"did {what}"


def acts(ctx):
    return [note.what for note in Diary().read("act", task=ctx.task_id)]


def saw(ctx, value):
    Diary().note("saw", ctx, value=value)


async def await_kill(ctx):
    Diary().note("stalled", ctx)
    await Diary().pass_gate("killed")


def pay(ctx, invoice):
    return act(ctx, invoice, key=ctx.idempotency_key("pay"))


@dataclass
class Invoice:
    number: str

    def pay(self, ctx):
        return pay(ctx, self.number)


@runlane.effect(name="pay")
def declared_pay(ctx, invoice):
    return pay(ctx, invoice)


CALLS = {
    "effect": lambda ctx, item: ctx.effect("pay", pay, ctx, item),
    "lambda": lambda ctx, item: ctx.effect("pay", lambda: pay(ctx, item)),
    "partial": lambda ctx, item: ctx.effect("pay", partial(pay, ctx, item)),
    "method": lambda ctx, item: ctx.effect("pay", Invoice(item).pay, ctx),
    "declared": lambda ctx, item: declared_pay(ctx, ctx, item),
    "step": lambda ctx, item: ctx.step("work", act, ctx, item),
}


@app.task
async def over_what_is_left(ctx, call):
    for item in [item for item in ITEMS if item not in acts(ctx)]:
        if item == "C":
            await await_kill(ctx)
        saw(ctx, [item, await CALLS[call](ctx, item)])


@app.task
def over_what_is_left_in_a_thread(ctx):
    for item in [item for item in ITEMS if item not in acts(ctx)]:
        if item == "C":
            asyncio.run(await_kill(ctx))
        saw(ctx, [item, ctx.effect("pay", pay, ctx, item)])


@app.task
async def child(ctx, parent, item):
    Diary().note("act", task=parent, what=item)
    return f"did {item}"


async def spawn_each(ctx, items, stall_at):
    children = {}
    for item in items:
        if len(children) == stall_at:
            await await_kill(ctx)
        children[item] = await ctx.spawn(child, {"parent": ctx.task_id, "item": item})
    await await_kill(ctx)
    for pair in zip(children, await ctx.join(children.values()), strict=True):
        saw(ctx, pair)


@app.task
async def children_for_what_is_left(ctx):
    await spawn_each(ctx, ITEMS[2:] if Diary().is_open("killed") else ITEMS, stall_at=2)


@app.task
async def over_a_set(ctx, call):
    Diary().note("order", ctx, items=list(items := set(ITEMS)))
    if call == "spawn":
        await spawn_each(ctx, items, stall_at=None)
        return
    for done, item in enumerate(items, 1):
        saw(ctx, [item, await CALLS[call](ctx, item)])
        if done == (3 if call == "step" else len(items)):
            await await_kill(ctx)


def fail_at_first(ctx, what):
    act(ctx, what)
    if acts(ctx).count(what) == 1:
        raise ConnectionError("as planned")


@app.task
async def retries_then_releases(ctx):
    try:
        await ctx.step("work", fail_at_first, ctx, "work")
        await await_kill(ctx)
    finally:
        await ctx.step("release", act, ctx, "release")


@app.task
async def fails_once_in_each_step(ctx):
    for item in ITEMS[:5]:
        await ctx.step(item, fail_at_first, ctx, item)
        await await_kill(ctx)


@app.task
async def works_beside_an_approval(ctx):
    async def branch():
        await asyncio.sleep(0.5)
        await ctx.step("work", act, ctx, "work")

    await asyncio.gather(branch(), ctx.approval("go on"))
    await ctx.step("finish", act, ctx, "finish")


@app.task
async def times_out(ctx, how, seconds):
    Diary().note("began", ctx)
    try:
        if how == "timeout":
            async with asyncio.timeout(seconds):
                await ctx.wait_for("word")
        else:
            await asyncio.wait_for(ctx.wait_for("word"), seconds)
    except TimeoutError:
        saw(ctx, "timed out")
    else:
        saw(ctx, "heard")
    await ctx.effect("give up", act, ctx, "give up")
    await await_kill(ctx)


@app.task
async def races(ctx, how, winner):
    async def run(name):
        if name != winner:
            await Diary().pass_gate(f"won-{ctx.task_id}")
        return name

    runners = [asyncio.create_task(ctx.step(name, run, name)) for name in "ab"]
    if how == "wait":
        done, _ = await asyncio.wait(runners, return_when=asyncio.FIRST_COMPLETED)
        first = "".join(sorted(runner.result() for runner in done))
    else:
        first = await next(asyncio.as_completed(runners))
    saw(ctx, first)
    await ctx.effect("crown", act, ctx, first)
    Diary().open_gate(f"won-{ctx.task_id}")
    await asyncio.gather(*runners)
    await await_kill(ctx)


@app.task
async def fans_out(ctx, how):
    limit = asyncio.Semaphore(2 if how == "semaphore" else len(ITEMS))

    async def fetch(item):
        await asyncio.sleep(random.random() / 20)
        return act(ctx, f"fetch {item}")

    async def handle(item):
        async with limit:
            fetched = await ctx.step("fetch", fetch, item)
            if item in "AE":  # so these come last, and after the kill
                await ctx.step("stall", await_kill, ctx)
            saw(ctx, [item, await ctx.step("store", act, ctx, f"store {item}, {fetched}")])

    if how == "group":
        async with asyncio.TaskGroup() as group:
            for item in ITEMS:
                group.create_task(handle(item))
    else:
        await asyncio.gather(*map(handle, ITEMS))


@app.task
async def renamed(ctx):
    saw(ctx, await ctx.effect("charge" if DEPLOYED else "pay", act, ctx, "pay"))
    await ctx.wait_for("go")


@app.task
async def warns(ctx, patched):
    if DEPLOYED and (not patched or ctx.patched("warning")):
        await ctx.effect("warn", act, ctx, "warn")
    await ctx.effect("pay", act, ctx, "pay")
    await ctx.wait_for("go")


@app.task
async def ships_or_refunds(ctx):
    if Diary().is_open("sold out"):
        await ctx.effect("refund", act, ctx, "refund")
    else:
        await ctx.effect("ship", act, ctx, "ship")
    await ctx.sleep(DAY)


@app.task
async def cleans_up(ctx):
    try:
        await ctx.sleep(7 * DAY)
    finally:
        await ctx.step("clean", act, ctx, "clean")


@app.task
async def next_in_line(ctx, behind):
    Diary().note("act", task=behind, what="next in line")


@app.task
async def jitters(ctx):
    await ctx.effect("before", act, ctx, "before")
    await ctx.sleep(60 + random.random())
    await ctx.effect("after", act, ctx, "after")


@app.task
async def edited(ctx):
    def quote(item):
        return act(ctx, f"old {item}")

    def better_quote(item):
        return act(ctx, f"new {item}")

    await ctx.effect("send", act, ctx, await ctx.step("quote", better_quote if DEPLOYED else quote, "quote"))
    await ctx.sleep(60)


@app.task
async def refreshes(ctx):
    price = await ctx.step("price", lambda at, token: "40", time.time(), secrets.token_hex())
    await ctx.effect("pay", act, ctx, f"pay {price}")
    await ctx.sleep(60)
    await ctx.effect("thank", act, ctx, "thank")


@app.task
async def reconnects(ctx):
    async def query(connection, what):
        return act(ctx, connection.execute("SELECT ?", [what]).fetchone()[0])

    with closing(sqlite3.connect(":memory:")) as connection:
        await ctx.step("query", query, connection, "first")
        if ctx.attempt == 1:
            connection.close()
        await ctx.step("query", query, connection, "second")
        await ctx.sleep(60)


@app.task
async def saga(ctx, call, fails):
    async def unbook(booking):
        if booking == "did hotel":
            await await_kill(ctx)
        act(ctx, f"undo: {booking}")

    for leg in ("flight", "hotel", "car"):
        await getattr(ctx.options(undo=unbook), call)("book", act, ctx, leg)
    if fails:
        raise Permanent("as planned")
    await ctx.sleep(DAY)


@app.task
async def lives_on(ctx, life=1):
    word = await ctx.wait_for("word")
    await ctx.effect("pay", pay, ctx, f"{word} in life {life}")
    if life == 2:
        await await_kill(ctx)
    if life < 3:
        ctx.restart({"life": life + 1})
