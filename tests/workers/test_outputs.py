import asyncio
import hashlib

import pytest

from runlane import AsyncClient, NotFound


def test_a_replay_adds_no_doubles_and_a_late_reader_misses_nothing(app, box):
    @app.task
    async def job(ctx):
        async def work():
            await ctx.emit("inside")
            if ctx.attempt == 1:
                raise OSError

        await ctx.emit({"attempt": ctx.attempt})
        await ctx.step("work", work)
        await asyncio.gather(*(ctx.emit(n) for n in range(1200)))

    task = box.run(job)
    assert list(box.client.events(task.id)) == [{"attempt": 1}, "inside", *range(1200)]
    assert list(box.client.events(task.id, after=1200)) == [1198, 1199]


async def test_a_reader_follows_a_task_across_its_waits(app, box):
    @app.task
    async def job(ctx):
        await ctx.emit("before")
        await ctx.emit(await ctx.wait_for("word"))

    task = box.run(job)
    async with AsyncClient(box.url) as client:
        stream = client.events(task.id)
        assert await anext(stream) == "before"
        following = asyncio.ensure_future(anext(stream))
        await client.signal(task.id, "word", "after")
        await asyncio.to_thread(box.drain)
        assert await following == "after"
        assert [event async for event in stream] == []


def test_artifacts_come_back_as_they_were_stored(app, box):
    @app.task
    def job(ctx):
        ctx.artifact("report.md", "draft")
        ctx.artifact("report.md", "final ☃\x00")
        ctx.artifact("../raw", b"\x00\xff")

    task = box.run(job)
    assert box.client.artifact(task.id, "report.md") == "final ☃\x00"
    assert box.client.artifact(task.id, "../raw") == b"\x00\xff"
    raw = box.client.artifacts(task.id)[0]
    assert (raw.name, raw.size, raw.sha256) == ("../raw", 2, hashlib.sha256(b"\x00\xff").hexdigest())
    with pytest.raises(NotFound, match=r"Did you mean 'report\.md'"):
        box.client.artifact(task.id, "report")
