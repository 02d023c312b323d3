from runlane import App, Context, Permanent

app = App()


@app.task
async def refund(ctx: Context, amount: int, reason: str = "damaged") -> dict:
    verdict = await ctx.approval("refund", {"amount": amount, "reason": reason})
    await ctx.wait_for("paid")
    return {"paid": amount, "by": verdict.by}


@app.task
async def broken(ctx: Context) -> None:
    raise Permanent("It broke.")
