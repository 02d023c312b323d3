"""`with_args` at run time: what type checkers are told is true."""

from datetime import date

import pytest
from pydantic import BaseModel

from runlane import InvalidInput, NewTask, Permanent


class Refund(BaseModel):
    day: date


@pytest.fixture
def refund(app):
    @app.task(queue="money")
    async def refund(ctx, day: date, *, fails: bool = False) -> Refund:
        if fails:
            raise Permanent("no")
        return Refund(day=day)

    return refund


DAY = date(2030, 1, 2)


def test_wait_gives_the_handlers_own_type_and_an_id_gives_json(box, refund):
    task = box.client.enqueue(refund.with_args(DAY), key="once")
    failing = box.client.enqueue(refund.with_args(DAY, fails=True))
    assert (task.queue, task.result) == ("money", None)
    box.drain()
    assert box.client.wait(task).result == Refund(day=DAY)
    assert box.client.enqueue(refund.with_args(day=DAY), key="once").result == Refund(day=DAY)
    assert box.client.wait(task.id).result == {"day": "2030-01-02"}
    assert box.client.wait(failing).result is None


def test_children_and_batches_take_it(app, box, refund):
    @app.task
    def parent(ctx):
        return ctx.join([ctx.spawn(refund.with_args(DAY))]) == [Refund(day=DAY)]

    [id] = box.client.enqueue_many([NewTask(parent.with_args())])
    assert box.finish(id).result is True


def test_a_bound_method_has_it_too(app, box):
    class Shop:
        def double(self, ctx, n: int) -> int:
            return n * 2

    double = app.task(Shop().double)
    assert (double(None, 2), box.run(double.with_args(4)).result) == (4, 8)


def test_args_that_do_not_fit_or_would_be_dropped_are_refused(box, refund):
    for mistake in (
        lambda: refund.with_args(),
        lambda: refund.with_args(DAY, True),
        lambda: refund.with_args(DAY, fials=True),
        lambda: box.client.enqueue(refund.with_args(DAY), {"fails": True}),
        lambda: box.client.set_schedule("daily", refund.with_args(DAY), every=60),
    ):
        with pytest.raises(InvalidInput):
            mistake()
