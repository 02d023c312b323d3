from tests.decisions.support import SAFE
from tests.decisions.tasks import MUTE, NO, declare


def test_a_replay_takes_the_same_branch_after_the_point_is_switched_on(app, box):
    @app.task
    def job(ctx):
        before = ctx.decide("p", SAFE, {}, baseline=True)
        ctx.wait_for("go")
        return [before.value, before.status, ctx.decide("p", SAFE, {}, baseline=True).value]

    task = box.run(job)
    declare(box.client, NO)
    box.client.signal(task.id, "go")
    assert box.finish(task.id).result == [True, "skipped", False]


def test_review_asks_a_person(app, box):
    @app.task
    async def job(ctx):
        made = await ctx.decide("p", SAFE, {}, baseline=True)
        return [made.value, made.source]

    declare(box.client, MUTE, on_error="review")
    task = box.run(job)
    box.client.approve(box.client.approvals()[0].id, by="finance-lead")
    assert box.finish(task.id).result == [True, "review"]
