"""A task that lives for ever, and the limit on a journal's length."""

import pytest

from runlane import Budget, Permanent
from runlane.workers.replay import journal


@pytest.mark.parametrize("plain", [False, True])
def test_a_task_restarts_with_its_id_its_session_and_its_unread_signals(app, box, plain):
    heard, keys, ids = [], set(), set()

    def hear(life, word, key, id):
        heard.append((life, word))
        keys.add(key)
        ids.add(id)

    async def job(ctx, life: int = 1):
        await ctx.effect("hear", hear, life, await ctx.wait_for("word"), ctx.idempotency_key("hear"), ctx.uuid())
        return life if life == 3 else ctx.restart({"life": life + 1})

    def plain_job(ctx, life: int = 1):
        ctx.effect("hear", hear, life, ctx.wait_for("word"), ctx.idempotency_key("hear"), ctx.uuid())
        return life if life == 3 else ctx.restart({"life": life + 1})

    @app.task
    async def behind(ctx):
        heard.append("behind")

    task = box.client.enqueue(app.task(plain_job if plain else job), session="s")
    box.client.enqueue(behind, session="s")
    for word in "ab":
        box.client.signal(task.id, "word", word)
    waiting = box.finish(task.id)
    assert (waiting.state, waiting.args, heard) == ("waiting", {"life": 3}, [(1, "a"), (2, "b")])

    box.client.signal(task.id, "word", "c")
    assert box.finish(task.id).result == 3
    assert (heard[2:], len(keys), len(ids)) == ([(3, "c"), "behind"], 3, 3)


def test_a_restart_runs_finally_passes_except_and_undoes_nothing(app, box):
    world = []

    @app.task
    async def job(ctx, again: bool = True):
        await ctx.options(undo=world.append).step("hold", str, "undo")
        try:
            if again:
                ctx.restart({"again": False})
        except Exception:
            world.append("caught")
        finally:
            await ctx.step("close", world.append, "close")

    assert (box.run(job).state, world) == ("succeeded", ["close", "close"])


def test_a_restart_cannot_be_made_inside_a_step(app, box):
    @app.task
    async def job(ctx):
        await ctx.step("turn", ctx.restart)

    assert "inside a step" in box.run(job).error


def test_a_journal_past_its_limit_points_to_restart_which_empties_it(app, box, monkeypatch):
    monkeypatch.setattr(journal, "MOST_ENTRIES", 10)

    @app.task
    async def job(ctx, left: int, at_a_time: int):
        for n in range(min(left, at_a_time)):
            await ctx.step("item", int, n)
        if left > at_a_time:
            ctx.restart({"left": left - at_a_time, "at_a_time": at_a_time})

    too_long = box.run(job, {"left": 30, "at_a_time": 11})
    assert (too_long.state, "ctx.restart" in too_long.error) == ("failed", True)
    assert box.run(job, {"left": 30, "at_a_time": 10}).state == "succeeded"


def test_an_error_on_the_way_out_of_a_restart_fails_the_task(app, box):
    @app.task
    async def job(ctx, again: bool = True):
        try:
            if again:
                ctx.restart({"again": False})
        finally:
            if again:
                raise Permanent("The books do not balance.")

    assert box.run(job).state == "failed"


def test_a_budget_covers_all_of_a_tasks_lives(app, box):
    @app.task
    async def job(ctx, life: int = 1):
        await ctx.spend(tokens=40)
        ctx.restart({"life": life + 1})

    task = box.run(job, budget=Budget(tokens=100))
    assert (task.state, task.args, "BudgetExceeded" in task.error) == ("failed", {"life": 3}, True)
