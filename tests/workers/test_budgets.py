import asyncio
from decimal import Decimal

import pytest

from runlane import Budget, BudgetExceeded, InvalidInput


def test_replay_neither_charges_again_nor_resets_the_total(app, box):
    done = []

    @app.task
    async def job(ctx):
        async def think(n):
            await ctx.spend(tokens=30)
            done.append(n)

        for n in range(4):
            await ctx.step("think", think, n)
            if n == 0 and ctx.attempt == 1:
                raise OSError
            if n == 1:
                await ctx.approval("go on")

    task = box.run(job, budget=Budget(tokens=100))
    box.client.approve(box.client.approvals()[0].id, by="ops")
    task = box.finish(task.id)

    assert (task.state, task.attempt, done) == ("failed", 3, [0, 1, 2])
    assert "tokens: 90 used and 30 more wanted, of 100" in task.error
    assert box.client.timeline(task.id).usage.tokens == 90


def test_a_step_that_runs_again_is_charged_again_and_a_bare_spend_is_not(app, box):
    @app.task
    def job(ctx):
        def call_model():
            ctx.spend(tokens=10)
            if ctx.attempt == 1:
                raise OSError

        ctx.spend(tool_calls=1)
        ctx.step("model", call_model)

    usage = box.client.timeline(box.run(job).id).usage
    assert (usage.tokens, usage.tool_calls, usage.limits) == (20, 1, {})


def test_cost_is_exact_and_a_measure_left_out_is_unlimited(app, box):
    @app.task
    async def job(ctx):
        for _ in range(10):
            await ctx.spend(cost=0.1, tokens=10**9)
        with pytest.raises(BudgetExceeded):
            await ctx.spend(cost=Decimal("1e-9"))

    assert box.run(job, budget=Budget(cost=1)).state == "succeeded"


def test_a_budget_of_zero_allows_nothing(app, box):
    @app.task
    async def job(ctx):
        await ctx.spend(tool_calls=1)

    assert box.run(job, budget=Budget(tool_calls=0)).state == "failed"


def test_children_share_their_parents_budget_and_keep_to_their_own(app, box):
    @app.task
    async def child(ctx):
        spent = 0
        try:
            while True:
                await ctx.spend(tokens=7)
                spent += 7
        except BudgetExceeded:
            return spent

    @app.task
    async def job(ctx):
        limited = await ctx.join([await ctx.spawn(child, budget=Budget(tokens=20))])
        return limited, sum(await ctx.join(await asyncio.gather(*(ctx.spawn(child) for _ in range(8)))))

    assert box.run(job, budget=Budget(tokens=100)).result == [[14], 84]


@pytest.mark.parametrize("in_step", [False, True])
def test_a_budget_may_ask_for_a_top_up_and_each_approval_raises_it_once(app, box, in_step):
    done = []

    @app.task
    async def job(ctx):
        for n in range(9):
            await (ctx.step("think", lambda: ctx.spend(tokens=40)) if in_step else ctx.spend(tokens=40))
            await ctx.step("note", done.append, n)

    task = box.run(job, budget=Budget(tokens=100, on_exhausted="ask"))
    [request] = box.client.approvals()
    assert (task.state, request.name, done) == ("waiting_approval", "top up budget", [0, 1])

    box.client.approve(request.id, by="ops")
    assert (box.finish(task.id).state, done) == ("waiting_approval", [0, 1, 2, 3, 4])
    box.client.reject(box.client.approvals()[0].id, by="ops")
    assert "BudgetExceeded" in box.finish(task.id).error
    assert box.client.timeline(task.id).usage.limits == {"tokens": 200}


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), "5", True, None])
def test_a_bad_amount_is_refused_and_charges_nothing(app, box, amount):
    @app.task
    async def job(ctx):
        await ctx.spend(tokens=1, cost=amount)

    task = box.run(job)
    assert "cost must be a finite number" in task.error
    assert box.client.timeline(task.id).usage.tokens == 0
    if amount is not None:
        with pytest.raises(InvalidInput, match="cost"):
            Budget(cost=amount)
