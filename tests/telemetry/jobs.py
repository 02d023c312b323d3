"""For real worker processes."""

import logging

from runlane import App, Retry
from runlane.decisions import Noul

app = App()


def answer(model):
    model.used(20, 10)
    return "private answer"


@app.task
async def refund(ctx, card: str):
    await ctx.step("load", lambda: card)
    await ctx.decide("safe", Noul("Is it safe?"), {"card": card}, baseline=True)
    await ctx.route("chat", [{"role": "user", "content": "private question"}], answer)
    await ctx.approval("pay", {"card": card})
    await ctx.effect("pay", lambda: card)
    await ctx.spawn(receipt, {"card": card})
    return card


@app.task(retry=Retry(attempts=1))
def receipt(ctx, card: str = ""):
    ctx.step("mail", logging.getLogger("shop").warning, "Mailing\nit")
    raise ValueError(card)
