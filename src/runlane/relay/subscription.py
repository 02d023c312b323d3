"""A worker's subscription to one queue. It keeps messages invisible while they are needed, and then ends them.

Extending a message changes its handle. So one loop does both, and never acknowledges a message while it extends it.
Each broker has its own loop, so that a frozen one holds up no other's channels.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from runlane.ledger.connections import wakeups
from runlane.relay.rocketmq import Consumer, Delivery
from runlane.schemas.errors import Unavailable

_BATCH = 256
_CHECK_SECONDS = 0.5


class Subscription:
    def __init__(self, consumer: Consumer, may_keep: Callable[[], bool], group: asyncio.TaskGroup) -> None:
        """While `may_keep` is false, messages are left to reappear."""
        self.consumer = consumer
        self.wanted = True
        self.changed = asyncio.Event()
        self.delivered_at = 0.0
        self.warned_at: float | None = None
        self._may_keep, self._group = may_keep, group
        self._holders: dict[str, Holder] = {}

    def holder(self, message: Delivery) -> "Holder":
        if (holder := self._holders.get(message.broker)) is None:
            holder = self._holders[message.broker] = Holder(self.consumer, self._may_keep)
            self._group.create_task(holder.serve())
        return holder

    async def close(self) -> None:
        """Acknowledges what is finished, and hands back the rest."""
        async with self.consumer:
            with suppress(TimeoutError):
                async with asyncio.timeout(3):
                    await self.consumer.leave()  # first, or its own poll would get what it hands back
                    await asyncio.gather(*(holder.close() for holder in self._holders.values()))


class Holder:
    """The messages that came from one broker."""

    def __init__(self, consumer: Consumer, may_keep: Callable[[], bool]) -> None:
        self.consumer = consumer
        self._may_keep = may_keep
        self._kept: set[Delivery] = set()
        self._finished: list[Delivery] = []
        self._unwanted: list[Delivery] = []
        self._due = asyncio.Event()

    def keep(self, message: Delivery) -> None:
        self._kept.add(message)

    def acknowledge(self, message: Delivery) -> None:
        self._kept.discard(message)
        self._finished.append(message)
        self._due.set()

    def hand_back(self, message: Delivery) -> None:
        self._kept.discard(message)
        self._unwanted.append(message)
        self._due.set()

    async def serve(self) -> None:
        next_check = 0.0
        while True:
            self._due.clear()
            try:
                await self._let_go()
                if time.monotonic() >= next_check and not await self._extend():
                    next_check = time.monotonic() + _CHECK_SECONDS
            except Unavailable:  # the receiving loop reports it
                self._finished = [message for message in self._finished if message.invisible_until > time.monotonic()]
                await asyncio.sleep(_CHECK_SECONDS)
                continue
            await wakeups.wait(self._due, at_most=next_check - time.monotonic())

    async def close(self) -> None:
        self._unwanted += self._kept
        with suppress(Unavailable):
            await self._let_go()

    async def _let_go(self) -> None:
        for _ in range(0, len(self._finished), _BATCH):
            batch = self._finished[:_BATCH]
            await self.consumer.acknowledge(batch)  # any that it does not end come again, as duplicates
            del self._finished[: len(batch)]
        if self._unwanted:
            unwanted, self._unwanted = self._unwanted, []
            await self.consumer.hand_back(unwanted)

    async def _extend(self) -> bool:
        """Extends a batch of the messages whose time is half over. Says whether there may be more."""
        if not self._may_keep():
            return False
        soon = time.monotonic() + self.consumer.invisible_for / 2
        due = list(islice((message for message in self._kept if message.invisible_until < soon), _BATCH))
        replies = await asyncio.gather(*map(self.consumer.extend, due), return_exceptions=True)
        # One that has reappeared cannot be hidden again. It is redelivered, and the ledger knows it as a duplicate.
        self._kept.difference_update(message for message, kept in zip(due, replies, strict=True) if kept is False)
        for reply in replies:
            if isinstance(reply, BaseException):
                raise reply
        return len(due) == _BATCH
