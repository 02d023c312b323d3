"""Middleware that refuses an effect, before or after its function."""

from runlane import App, Middleware, NotPerformed, Permanent


def test_a_refusal_that_the_handler_caught_is_replayed(runlane_sandbox):
    class Guard(Middleware):
        async def effect(self, call, proceed):
            if call.name == "pay":
                raise Permanent("Not allowed.")
            await proceed()

    app, world = App(middleware=[Guard()]), []

    @app.task
    async def job(ctx):
        try:
            await ctx.effect("pay", world.append, "pay")
        except Permanent:
            await ctx.effect("note", world.append, "note")
        await ctx.sleep(60)

    assert (runlane_sandbox(app).run(job).state, world) == ("succeeded", ["note"])


def test_middleware_cannot_say_that_an_effect_which_returned_was_not_performed(runlane_sandbox):
    class Late(Middleware):
        async def effect(self, call, proceed):
            await proceed()
            raise NotPerformed

    app, world = App(middleware=[Late()]), []

    @app.task
    async def job(ctx):
        await ctx.effect("pay", world.append, "pay")

    assert (runlane_sandbox(app).run(job).state, world) == ("needs_review", ["pay"])
