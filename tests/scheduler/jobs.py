from runlane import App
from tests.support.diary import Diary

app = App()
declaring = App()


@app.task
async def job(ctx, **args):
    Diary().note("ran", ctx, slot=ctx.scheduled_fire_time.isoformat())


@declaring.schedule(cron="* * * * * *", args={"team": "ops"})
async def beat(ctx, team: str):
    Diary().note("beat", ctx, team=team)
