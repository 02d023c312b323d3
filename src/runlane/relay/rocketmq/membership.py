"""Keeps a consumer known to the proxy and the brokers, which forget it when they restart."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from runlane.relay.rocketmq import errors
from runlane.relay.rocketmq.address import Address
from runlane.relay.rocketmq.proxy import CALL_SECONDS, ProxyClient, new_id
from runlane.relay.rocketmq.security import Security
from runlane.schemas.errors import Unavailable

EVERYTHING = {"type": "TAG", "expression": "*"}
RENEW_SECONDS = 5.0
RETRY_SECONDS = 0.5
# A broker shuns a client id for 10 s if it has given it nothing for 35 s, or for 10 s when a message is waiting. It
# counts from the last channel that it offered to that id, even an empty one. So a consumer takes a new id before then.
_IDLE_SECONDS, _UNUSED_SECONDS = 8.0, 28.0
_HASTY_SECONDS = 0.25

_CLIENT_TYPE = "LITE_PUSH_CONSUMER"  # the only type to which the proxy gives Lite messages


class GroupMember(ProxyClient):
    """Joins on first use, and from then on rejoins by itself after any outage. Its methods may run concurrently."""

    def __init__(self, address: Address, security: Security | None, queue: str) -> None:
        super().__init__(address, security)
        self.queue = queue
        self._topic = self._resource(address.topic_for(queue))
        self._group = self._resource(address.group_for(queue))
        self._brokers: list[Any] = []
        self._outage: Unavailable | None = None
        self._wanted = self._maybe_subscribed = self._confirmed = self._closing = False
        self._faults: dict[str, Exception] = {}
        """Why each broker's last poll failed."""
        self._lacks_a_broker = self._shunned = False
        self._new_id_due: dict[str, float] = {}
        self._subscribed_at = 0.0
        self._lock = asyncio.Lock()  # a renewal must not overtake a leave
        self._changed, self._renewal_due = asyncio.Event(), asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stream: asyncio.Task[None] | None = None
        self._renewer: asyncio.Task[None] | None = None

    @property
    def subscribed(self) -> bool:
        """Whether, as far as it knows, a message sent now could be given to it."""
        return self._wanted and self._confirmed and self._introduced and self._fault() is None

    def _fault(self) -> Exception | None:
        """Why no broker at all can be heard."""
        faults = [self._faults.get(part.broker.name) for part in self._brokers]
        return self._outage or (faults[0] if faults and all(faults) else None)

    @property
    def _introduced(self) -> bool:
        return self._stream is not None and not self._stream.done()

    async def join(self) -> None:
        """Subscribe now, or raise `Unavailable` with the reason and go on trying in the background."""
        self._want()
        await self._renew()

    def suspect_shunning(self) -> None:
        """Take a new id, unless this one is too new to have been shunned."""
        if self.subscribed and time.monotonic() - self._subscribed_at > _IDLE_SECONDS:
            self._shunned = True
            self._renewal_due.set()

    async def is_balanced_by_request(self) -> bool:
        """Whether its calls reach several proxies. Only the one that has its stream can give it messages."""
        await self._introduce()
        return not all([await self._is_known() for _ in range(12)])

    async def leave(self) -> None:
        """Be offered no channels until the next `join` or `receive`. Messages stay invisible. Never raises.

        What is sent while no consumer at all is subscribed comes about 5 s after one subscribes: a constant in the
        broker. So leave when full for a while, not whenever full.
        """
        self._wanted = False
        self._changed.set()
        async with self._lock:
            try:
                if self._maybe_subscribed and not self._wanted:
                    await self._unsubscribe()
            except Unavailable:
                self._renewal_due.set()

    async def close(self) -> None:
        """Leave the group. Messages that `receive` gave out stay invisible: acknowledge or hand them back first."""
        if self._closing:
            return
        self._closing = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(2):
                    await self.leave()
        finally:
            await _end(*self._tasks)
            if self._introduced:
                with suppress(Unavailable, TimeoutError):
                    async with asyncio.timeout(2):
                        await self.leave()  # again, since a renewal may have held the first one up
                        await self._call("NotifyClientTermination", self.queue, group=self._group)
            await _end(self._stream)
            await super().close()

    def _want(self) -> None:
        """Subscribe in the background, and stay subscribed."""
        if self._closing:
            raise Unavailable(f"This consumer of queue {self.queue!r} is closed.")
        self._renewer = self._renewer or self._spawn(self._keep_renewing())
        if self._renewer.done():
            self._renewer.result()  # a bug in it is raised here
        if not self._wanted:
            self._wanted = True
            self._renewal_due.set()

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work, name=f"runlane-rocketmq-{self.queue}"))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _keep_renewing(self) -> None:
        while True:
            self._renewal_due.clear()
            with suppress(Unavailable):
                await self._renew()
            pause = RETRY_SECONDS if self._outage else min(RENEW_SECONDS, max(self._id_lasts(), RETRY_SECONDS))
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._renewal_due.wait()
            if self._outage:
                await asyncio.sleep(RETRY_SECONDS / 2)  # each failed stream makes the next renewal due at once

    async def _renew(self) -> None:
        async with self._lock:
            try:
                self._brokers = list({part.broker.name: part for part in await self._route(self.queue)}.values())
                if not (self._introduced and await self._is_known()):
                    await self._introduce()
                if not self._wanted:
                    if self._maybe_subscribed:
                        await self._unsubscribe()
                elif self._confirmed and (self._shunned or self._id_lasts() <= 0):
                    await self._change_id()
                else:
                    await self._subscribe()
                self._outage = None
            except Unavailable as outage:
                # The proxy asks any one broker about the group, and refuses for a while if that one lacks it.
                if isinstance(outage, errors.NotProvisioned) and self._confirmed and len(self._brokers) > 1:
                    self._lacks_a_broker, self._outage = True, None
                    return
                self._outage = outage
                raise
            finally:
                self._changed.set()

    def _id_lasts(self) -> float:
        if not self._confirmed or self._lacks_a_broker:  # which would keep the old id, and offer channels to it
            return RENEW_SECONDS
        unused = self._subscribed_at + _UNUSED_SECONDS
        due = (self._new_id_due.get(part.broker.name, unused) for part in self._brokers)
        return min(due, default=unused) - time.monotonic()

    def _was_given(self, broker: str) -> None:
        self._new_id_due[broker] = time.monotonic() + _IDLE_SECONDS

    async def _change_id(self) -> None:
        """The new one subscribes first, so that the group is never empty."""
        old_id, old_stream = self._id, self._stream
        self._stream, self._id = await self._open_stream(id := new_id()), id
        self._shunned, self._new_id_due, self._subscribed_at = False, {}, time.monotonic()
        self._changed.set()
        try:
            with suppress(TimeoutError):  # nothing polls for the old id now, so a frozen broker is not waited for
                await asyncio.wait_for(self._subscribe(), _HASTY_SECONDS)
            await self._sync("COMPLETE_REMOVE", old_id)
            await self._call("NotifyClientTermination", self.queue, id=old_id, group=self._group)
        except Unavailable:
            self._confirmed = False
            raise
        finally:
            await _end(old_stream)

    async def _is_known(self) -> bool:
        allow = ("UNRECOGNIZED_CLIENT_TYPE",)
        reply = await self._call("Heartbeat", self.queue, allow=allow, group=self._group, client_type=_CLIENT_TYPE)
        return self._code(reply.status) == "OK"

    async def _introduce(self) -> None:
        await _end(self._stream)
        self._stream = await self._open_stream(self._id)

    async def _open_stream(self, id: str) -> asyncio.Task[None]:
        """The proxy knows an id for as long as its telemetry stream stays open."""
        subscription = {"group": self._group, "subscriptions": [{"topic": self._topic, "expression": EVERYTHING}]}
        settings = {"client_type": _CLIENT_TYPE, "access_point": self._endpoints, "subscription": subscription}
        stream = self._start("Telemetry", id=id)
        try:
            with self._translated(self.queue):
                async with asyncio.timeout(CALL_SECONDS):
                    with suppress(asyncio.InvalidStateError):  # it has failed already, and reading says why
                        await stream.write(self._protocol.requests["Telemetry"](settings=settings))
                    reply = await stream.read()
            if reply is self._protocol.grpc.aio.EOF:
                raise errors.unreachable(self.address, self._security.tls, "UNAVAILABLE", "it closed the stream")
            self._check(reply.status, self.queue)
        except BaseException:
            stream.cancel()
            raise
        draining = asyncio.create_task(self._drain(stream))
        draining.add_done_callback(lambda _: stream.cancel())
        return draining

    async def _drain(self, stream: Any) -> None:
        """Nothing that the proxy asks on the stream is obeyed, such as to connect elsewhere."""
        with suppress(self._protocol.grpc.RpcError):
            while await stream.read() is not self._protocol.grpc.aio.EOF:
                pass
        self._renewal_due.set()

    async def _subscribe(self) -> None:
        self._maybe_subscribed = True  # a call that fails may have reached some brokers
        if not self._confirmed:
            self._new_id_due, self._subscribed_at = {}, time.monotonic()
        await self._sync("COMPLETE_ADD")
        self._confirmed = True

    async def _unsubscribe(self) -> None:
        self._confirmed = False
        await self._sync("COMPLETE_REMOVE")
        self._maybe_subscribed = self._lacks_a_broker

    async def _sync(self, action: str, id: str | None = None) -> None:
        """The proxy tells every broker at once, and fails if any does. A frozen one is waited for only once."""
        several = len(self._brokers) > 1
        try:
            async with asyncio.timeout(_HASTY_SECONDS if several and self._lacks_a_broker else None):
                await self._call_in_group("SyncLiteSubscription", action=action, id=id)
            self._lacks_a_broker = False
        except (errors.BrokerFailed, TimeoutError):
            if not several:
                raise
            self._lacks_a_broker = True

    async def _call_in_group(self, method: str, **fields: Any) -> Any:
        return await self._call(method, self.queue, group=self._group, topic=self._topic, **fields)


async def _end(*tasks: asyncio.Task[None] | None) -> None:
    for task in filter(None, tasks):
        task.cancel()
    await asyncio.gather(*filter(None, tasks), return_exceptions=True)
