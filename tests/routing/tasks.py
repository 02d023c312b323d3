"""For real worker processes."""

from runlane import App
from tests.routing.support import ask, chat, tool_round
from tests.support.diary import Diary
from tests.support.waiting import until

app = App()


@app.task
async def converse(ctx):
    return [await ctx.route("chat", chat("Go"), ask), await ctx.route("chat", chat("Go", *tool_round()), second)]


def second(model):
    Diary().note("second")
    until(lambda: Diary().is_open("second"))
    return ask(model)
