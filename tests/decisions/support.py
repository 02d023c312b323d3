"""A loopback HTTP server whose behaviour a test sets, and short ways to declare a point."""

import asyncio
import contextlib
import json
import socket
from dataclasses import dataclass

import uvicorn

from runlane.decisions import Choice, Noul, Score

SAFE = Noul("Is this refund safe?")
OWNER = Choice("Who should take this?", {"infra": "machines", "app": "program bugs", "billing": None})
URGENCY = Score("How urgent is it?", ["next week", "today", "now"])


@dataclass
class Raw:
    body: bytes = b"{}"
    status: int = 200
    headers: str = ""


def answering(*shares, model="jev-1.14.0", **extra):
    """Gives each question's keys these probabilities, and a Noul the first."""

    def answer(question):
        if question["type"] == "noul":
            return {"type": "noul", "noul": shares[0]}
        keys = question["criteria"] if question["type"] == "choice" else map(str, range(len(question["criteria"])))
        return {"type": question["type"], "probabilities": dict(zip(keys, shares, strict=True))}

    return lambda body: {"model": model, "answers": {n: answer(q) for n, q in body["questions"].items()}, **extra}


class Server:
    """`reply` is a JSON value, a `Raw`, or a function of the request. It is held back while `released` is clear."""

    def __init__(self):
        self.reply = answering(0.95)
        self.requests, self.heads = [], []
        self.released = asyncio.Event()
        self.released.set()
        self._handlers = set()

    async def start(self):
        self._server = await asyncio.start_server(self._handle, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def stop(self):
        self._server.close()
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers)

    async def _handle(self, reader, writer):
        self._handlers.add(asyncio.current_task())
        with contextlib.suppress(ConnectionError, EOFError, asyncio.CancelledError), contextlib.closing(writer):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            head = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            body = json.loads(await reader.readexactly(int(head["content-length"])))
            self.heads.append(head | {"request": first})
            self.requests.append(body)
            await self.released.wait()
            reply = self.reply(body) if callable(self.reply) else self.reply
            raw = reply if isinstance(reply, Raw) else Raw(json.dumps(reply).encode())
            start = f"HTTP/1.1 {raw.status} X\r\nContent-Type: application/json\r\nConnection: close\r\n{raw.headers}"
            writer.write(f"{start}Content-Length: {len(raw.body)}\r\n\r\n".encode() + raw.body)
            await writer.drain()


@contextlib.contextmanager
def down():
    """The URL of a port that this test holds and does not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextlib.asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off"))
        running = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await running


def section(provider, /, **point):
    point = {"provider": "it", "mode": "enforce", "on_error": "open", "timeout_ms": 20_000} | point
    return {"providers": {"it": provider}, "points": {"p": point}}


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)
