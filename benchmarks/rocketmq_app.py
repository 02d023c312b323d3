"""The worker's app in the RocketMQ benchmark, kept apart so that its memory holds none of the harness."""

from runlane import App, Context

app = App()


@app.task
async def nothing(ctx: Context) -> None:
    pass
