"""Receives one queue's messages from all of its channels.

A received message is invisible, and its channel gives nothing more to anyone, until it is acknowledged or reappears.
A long poll cannot be called off, since the broker would still answer it and hide messages for nobody. So polls belong
to the consumer, not to a call of `receive`, and what they bring waits for the next call or is handed back.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from runlane.relay.rocketmq.address import DEFAULT_QUEUE, Address
from runlane.relay.rocketmq.membership import EVERYTHING, RETRY_SECONDS, GroupMember
from runlane.relay.rocketmq.proxy import CALL_SECONDS
from runlane.relay.rocketmq.security import Security
from runlane.schemas.errors import InvalidInput, Unavailable

log = logging.getLogger("runlane.worker")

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
    broker: str


class Consumer(GroupMember):
    def __init__(
        self, address: Address, security: Security | None = None, queue: str = DEFAULT_QUEUE, invisible_for: float = 30
    ) -> None:
        if not SHORTEST_INVISIBILITY <= invisible_for <= LONGEST_INVISIBILITY:
            raise InvalidInput(f"invisible_for must be from 10 seconds to 12 hours, not {invisible_for!r}.")
        super().__init__(address, security, queue)
        self.invisible_for = invisible_for
        self._arrived: deque[Delivery] = deque()
        self._receivers = 0
        self._polls: Counter[tuple[str, str]] = Counter()
        """By client id and broker."""
        self._failing: set[str] = set()

    async def leave(self) -> None:
        await super().leave()
        await self._return_unwanted()

    async def receive(self, most: int = LARGEST_BATCH, *, wait: float = 5.0) -> list[Delivery]:
        """Up to `most` messages, as soon as there are any; none after `wait` seconds or a `leave`. Safe to cancel.

        In an outage it waits just as long before it raises `Unavailable`, so a loop around it needs no backoff.
        """
        most = min(most, LARGEST_BATCH)
        self._want()
        self._receivers += 1
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    while self._wanted:
                        if taken := self._take(most):
                            return taken
                        self._start_polls(most)
                        self._changed.clear()
                        await self._changed.wait()
                    return []
        finally:
            self._receivers -= 1
        if fault := self._fault():
            raise fault.with_traceback(None)
        return []

    async def acknowledge(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        """End these messages, in one request. Gives those that were not ended, and will therefore come again.

        The broker ignores, with an OK, a handle from before its restart: such a message comes again too.
        """
        if not deliveries:
            return []
        entries = [_reference(delivery) for delivery in deliveries]
        allow = ("MULTIPLE_RESULTS", "INVALID_RECEIPT_HANDLE")
        reply = await self._call_in_group("AckMessage", allow=allow, entries=entries)
        ended = {(e.message_id, e.receipt_handle) for e in reply.entries if self._code(e.status) == "OK"}
        for entry in () if ended else reply.entries:
            self._check(entry.status, self.queue, allow)
        sent = zip(deliveries, entries, strict=True)
        return [delivery for delivery, entry in sent if (entry["message_id"], entry["receipt_handle"]) not in ended]

    async def extend(self, delivery: Delivery, seconds: float | None = None) -> bool:
        """Make it reappear `seconds` from now, by default `invisible_for`. False if it had already."""
        seconds = self.invisible_for if seconds is None else seconds
        asked = time.monotonic()
        fields = {"invisible_duration": timedelta(seconds=seconds), **_reference(delivery)}
        reply = await self._call_in_group("ChangeInvisibleDuration", allow=("INVALID_RECEIPT_HANDLE",), **fields)
        if self._code(reply.status) != "OK":
            return False
        delivery.handle, delivery.invisible_until = reply.receipt_handle, asked + seconds
        return True

    async def hand_back(self, deliveries: Sequence[Delivery], *, after: float = 0.0) -> None:
        """Let any consumer have these in `after` seconds. In an outage, they reappear when their time is up."""

        async def release(delivery: Delivery) -> None:
            with contextlib.suppress(Unavailable):
                await self.extend(delivery, after)

        await asyncio.gather(*map(release, deliveries))

    def _take(self, most: int) -> list[Delivery]:
        taken: list[Delivery] = []
        while self._arrived and len(taken) < most:
            if (delivery := self._arrived.popleft()).invisible_until > time.monotonic():
                taken.append(delivery)
        return taken

    def _start_polls(self, most: int) -> None:
        """A channel lives on one broker, so each broker is polled, once for every waiting `receive`."""
        for broker in self._brokers if self._introduced else ():
            if self._polls[key := (self._id, broker.broker.name)] < self._receivers:
                self._polls[key] += 1
                self._spawn(self._poll(broker, most, key))

    async def _poll(self, broker: Any, most: int, key: tuple[str, str]) -> None:
        id, name = key
        try:
            await self._fetch(broker, most)
            self._failing.discard(name)
        except Exception as fault:  # `receive` raises it, be it an outage or a bug
            if id == self._id:
                if len(self._brokers) > 1 and name not in self._failing:
                    log.warning("The broker %s fails for the queue %s. %s", name, self.queue, fault)
                self._failing.add(name)
                self._faults[name] = fault
                self._renewal_due.set()
                await asyncio.sleep(RETRY_SECONDS)
                self._faults.pop(name, None)
        finally:
            self._polls -= Counter([key])
            self._changed.set()
        await self._return_unwanted()

    async def _fetch(self, broker: Any, most: int) -> None:
        request = self._protocol.requests["ReceiveMessage"](
            group=self._group,
            message_queue=broker,
            filter_expression=EVERYTHING,
            batch_size=most,
            invisible_duration=timedelta(seconds=self.invisible_for),
            long_polling_timeout={"seconds": _POLL_SECONDS},
        )
        with self._translated(self.queue):
            parts = [it async for it in self._start("ReceiveMessage", request, timeout=_POLL_SECONDS + CALL_SECONDS)]
        messages = [part.message for part in parts if part.HasField("message")]
        for part in parts:
            if part.HasField("status") and not messages:
                self._check(part.status, self.queue, ("MESSAGE_NOT_FOUND",))
        until, name = time.monotonic() + self.invisible_for, broker.broker.name
        for message in messages:
            facts = message.system_properties
            self._arrived.append(
                Delivery(facts.lite_topic, message.body, facts.message_id, until, facts.receipt_handle, name)
            )
        if messages:
            self._was_given(name)

    async def _return_unwanted(self) -> None:
        if self._arrived and not self._wanted:
            await self.hand_back(self._take(len(self._arrived)))


def _reference(delivery: Delivery) -> dict[str, str]:
    return {"message_id": delivery.message_id, "receipt_handle": delivery.handle, "lite_topic": delivery.channel}
