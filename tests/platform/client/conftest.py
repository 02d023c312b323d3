"""Every test here that takes `connect` or `either` runs once for each client."""

import asyncio
import inspect
from contextlib import ExitStack

import pytest

from runlane import AsyncClient, Client
from tests.platform.operations.shop import shop  # noqa: F401
from tests.support.reused import reused_url, url  # noqa: F401


class Awaited:
    """An `AsyncClient`, called as if it were a `Client`."""

    def __init__(self, address, runner):
        self._client, self._run = AsyncClient(address), runner.run

    def __getattr__(self, name):
        method = getattr(self._client, name)
        if inspect.isasyncgenfunction(method):
            return lambda *args, **options: self._iterate(method(*args, **options))
        return lambda *args, **options: self._run(method(*args, **options))

    def _iterate(self, stream):
        async def following():
            return await anext(stream, stream)

        while (item := self._run(following())) is not stream:
            yield item


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture(params=["Client", "AsyncClient"])
def connect(request, runner):
    with ExitStack() as clients:

        def connect(address):
            client = Client(address) if request.param == "Client" else Awaited(address, runner)
            clients.callback(client.close)
            return client

        yield connect


@pytest.fixture
def either(url, connect):  # noqa: F811
    return connect(url)
