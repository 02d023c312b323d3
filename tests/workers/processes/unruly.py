"""Handlers that misbehave, and those that ask for a process of their own."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from runlane import App
from runlane.workers import attempt, worker
from tests.workers.processes.jobs import ONCE, TWICE, diary, gated, mark

logging.basicConfig(format="own format: %(message)s")
attempt.CANCEL_SECONDS = worker.CANCEL_SECONDS = 0.5
diary.note("imported")


@contextmanager
def closes_slowly():
    yield
    time.sleep(1)


app = App(lifespan=closes_slowly if "SLOW_TO_CLOSE" in os.environ else None)
app.task(retry=ONCE)(gated)
app.task(mark)
app.task(name="gated_apart", process=True)(gated)


def beat(ctx):
    while True:
        diary.note("beat", ctx)
        time.sleep(0.05)


@app.task(retry=TWICE, timeout=1)
def never_stops(ctx):
    beat(ctx)


app.task(name="never_stops_or_times_out", retry=ONCE)(beat)


@app.task(retry=ONCE)
async def never_stops_in_a_pool(ctx):
    await asyncio.to_thread(beat, ctx)


@app.task(retry=ONCE)
async def outlives_its_step(ctx):
    try:
        await ctx.options(timeout=0.2, retry=ONCE).step("beat", beat, ctx)
    except TimeoutError:
        return "went on"


@app.task(retry=ONCE, timeout=1)
async def blocks_the_loop(ctx):
    beat(ctx)


@app.task(retry=ONCE)
def runs_a_program(ctx):
    program = subprocess.Popen(["sleep", "120"])
    diary.note("program", ctx, program=program.pid)
    return program.wait()


@app.task(retry=ONCE, timeout=60)
def pools(ctx):
    for _ in range(30):
        with multiprocessing.get_context("fork").Pool(4) as pool:
            pool.map(abs, [])


@app.task(retry=ONCE)
async def hoards(ctx):
    held = b"x" * 40_000_000
    try:
        raise ValueError(len(held))
    except ValueError as error:
        kept = error  # and so a cycle, through this frame
        diary.note("size", bytes=psutil.Process().memory_info().rss)
        raise kept from None


@app.task(process=True, retry=ONCE)
def leaves_a_daemon(ctx, hang=False):
    script = "import subprocess as s; print(s.Popen(['sleep', '120'], start_new_session=True, stdout=-3).pid)"
    diary.note("daemon", ctx, daemon=int(subprocess.check_output([sys.executable, "-c", script])))
    if hang:
        ctypes.PyDLL(None).sleep(120)  # with the GIL
    return ctx.step("answer", lambda: [os.getpid(), "x" * 500_000])


@app.task(memory="200MB", retry=ONCE)
def allocates(ctx, megabytes, in_a_program=False):
    if in_a_program:
        subprocess.run([sys.executable, "-c", f"import time; held = b'x' * {megabytes} * 10**6; time.sleep(60)"])
    held = b"x" * megabytes * 10**6
    time.sleep(60 if megabytes > 200 else 0.1)
    return len(held)
