"""Receives one queue's messages from all of its channels.

A received message is invisible, and its channel gives nothing more to anyone, until it is acknowledged or reappears.
A long poll cannot be called off, since the broker would still answer it and hide messages for nobody. So polls belong
to the consumer, not to a call of `receive`, and what they bring waits for the next call or is handed back.
"""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self

from runlane.relay.rocketmq.address import DEFAULT_QUEUE, Address
from runlane.relay.rocketmq.membership import EVERYTHING, RETRY_SECONDS, Membership
from runlane.relay.rocketmq.proxy import CALL_SECONDS, Proxy
from runlane.relay.rocketmq.security import Security
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput, Unavailable

# The proxy's limits.
LARGEST_BATCH = 32
SHORTEST_INVISIBILITY, LONGEST_INVISIBILITY = 10.0, 12 * 3600.0
_POLL_SECONDS = 5


@dataclass(eq=False, slots=True)
class Delivery:
    channel: str
    body: bytes = field(repr=False)
    message_id: str
    invisible_until: float
    """About when it reappears, by `time.monotonic`."""
    handle: str = field(repr=False)


class Consumer:
    """Joins on first use, and from then on rejoins by itself after any outage. Its methods may run concurrently."""

    def __init__(
        self,
        address: Address,
        security: Security | None = None,
        *,
        queue: str = DEFAULT_QUEUE,
        invisible_for: float = 30.0,
    ) -> None:
        self.queue = queue
        self.invisible_for = _invisibility(invisible_for, "invisible_for", least=SHORTEST_INVISIBILITY)
        self._proxy = Proxy(address, security)
        self._changed = asyncio.Event()
        self._member = Membership(self._proxy, queue, self._changed.set)
        self._arrived: deque[Delivery] = deque()
        self._receivers = 0
        self._polls: Counter[str] = Counter()
        self._faults: dict[str, Exception] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def subscribed(self) -> bool:
        """Whether, as far as it knows, a message sent now could be given to it."""
        return self._member.subscribed

    async def join(self) -> None:
        """Subscribe now, or raise `Unavailable` with the reason and go on trying in the background."""
        self._want()
        await self._member.renew()

    async def leave(self) -> None:
        """Be offered no channels until the next `join` or `receive`. Messages stay invisible. Never raises.

        What is sent while no consumer at all is subscribed comes about 5 s after one subscribes: a constant in the
        broker. So leave when full for a while, not whenever full.
        """
        await self._member.leave()
        await self._return_unwanted()

    async def receive(self, most: int = LARGEST_BATCH, *, wait: float = 5.0) -> list[Delivery]:
        """Up to `most` messages, as soon as there are any; none after `wait` seconds or a `leave`. Safe to cancel.

        In an outage it waits just as long before it raises `Unavailable`, so a loop around it needs no backoff.
        """
        most = min(checks.integer(most, "most", least=1), LARGEST_BATCH)
        wait = checks.seconds(wait, "wait")
        self._want()
        self._receivers += 1
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    while self._member.wanted:
                        if taken := self._take(most):
                            return taken
                        self._start_polls(most)
                        self._changed.clear()
                        await self._changed.wait()
                    return []
        finally:
            self._receivers -= 1
        if fault := self._member.outage or next(iter(self._faults.values()), None):
            raise fault.with_traceback(None)
        return []

    async def acknowledge(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        """End these messages, in one request. Gives those that were not ended, and will therefore come again.

        The broker ignores, with an OK, a handle from before its restart: such a message comes again too.
        """
        if not deliveries:
            return []
        self._member.note_activity()
        entries = [_reference(delivery) for delivery in deliveries]
        allow = ("MULTIPLE_RESULTS", "INVALID_RECEIPT_HANDLE")
        reply = await self._call("AckMessage", allow, entries=entries)
        ended = {(e.message_id, e.receipt_handle) for e in reply.entries if self._proxy.code(e.status) == "OK"}
        for entry in () if ended else reply.entries:
            self._proxy.check(entry.status, self.queue, allow)
        return [
            delivery
            for delivery, sent in zip(deliveries, entries, strict=True)
            if (sent["message_id"], sent["receipt_handle"]) not in ended
        ]

    async def extend(self, delivery: Delivery, seconds: float | None = None) -> bool:
        """Make it reappear `seconds` from now, by default `invisible_for`. False if it had already."""
        seconds = self.invisible_for if seconds is None else _invisibility(seconds, "seconds", least=0)
        self._member.note_activity()
        asked = time.monotonic()
        fields = {"invisible_duration": timedelta(seconds=seconds), **_reference(delivery)}
        reply = await self._call("ChangeInvisibleDuration", ("INVALID_RECEIPT_HANDLE",), **fields)
        if self._proxy.code(reply.status) != "OK":
            return False
        delivery.handle, delivery.invisible_until = reply.receipt_handle, asked + seconds
        return True

    async def hand_back(self, deliveries: Sequence[Delivery], *, after: float = 0.0) -> None:
        """Let any consumer have these in `after` seconds. In an outage, they reappear when their time is up."""

        async def release(delivery: Delivery) -> None:
            with contextlib.suppress(Unavailable):
                await self.extend(delivery, after)

        await asyncio.gather(*map(release, deliveries))

    async def close(self) -> None:
        """Leave the group. Messages that `receive` gave out stay invisible: acknowledge or hand them back first."""
        if self._closed:
            return
        self._closed = True
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2):
                    await self.leave()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._member.close()
            await self._proxy.close()

    def _want(self) -> None:
        if self._closed:
            raise Unavailable(f"This consumer of queue {self.queue!r} is closed.")
        self._member.want()

    def _take(self, most: int) -> list[Delivery]:
        taken: list[Delivery] = []
        while self._arrived and len(taken) < most:
            if (delivery := self._arrived.popleft()).invisible_until > time.monotonic():
                taken.append(delivery)
        return taken

    def _start_polls(self, most: int) -> None:
        """A channel lives on one broker, so each broker is polled, once for every waiting `receive`."""
        for broker in self._member.brokers if self._member.introduced else ():
            if self._polls[broker.broker.name] < self._receivers:
                self._polls[broker.broker.name] += 1
                self._spawn(self._poll(broker, most))

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _poll(self, broker: Any, most: int) -> None:
        name = broker.broker.name
        try:
            messages = await self._proxy.receive(
                self.queue,
                _POLL_SECONDS + CALL_SECONDS,
                group=self._member.group,
                message_queue=broker,
                filter_expression=EVERYTHING,
                batch_size=most,
                invisible_duration=timedelta(seconds=self.invisible_for),
                long_polling_timeout={"seconds": _POLL_SECONDS},
            )
            self._keep(messages)
        except Exception as fault:  # `receive` raises it, be it an outage or a bug
            self._faults[name] = fault
            self._member.doubt()
            await asyncio.sleep(RETRY_SECONDS)
            self._faults.pop(name, None)
        finally:
            self._polls[name] -= 1
            self._changed.set()
        await self._return_unwanted()

    def _keep(self, messages: list[Any]) -> None:
        invisible_until = time.monotonic() + self.invisible_for
        for message in messages:
            facts = message.system_properties
            self._arrived.append(
                Delivery(facts.lite_topic, message.body, facts.message_id, invisible_until, facts.receipt_handle)
            )
        if messages:
            self._member.note_activity()

    async def _return_unwanted(self) -> None:
        if self._arrived and not self._member.wanted:
            await self.hand_back(self._take(len(self._arrived)))

    async def _call(self, method: str, allow: tuple[str, ...], **fields: Any) -> Any:
        member = self._member
        return await self._proxy.call(method, self.queue, allow=allow, group=member.group, topic=member.topic, **fields)


def _reference(delivery: Delivery) -> dict[str, str]:
    return {"message_id": delivery.message_id, "receipt_handle": delivery.handle, "lite_topic": delivery.channel}


def _invisibility(value: float, name: str, *, least: float) -> float:
    if least <= (seconds := checks.seconds(value, name)) <= LONGEST_INVISIBILITY:
        return seconds
    raise InvalidInput(f"{name} must be from {least:g} seconds to 12 hours, not {value!r}.")
