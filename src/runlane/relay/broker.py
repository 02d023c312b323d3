"""A worker's end of the RocketMQ transport.

The worker tells the ledger on which queues it can receive, and relays publish only into such workers' free room. The
broker then gives each channel to any subscriber, so a full worker leaves a subscription while another has room.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from runlane.ledger.channels import channels
from runlane.ledger.connections import wakeups
from runlane.ledger.connections.database import AsyncDatabase, Locate
from runlane.ledger.runs.polls import Claimant
from runlane.relay import messages, rocketmq
from runlane.relay.rocketmq import Address, Consumer, Security
from runlane.relay.rocketmq.consumer import LARGEST_BATCH, SHORTEST_INVISIBILITY
from runlane.relay.subscription import Holder, Subscription
from runlane.relay.transport import Delivery
from runlane.schemas.errors import Unavailable

log = logging.getLogger("runlane.worker")

_LONGEST_INVISIBILITY = 30.0  # how long a dead worker's channels can stay shut
_FULL_SECONDS = 0.1  # a busy worker is full for a moment all the time
_DRY_SECONDS = 0.3
_SURPLUS_SECONDS = 2.0
_POLLS = 3  # at once, for each queue
_REVIEW_SECONDS = 0.1
_REPORT_SECONDS, _READY_SECONDS = 1.0, 5.0
_WARN_SECONDS = 30.0


@dataclass(eq=False, slots=True)
class _Received(Delivery):
    message: rocketmq.Delivery
    source: Subscription
    holder: Holder
    at: float


class BrokerTransport:
    def __init__(self, locate: Locate, address: Address, security: Security) -> None:
        self._address, self._security = address, security
        self._database = AsyncDatabase(locate, size=1)
        self._subscriptions: list[Subscription] = []
        self._waiting: deque[_Received] = deque()
        self._room = 0
        self._polled_at = self._had_room_at = time.monotonic()
        self._served_elsewhere: set[str] = set()
        self._report_due = asyncio.Event()
        self._wake: Callable[[], None] = lambda: None
        self._invisible_for = SHORTEST_INVISIBILITY

    async def serve(self, claimant: Claimant, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._invisible_for = min(max(claimant.lease, SHORTEST_INVISIBILITY), _LONGEST_INVISIBILITY)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._report(claimant.id))
                for queue in claimant.queues:
                    consumer = Consumer(self._address, self._security, queue=queue, invisible_for=self._invisible_for)
                    self._subscriptions.append(subscription := Subscription(consumer, self._is_polling, group))
                    for rank in range(_POLLS):
                        group.create_task(self._receive(subscription, rank))
                    group.create_task(self._review(subscription))
        finally:
            await asyncio.gather(self._withdraw(claimant.id), *(it.close() for it in self._subscriptions))

    def take(self, room: int) -> Sequence[Delivery]:
        taken = [self._waiting.popleft() for _ in range(min(room, len(self._waiting)))]
        was_full = self._is_full()
        self._polled_at = time.monotonic()
        if room or self._room:
            self._had_room_at = self._polled_at
        self._room = room - len(taken)
        if room:
            for subscription in self._subscriptions:
                subscription.wanted = True
                subscription.changed.set()
            if was_full:
                self._report_due.set()
        return taken

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        for received in cast(Sequence[_Received], deliveries):
            received.holder.acknowledge(received.message)
        self._wake()  # those that started no run have left their room free

    def _is_full(self) -> bool:
        return not self._room and time.monotonic() - self._had_room_at > _FULL_SECONDS

    def _is_polling(self) -> bool:
        """A worker that is cut off from the ledger loses its leases, and must not keep its successors' channels."""
        return time.monotonic() - self._polled_at < self._invisible_for

    async def _receive(self, subscription: Subscription, rank: int) -> None:
        """Each poll asks for the room that those of a lower rank leave."""
        consumer = subscription.consumer
        while True:
            free = self._room - len(self._waiting) - rank * LARGEST_BATCH
            # A full worker still polls for one, since the broker shuns a subscriber that leaves a channel unread.
            enough = free <= 0 and (rank or any(r.source is subscription for r in self._waiting))
            if enough or not subscription.wanted:
                subscription.changed.clear()
                await subscription.changed.wait()
                continue
            try:
                if not (rank or consumer.subscribed):
                    await consumer.join()
                    self._report_due.set()
                await self._admit(subscription, await consumer.receive(max(free, 1)))
            except Unavailable as outage:
                if subscription.warned_at is None or time.monotonic() - subscription.warned_at > _WARN_SECONDS:
                    subscription.warned_at = time.monotonic()
                    log.warning("The worker is waiting for the queue %s. %s", consumer.queue, outage)
                await asyncio.sleep(0.5)
            else:
                if subscription.warned_at is not None and consumer.subscribed:
                    subscription.warned_at = None
                    log.info("The worker has resumed for the queue %s.", consumer.queue)

    async def _admit(self, subscription: Subscription, arrived: Sequence[rocketmq.Delivery]) -> None:
        strays, now = {}, time.monotonic()
        for message in arrived:
            subscription.delivered_at = now
            if isinstance(found := messages.read(message.body), str):
                strays[message] = messages.record(message, subscription.consumer.queue, found)
            else:
                (holder := subscription.holder(message)).keep(message)
                self._waiting.append(_Received(found.task_id, found.attempt, message, subscription, holder, now))
        self._wake()
        if strays:
            await self._database.run(channels.set_aside(list(strays.values())))
            for message, record in strays.items():
                subscription.holder(message).acknowledge(message)
                if record["reason"] != channels.PROBE_REASON:
                    log.warning("The message %r was set aside. %r", record["message_id"], record["reason"])

    async def _review(self, subscription: Subscription) -> None:
        """Gives up channels that this worker cannot serve now."""
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            # The last subscriber stays however full it is: what is sent to an empty group comes 5 s late.
            yielding = self._is_full() and subscription.consumer.queue in self._served_elsewhere
            joined = subscription.wanted or subscription.consumer.subscribed  # a join can overtake a leave
            if joined and (yielding or not self._is_polling()):
                subscription.wanted = False
                await subscription.consumer.leave()
            too_early = time.monotonic() - (_SURPLUS_SECONDS if subscription.wanted else 0)
            for surplus in [r for r in self._waiting if r.source is subscription and r.at <= too_early]:
                self._waiting.remove(surplus)
                surplus.holder.hand_back(surplus.message)
                subscription.changed.set()

    async def _report(self, worker: str) -> None:
        reported: tuple[list[str], list[str]] = ([], [])
        reported_at = float("-inf")
        while True:
            self._report_due.clear()
            full = self._is_full()
            subscribed = [s for s in self._subscriptions if s.consumer.subscribed]
            ready = [s.consumer.queue for s in subscribed if not full]
            quiet = time.monotonic() - _DRY_SECONDS
            dry = [s.consumer.queue for s in subscribed if not full and s.delivered_at < quiet]
            # While it is full and subscribed, it asks each time whether another worker has room.
            if (ready, dry) != reported or (full and subscribed) or time.monotonic() - reported_at > _REPORT_SECONDS:
                with suppress(Unavailable):  # the worker's own poll reports it
                    report = channels.report_ready(worker, ready, _READY_SECONDS, dry=dry)
                    (self._served_elsewhere, copied), reported = await self._database.run(report), (ready, dry)
                    for it in subscribed:  # a copy went out a moment ago, and that has not come either
                        ago = copied.get(it.consumer.queue, 0)
                        if _DRY_SECONDS < ago < min(2 * _REPORT_SECONDS, time.monotonic() - it.delivered_at):
                            it.consumer.suspect_shunning()
                reported_at = time.monotonic()
            await wakeups.wait(self._report_due, at_most=_REVIEW_SECONDS)

    async def _withdraw(self, worker: str) -> None:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(2):
                await self._database.run(channels.report_ready(worker, [], 0))
        self._database.close()
