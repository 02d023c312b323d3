"""Runs the application on uvicorn, as one of a process's services."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from runlane.ledger.connections.database import Locate
from runlane.platform.listening import listen, url_of
from runlane.server.app import create_app

_GRACE_SECONDS = 5


class Server:
    """Listens from the moment that it is made, so a request sent after `url` is printed is never refused."""

    def __init__(self, locate: Locate, host: str = "127.0.0.1", port: int = 0) -> None:
        self.app = create_app(locate)
        self._listener = listen(host, port)
        self.url = url_of(host, self._listener)

    async def run(self) -> None:
        """Until cancelled. Waits and streams then end at once, and other requests get a few seconds to finish."""
        config = uvicorn.Config(
            self.app,
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        server = _WithoutSignals(config)
        serving = asyncio.create_task(server.serve([self._listener]))
        try:
            await asyncio.shield(serving)
        finally:
            self.app.state.watch.close()
            server.should_exit = True
            await serving
            self.app.state.database.close()


class _WithoutSignals(uvicorn.Server):
    """The process has its own handlers, which stop its worker first."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
