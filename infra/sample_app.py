"""What the compose file's workers run until they are given an app of your own."""

import socket

from runlane import App, Context

app = App()


@app.task
async def hello(ctx: Context, name: str = "world") -> str:
    return f"Hello, {name}, from {socket.gethostname()}."
