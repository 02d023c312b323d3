"""Keeps a consumer known to the proxy and the brokers, which forget it when they restart."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

from runlane.relay.rocketmq.proxy import Proxy
from runlane.schemas.errors import Unavailable

EVERYTHING = {"type": "TAG", "expression": "*"}
RENEW_SECONDS = 5.0
RETRY_SECONDS = 0.5
# A broker takes a consumer that it has given nothing for 35 s for a stuck one, and then shuns it for 10 s, unless it
# has given it nothing since it subscribed. So a consumer that falls idle subscribes afresh, once.
IDLE_SECONDS = 20.0

_CLIENT_TYPE = "LITE_PUSH_CONSUMER"  # the only type to which the proxy gives Lite messages


class Membership:
    def __init__(self, proxy: Proxy, queue: str, on_change: Callable[[], None]) -> None:
        self.topic = {"name": proxy.address.topic_for(queue)}
        self.group = {"name": proxy.address.group_for(queue)}
        self.wanted = False
        self.brokers: list[Any] = []
        self.outage: Unavailable | None = None
        self._proxy, self._queue, self._on_change = proxy, queue, on_change
        self._subscribed = self._confirmed = False
        self._last_active: float | None = None
        self._lock = asyncio.Lock()  # a renewal must not overtake a leave
        self._due = asyncio.Event()
        self._stream: asyncio.Task[None] | None = None
        self._renewer: asyncio.Task[None] | None = None

    @property
    def introduced(self) -> bool:
        return self._stream is not None and not self._stream.done()

    @property
    def subscribed(self) -> bool:
        return self.wanted and self._confirmed and self.introduced and self.outage is None

    def want(self) -> None:
        """Subscribe in the background, and stay subscribed."""
        if self._renewer is None:
            self._renewer = asyncio.create_task(self._keep_renewing(), name=f"runlane-rocketmq-{self._queue}")
        elif self._renewer.done():
            self._renewer.result()  # a bug in it is raised here
        if not self.wanted:
            self.wanted = True
            self._due.set()

    def note_activity(self) -> None:
        self._last_active = time.monotonic()

    def doubt(self) -> None:
        self._due.set()

    async def renew(self) -> None:
        async with self._lock:
            try:
                await self._renew()
            except Unavailable as outage:
                self.outage = outage
                raise
            else:
                self.outage = None
            finally:
                self._on_change()

    async def leave(self) -> None:
        self.wanted = False
        self._on_change()
        async with self._lock:
            try:
                if self._subscribed and not self.wanted:
                    await self._unsubscribe()
            except Unavailable:
                self.doubt()

    async def close(self) -> None:
        self.wanted = False
        await _end(self._renewer)
        if self.introduced:
            with contextlib.suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(2):
                    await self.leave()
                    await self._proxy.call("NotifyClientTermination", self._queue, group=self.group)
        await _end(self._stream)

    async def _keep_renewing(self) -> None:
        while True:
            self._due.clear()
            with contextlib.suppress(Unavailable):
                await self.renew()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS if self.outage else RENEW_SECONDS):
                    await self._due.wait()
            if self.outage:
                await asyncio.sleep(RETRY_SECONDS / 2)  # each failed stream makes the next renewal due at once

    async def _renew(self) -> None:
        self.brokers = await self._proxy.route(self._queue)
        if not (self.introduced and await self._is_known()):
            await self._introduce()
        idle = self._last_active is not None and time.monotonic() - self._last_active > IDLE_SECONDS
        if self._subscribed and (idle or not self.wanted):
            await self._unsubscribe()
        if self.wanted:
            self._subscribed = True  # a call that fails may have reached some brokers
            await self._subscription("COMPLETE_ADD")
            self._confirmed = True

    async def _is_known(self) -> bool:
        fields: dict[str, Any] = {"group": self.group, "client_type": _CLIENT_TYPE}
        reply = await self._proxy.call("Heartbeat", self._queue, allow=("UNRECOGNIZED_CLIENT_TYPE",), **fields)
        return self._proxy.code(reply.status) == "OK"

    async def _introduce(self) -> None:
        await _end(self._stream)
        subscription = {"group": self.group, "subscriptions": [{"topic": self.topic, "expression": EVERYTHING}]}
        settings = {"client_type": _CLIENT_TYPE, "access_point": self._proxy.endpoints, "subscription": subscription}
        stream = await self._proxy.introduce(self._queue, settings)
        self._stream = asyncio.create_task(self._proxy.drain(stream))
        self._stream.add_done_callback(lambda task: stream.cancel() if task.cancelled() else self.doubt())

    async def _unsubscribe(self) -> None:
        self._confirmed = False
        await self._subscription("COMPLETE_REMOVE")
        self._subscribed, self._last_active = False, None

    async def _subscription(self, action: str) -> None:
        await self._proxy.call("SyncLiteSubscription", self._queue, action=action, topic=self.topic, group=self.group)


async def _end(task: asyncio.Task[None] | None) -> None:
    if task is not None:
        task.cancel()
        await asyncio.wait([task])
