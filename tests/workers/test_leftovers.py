"""One handler's settings, exits, threads and programs are no other's trouble."""

import asyncio
import decimal
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runlane import App, InvalidInput, Retry
from tests.support.waiting import reach
from tests.workers.processes.crew import is_gone
from tests.workers.processes.wire import wire  # noqa: F401

ONCE = Retry(attempts=1)


def test_a_handlers_decimal_settings_and_exits_are_its_own(runlane_sandbox):
    app = App(lifespan=decimal.localcontext)  # as any use of `decimal` does, this gives the worker settings to share
    box = runlane_sandbox(app, replay=False)

    def add():
        return str(decimal.Decimal("1234.56") + decimal.Decimal("0.01"))

    def narrow():
        decimal.getcontext().prec = 3

    async def leave():
        sys.exit(3)

    @app.task
    async def sums(ctx, sloppy):
        await asyncio.get_running_loop().run_in_executor(pool, narrow if sloppy else str)
        if sloppy:
            narrow()
        return [add(), await asyncio.get_running_loop().run_in_executor(pool, add)]

    @app.task(retry=ONCE)
    async def quits(ctx, how):
        await (asyncio.gather(ctx.step("leave", leave)) if how == "step" else asyncio.wait_for(leave(), 60))

    @app.task(retry=ONCE)
    def quits_plainly(ctx):
        ctx.step("leave", leave)

    with ThreadPoolExecutor(1) as pool:
        sloppy, careful = (box.client.enqueue(sums, {"sloppy": it}, session="s") for it in (True, False))
        quitters = [box.client.enqueue(quits, {"how": how}) for how in ("step", "branch")]
        quitters.append(box.client.enqueue(quits_plainly))
        box.drain()
    assert box.client.get(sloppy.id).result[0] == "1.23E+3"
    assert box.client.get(careful.id).result == ["1234.57"] * 2
    assert all("SystemExit(3)" in box.client.get(task.id).error for task in quitters)


def test_at_a_timeout_finally_blocks_finish_and_programs_end_before_the_session_moves_on(app, box, tmp_path):
    pids, cleaned = [], []

    def run():
        assert all(map(is_gone, pids))
        with subprocess.Popen("sleep 60 & echo $!; wait", shell=True, stdout=subprocess.PIPE) as program:
            pids.extend([program.pid, int(program.stdout.readline())])

    async def unwinds(seconds):
        try:
            pids.append((program := await asyncio.create_subprocess_exec("sleep", "60")).pid)
            await asyncio.gather(program.wait(), asyncio.Event().wait())
        finally:
            await asyncio.sleep(seconds)
            cleaned.append(seconds)

    @app.task(timeout=0.3, retry=ONCE)
    def plain(ctx):
        ctx.step("run", run)

    @app.task(timeout=0.3, retry=ONCE)
    def shelled(ctx):
        status = os.system(f"echo $$ > {tmp_path}/pid; exec sleep 60")
        pids.append(int((tmp_path / "pid").read_text()))
        cleaned.extend(map(os.waitstatus_to_exitcode, [status, os.system("exit 3")]))

    @app.task(retry=ONCE)
    async def stepped(ctx):
        await ctx.options(timeout=0.3, retry=ONCE).step("run", run)

    @app.task(timeout=0.3, retry=ONCE)
    async def gathered(ctx):
        await asyncio.gather(unwinds(0), unwinds(0.5))

    @app.task
    def last(ctx):
        return [cleaned, len(pids), all(map(is_gone, pids))]

    *_, task = (box.client.enqueue(it, session="s") for it in (plain, shelled, stepped, gathered, last))
    assert box.finish(task.id).result == [[-15, 3, 0, 0.5], 7, True]


async def test_a_worker_reconnects_although_the_default_executor_is_full(wire, client):  # noqa: F811
    app, over = App(wire.url.replace("127.0.0.1", "localhost")), threading.Event()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))

    @app.task
    async def fills(ctx):
        asyncio.get_running_loop().run_in_executor(None, over.wait)
        wire.sever()
        wire.mend()
        return await ctx.step("needs a new connection", str, 1)

    working = asyncio.create_task(app.work())
    try:
        with ThreadPoolExecutor(1) as apart:
            await asyncio.wrap_future(apart.submit(reach, client, client.enqueue("fills"), "succeeded"))
    finally:
        over.set()
        working.cancel()
        await asyncio.wait([working])


@pytest.mark.parametrize("memory", [512, "512", "much", "-1GB", True, 1.5, []])
def test_a_memory_limit_must_be_a_size(memory):
    with pytest.raises(InvalidInput, match="such as '500MB'"):
        App().task(name="job", memory=memory)(lambda ctx: None)


async def test_a_worker_that_cannot_give_a_task_its_process_says_so():
    app = App("postgresql://127.0.0.1:1/unused")
    app.task(name="job", process=True)(lambda ctx: None)
    with pytest.raises(InvalidInput, match="at the top of a module"):
        await app.work()
