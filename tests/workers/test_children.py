import asyncio
from datetime import timedelta

import pytest

from runlane import ChildFailed, Permanent, Retry


@pytest.fixture
def family(app):
    @app.task(retry=Retry(attempts=1))
    async def child(ctx, do):
        if do == "fail":
            raise Permanent("it broke")
        if do == "crash":
            raise OSError
        return await ctx.wait_for("go") if do == "wait" else do

    @app.task
    async def parent(ctx, children, need="all", options=None):
        spawned = [await ctx.spawn(child, {"do": do}, **options or {}) for do in children]
        return await ctx.join(spawned, need=need)

    return parent


def children_of(box, task):
    return box.client.tasks(parent_id=task.id)[::-1]


def test_children_are_made_once_and_give_their_results_in_the_order_given(box, family):
    task = box.run(family, {"children": ["wait", "b", "b"]}, tenant="acme", session="s", created_by="billing")
    box.client.signal(children_of(box, task)[0].id, "go", "a")

    assert box.finish(task.id).result == ["a", "b", "b"]
    assert [(c.tenant, c.session, c.created_by) for c in children_of(box, task)] == [("acme", None, "billing")] * 3


def test_a_thousand_children_can_be_spawned_together(app, box):
    @app.task
    async def double(ctx, n):
        return n * 2

    @app.task
    async def job(ctx):
        return await ctx.join(await asyncio.gather(*(ctx.spawn(double, {"n": n}) for n in range(1000))))

    assert box.run(job).result == list(range(0, 2000, 2))


def test_joining_no_children_gives_nothing(box, family):
    assert box.run(family, {"children": []}).result == []


@pytest.mark.parametrize("ending", ["failed", "dead_letter", "cancelled", "expired"])
def test_a_child_that_ends_badly_fails_a_join_of_all(box, family, ending):
    do = {"failed": "fail", "dead_letter": "crash"}.get(ending, "wait")
    task = box.client.enqueue(family, {"children": ["fine", do], "options": {"deadline": 3600}})
    box.drain()
    if ending == "cancelled":
        box.client.cancel(children_of(box, task)[1].id)
    box.advance(hours=1)

    task = box.finish(task.id)
    assert task.state == "failed"
    assert f"is {ending}" in task.error


@pytest.mark.parametrize(
    ("need", "children", "result"),
    [("first", ["fail", "wait", "a"], ["a"]), (2, ["a", "fail", "wait", "b"], ["a", "b"])],
)
def test_a_threshold_is_met_whatever_else_failed_and_the_rest_are_cancelled(box, family, need, children, result):
    task = box.run(family, {"children": children, "need": need})
    assert task.result == result
    assert children_of(box, task)[children.index("wait")].state == "cancelled"


def test_a_threshold_fails_once_it_is_out_of_reach(box, family):
    task = box.run(family, {"children": ["fail", "wait", "fail"], "need": 2})
    assert task.state == "failed"
    assert "2 of 3 children had to succeed" in task.error


def test_a_failed_join_can_be_caught_and_is_replayed(app, box, family):
    @app.task
    async def job(ctx):
        try:
            return await ctx.join([await ctx.spawn("child", {"do": "fail"})])
        except ChildFailed:
            await ctx.sleep(1)
            return "made up for it"

    assert box.run(job).result == "made up for it"


def test_a_parent_retried_after_its_child_joins_afresh(box, family):
    task = box.run(family, {"children": ["wait"]})
    [child] = children_of(box, task)
    box.client.cancel(child.id)
    assert box.finish(task.id).state == "failed"

    box.client.retry(child.id)
    box.client.signal(child.id, "go", "mended")
    box.client.retry(task.id)
    assert box.finish(task.id).result == ["mended"]


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ({"options": {"session": "s"}}, "could deadlock"),
        ({"options": {"session": "another"}}, "could deadlock"),
        ({"options": {"tenant": "other"}}, "never crosses tenants"),
        ({"need": 2}, "only 1 children"),
        ({"need": 0}, "need must be"),
    ],
)
def test_a_join_that_could_hang_is_refused(box, family, args, complaint):
    task = box.run(family, {"children": ["a"], **args}, session="s")
    assert task.state == "failed"
    assert complaint in task.error


def test_only_a_tasks_own_children_can_be_joined(app, box):
    @app.task
    async def job(ctx):
        await ctx.join([ctx.task_id])

    assert "is not a child" in box.run(job).error


def test_cancel_and_deadline_pass_down_to_grandchildren(app, box, family):
    @app.task
    async def top(ctx):
        await ctx.join([await ctx.spawn(family, {"children": ["wait"]}, deadline=timedelta(days=9))])

    box.client.cancel(box.run(top).id)
    assert [task.state for task in box.client.tasks()] == ["cancelled"] * 3

    box.run(top, tenant="late", deadline=timedelta(hours=1))
    box.advance(hours=1)
    box.drain()
    assert [task.state for task in box.client.tasks(tenant="late")] == ["expired"] * 3
