"""Whatever `app.task` accepts runs, also with postponed annotations and the context under another name."""

from __future__ import annotations

from decimal import Decimal
from functools import partial, wraps

import pytest

from runlane import Context as Ctx
from runlane import SyncContext as Blocking


async def function(ctx: Ctx, amount: Decimal, factor: int = 2) -> Decimal:
    return await ctx.step("scale", lambda: amount * factor)


def plain(ctx: Blocking, amount: Decimal) -> Decimal:
    return ctx.step("scale", lambda: amount * 2)


class Scaler:
    async def __call__(self, ctx: Ctx, amount: Decimal) -> Decimal:
        return await function(ctx, amount)

    def method(self, ctx: Blocking, amount: Decimal) -> Decimal:
        return plain(ctx, amount)


def logged(handler):
    @wraps(handler)
    def wrapper(*args, **kwargs):
        return handler(*args, **kwargs)

    return wrapper


CALLABLES = {
    "function": function,
    "plain": plain,
    "partial": partial(function, factor=2),
    "object": Scaler(),
    "method": Scaler().method,
    "decorated": logged(function),
    "lambda": lambda ctx, amount: function(ctx, amount),
}


@pytest.mark.parametrize("handler", CALLABLES.values(), ids=CALLABLES)
def test_any_callable_runs(app, box, handler):
    app.task(name="job")(handler)
    task = box.run("job", {"amount": Decimal("19.90")})
    assert (task.result, task.error) == ("39.80", None)
