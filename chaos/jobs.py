"""The app that the workers run. Each handler logs a write before it sends it, and again once it is acknowledged.

A task's `ref` names what it is for: an enqueue, a child, a slot or a goal's turn. No two tasks may share one.
"""

import asyncio
import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chaos import model
from chaos.checker.events import SUBSCRIBERS
from chaos.log import VARIABLE, Log
from runlane import App, BudgetExceeded, Context, Limit, Permanent, Retry, SyncContext
from runlane.goals import current_goal
from runlane.routing import Model

app = App()
RETRY = Retry(attempts=1000, delay=0.05, max_delay=0.2)  # no run of faults can use these up
job = app.task(retry=RETRY)
log = Log(Path(os.environ[VARIABLE]))

TOKENS = 10  # of one charge, or one model call


def shelf(ref: str) -> int:
    return sum(ref.encode()) % 2


SHELVES = Limit("shelves", concurrency=2, key=shelf)
DOOR = Limit("door", concurrency=1)
METER = Limit("meter", rate=6, per=0.2, cost=2)
HOURLY = Limit("hourly", rate=1, per=3600)
TURNS = Limit("turns", key=shelf, overlap="wait")

if "FAKETIME" in os.environ:  # libfaketime 0.9.10 shifts the deadline of `time.sleep` even if its clock is left alone
    time.sleep = threading.Event().wait


class Planned(Exception):
    """A failure that the load asked for."""


class Run:
    """Steps close over it. A field for the attempt would count among their arguments, and have them run again."""

    def __init__(self, ctx: Context | SyncContext) -> None:
        self.task, self._ctx = ctx.task_id, ctx

    @property
    def attempt(self) -> int:
        return self._ctx.attempt

    def note(self, event: str, **facts: Any) -> None:
        log.note(event, task=self.task, attempt=self.attempt, **facts)

    def result(self, value: object = None) -> dict[str, Any]:
        self.note("end", state="succeeded", value=value)
        return {"attempt": self.attempt, "value": value}


@contextmanager
def running(ctx: Context | SyncContext, ref: str) -> Iterator[Run]:
    run = Run(ctx)
    run.note("start", ref=ref, session=ctx.session, pid=os.getpid())
    try:
        yield run
    except (Planned, Permanent):
        raise
    except Exception:
        if not ctx.stopping:  # a thread that was abandoned may meet anything
            log.note("error", who=f"task {run.task}", what=traceback.format_exc())
        raise


@job
async def plain(ctx: Context, ref: str, pause: float = 0) -> dict:
    with running(ctx, ref) as run:
        await asyncio.sleep(pause)
        return run.result()


@job
def threaded(ctx: SyncContext, ref: str, pause: float) -> dict:
    with running(ctx, ref) as run:

        def work() -> int:
            time.sleep(pause)
            run.note("computed", step="work")
            return run.attempt

        run.note("stored", step="work", by=ctx.step("work", work))
        return run.result()


@job
async def flaky(ctx: Context, ref: str, pause: float) -> dict:
    with running(ctx, ref) as run:
        await asyncio.sleep(pause)
        if run.attempt == 1:
            raise Planned
        return run.result()


@job
async def doomed(ctx: Context, ref: str, pause: float) -> dict:
    with running(ctx, ref) as run:
        await asyncio.sleep(pause)
        run.note("end", state="failed", value=None)
        raise Permanent(f"attempt {run.attempt}")


@job
async def stepped(ctx: Context, ref: str, pause: float) -> dict:
    with running(ctx, ref) as run:

        async def work(step: str) -> int:
            await asyncio.sleep(pause)
            run.note("computed", step=step)
            return run.attempt

        async def take(step: str) -> None:
            run.note("stored", step=step, by=await ctx.step(step, work, step))

        await take("first")
        await asyncio.gather(take("left"), take("right"))
        await ctx.sleep(pause)
        await take("last")
        return run.result()


async def pay(ctx: Context, call: str, pause: float, **facts: Any) -> int:
    await asyncio.sleep(pause)
    Run(ctx).note("paid", call=call, **facts)
    await asyncio.sleep(pause)
    return ctx.attempt


@job
async def paying(ctx: Context, ref: str, pause: float) -> dict:
    with running(ctx, ref) as run:
        run.note("receipt", call="pay", by=await ctx.effect("pay", pay, ctx, "pay", pause))
        await asyncio.sleep(pause)
        return run.result()


@job
async def saga(ctx: Context, ref: str, pause: float, fate: str, cancel_after: str | None = None) -> dict:
    """A client cancels it soon after the leg `cancel_after`, wherever it is by then."""
    with running(ctx, ref) as run:

        async def refund(receipt: int, ctx: Context, call: str, pause: float) -> None:
            await pay(ctx, f"undo {call}", pause, receipt=receipt)

        async def release() -> int:
            run.note("computed", step="release")
            return run.attempt

        run.note("saga")
        try:
            for leg in ("flight", "hotel", "car"):
                run.note("receipt", call=leg, by=await ctx.options(undo=refund).effect(leg, pay, ctx, leg, pause))
                if leg == cancel_after:
                    run.note("to be cancelled")
            if fate == "waits":
                await ctx.wait_for("nothing")
        finally:
            run.note("stored", step="release", by=await ctx.step("release", release))
        if fate == "fails":
            run.note("end", state="failed", value=None)
            raise Permanent(f"attempt {run.attempt}")
        return run.result()


@job
async def listener(ctx: Context, ref: str, pause: float, signals: int, first: int = 0) -> dict:
    """It restarts half-way, perhaps with signals unread."""
    with running(ctx, ref) as run:
        run.note("listening", signals=signals)
        for number in range(first, signals):
            if number == signals // 2 > first:
                ctx.restart({"ref": ref, "pause": pause, "signals": signals, "first": number})
            await asyncio.sleep(pause)
            run.note("heard", number=number, value=await ctx.wait_for("word", type=int))
        return run.result()


@job
async def watcher(ctx: Context, ref: str, pause: float, events: int) -> dict:
    """A client publishes its events, which may come before their waits. It publishes one more itself."""
    with running(ctx, ref) as run:
        run.note("watching", ref=ref, events=events)
        for wait in range(events):
            await asyncio.sleep(pause)
            run.note("caught", watcher=ref, wait=wait, **await ctx.wait_for_event("news", {"ref": ref}))
        run.note("publishing", ref=ref, number=events, rolls_back=False)
        await ctx.publish("news", {"ref": ref, "number": events})
        run.note("published", ref=ref, number=events)
        await asyncio.sleep(pause)
        return run.result()


def subscribe(name: str) -> None:
    @app.task(name=name, retry=RETRY, on="news")
    async def subscriber(ctx: Context, ref: str, number: int) -> dict:
        with running(ctx, f"{ref}/{number} for {name}") as run:
            run.note("subscribed", name=name, ref=ref, number=number)
            return run.result()


for name in SUBSCRIBERS:
    subscribe(name)


@job
async def called(ctx: Context, ref: str, pause: float) -> dict:
    with running(ctx, ref) as run:
        callback = await ctx.callback("answer", type=int)
        run.note("handed out", url=callback.url)
        await asyncio.sleep(pause)
        run.note("got a call", value=await ctx.wait_for(callback))
        await ctx.sleep(pause)
        return run.result()


@job
async def approved(ctx: Context, ref: str, pause: float) -> dict:
    with running(ctx, ref) as run:
        verdict = await ctx.approval("go on", {"ref": ref})
        run.note("verdict", approved=verdict.approved)
        await asyncio.sleep(pause)
        return run.result()


@job
async def parent(ctx: Context, ref: str, pause: float, child: str, count: int, limit: int) -> dict:
    """Its children together want more than `limit`, which is its budget."""
    with running(ctx, ref) as run:
        shared = {"pause": pause, "budget": ref, "limit": limit}
        children = [await ctx.spawn(child, {"ref": f"{ref}/{number}", **shared}) for number in range(count)]
        run.note("joined", results=dict(zip(children, await ctx.join(children), strict=True)))
        return run.result()


@job
async def spending(ctx: Context, ref: str, pause: float, budget: str, limit: int) -> dict:
    with running(ctx, ref) as run:
        try:
            await ctx.spend(tokens=TOKENS)
        except BudgetExceeded:
            run.note("refused", budget=budget, limit=limit, amount=TOKENS)
        else:
            run.note("charged", budget=budget, limit=limit, amount=TOKENS)
        await asyncio.sleep(pause)
        return run.result()


@job
async def asking(ctx: Context, ref: str, pause: float, budget: str, limit: int) -> dict:
    with running(ctx, ref) as run:

        async def call(model: Model) -> None:
            run.note("called", budget=budget, limit=limit, amount=TOKENS)
            await asyncio.sleep(pause)
            model.used(TOKENS, 0)

        for _ in range(3):
            try:
                await ctx.route("chat", [{"role": "user", "content": ref}], call, tokens=TOKENS, max_tokens=1)
            except BudgetExceeded:
                break
        return run.result()


@job
async def speaker(ctx: Context, ref: str, pause: float, gated: bool = False) -> dict:
    """The first try of its second step fails, after it has said everything. The gate is after that try's first word."""
    with running(ctx, ref) as run:

        async def say(number: int) -> str:
            words = [f"{run.attempt}.{number}.{place} " for place in range(5)]
            run.note("said", number=number, text="".join(words))
            await ctx.emit({"step": number})
            for word in words:
                ctx.write(word)
                await asyncio.sleep(pause)
                while gated and number and not Path(os.environ["CHAOS_GATE"]).exists():
                    await asyncio.sleep(0.01)
            if number and run.attempt == 1:
                raise Planned
            return "".join(words)

        run.note("speaking", events=2)
        for number in range(2):
            run.note("kept", number=number, text=await ctx.step("say", say, number))
        return run.result()


@job
async def agent(ctx: Context, ref: str, pause: float, fate: model.Fate = "answered", fails_once: bool = False) -> dict:
    """Its requests name their attempt, so that the provider's log tells a repeat from a former owner's call."""
    from pydantic_ai import Agent, Tool

    from runlane.agents import run_agent

    with running(ctx, ref) as run:

        async def tool(call: str) -> int:
            return await pay(ctx, call, pause)

        run.note("speaking", events=2 * model.PAYMENTS)
        headers = {"x-task": run.task, "x-attempt": str(run.attempt)}
        clerk = Agent(tools=[Tool(tool, name="pay")], model_settings={"extra_headers": headers})
        done = await run_agent(ctx, clerk, model.prompt(ref, pause, fate), route="agents", check_answer=False)
        run.note("kept", number=model.PAYMENTS, text=done["answer"])
        if fails_once and run.attempt == 1:
            raise Planned
        return run.result()


@app.task(retry=RETRY, limits=[SHELVES])
async def limited(ctx: Context, ref: str, pause: float) -> dict:
    with running(ctx, ref) as run:

        async def pass_door() -> int:
            run.note("metered", limit="meter", rate=6, per=0.2, cost=2, asked=asked, began=time.monotonic())
            run.note("entered", limit="door", key=None, most=1, holds="step")
            await asyncio.sleep(min(pause, 0.02))
            run.note("computed", step="door")
            return run.attempt

        run.note("entered", limit="shelves", key=shelf(ref), most=2, holds="run")
        asked = time.monotonic()
        run.note(
            "stored", step="door", by=await ctx.options(limits=[DOOR, METER], identity=ref).step("door", pass_door)
        )
        await asyncio.sleep(pause)
        return run.result()


@app.task(retry=RETRY, limits=[TURNS])
async def alone(ctx: Context, ref: str, pause: float, gated: bool = False) -> dict:
    """It keeps its key while it sleeps."""
    with running(ctx, ref) as run:
        run.note("entered", limit="turns", key=shelf(ref), most=1, holds="task")
        await ctx.sleep(min(pause, 0.05))
        while gated and not Path(os.environ["CHAOS_GATE"]).exists():
            await asyncio.sleep(0.01)
        return run.result()


@job
async def hourly(ctx: Context, ref: str) -> dict:
    """Once the gate is open it does without its call, so that a drill need not take an hour."""
    with running(ctx, ref) as run:

        async def call() -> None:
            run.note("metered", limit="hourly", rate=1, per=3600, cost=1, asked=asked, began=time.monotonic())

        asked = time.monotonic()
        if not Path(os.environ["CHAOS_GATE"]).exists():
            await ctx.options(limits=[HOURLY], identity=ref).step("call", call)
        return run.result()


@job
async def tick(ctx: Context, schedule: str) -> dict:
    assert ctx.scheduled_fire_time
    slot = ctx.scheduled_fire_time.timestamp()
    with running(ctx, f"{schedule}@{slot}") as run:
        run.note("fired", schedule=schedule, slot=slot)
        return run.result()


@job
async def turn(ctx: Context, ref: str, pause: float, turns: int) -> dict:
    goal = current_goal(ctx)
    with running(ctx, f"{ref}/turn {goal.turn}") as run:
        run.note("turn", goal=ref, number=goal.turn, role="work")
        await goal.publish("report", f'{{"turn": {goal.turn}}}', expected_generation=goal.turn - 1)
        await asyncio.sleep(pause)
        await goal.check("report")
        await goal.complete()
        return run.result()


@job
async def evaluation(ctx: Context, ref: str, turns: int) -> dict:
    goal = current_goal(ctx)
    with running(ctx, f"{ref}/evaluation {goal.turn}") as run:
        run.note("turn", goal=ref, number=goal.turn, role="evaluation")
        await goal.mark("enough", passed=goal.turn >= turns, evidence=f"It is turn {goal.turn}.")
        return run.result()


@job
async def gated(ctx: Context, ref: str, blocking: bool = False) -> dict:
    """Waits until its worker's gate is opened. One that blocks the event loop cannot be interrupted meanwhile."""
    with running(ctx, ref) as run:
        while not Path(os.environ["CHAOS_GATE"]).exists():
            time.sleep(0.01) if blocking else await asyncio.sleep(0.01)
        return run.result()
