"""The relay: publishes outbox rows to the broker. The ledger chooses the rows, so any number of relays may run."""

import asyncio
import logging
import os
import secrets
import socket
import time
from collections import Counter, defaultdict
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from runlane.ledger.channels import channels
from runlane.ledger.channels.channels import Reserved, Send, Window
from runlane.ledger.connections import wakeups
from runlane.ledger.connections.database import AsyncDatabase, Locate
from runlane.ledger.connections.outages import retry_outages
from runlane.relay.dispatcher import Dispatcher
from runlane.relay.messages import Envelope
from runlane.relay.rocketmq import MessageRefused, Producer
from runlane.schemas.errors import Unavailable
from runlane.telemetry import conventions, tracing

log = logging.getLogger("runlane.relay")

_CHANNELS = "t/{tenant}/s/{session}"
_MOST_SENDS = 256  # at once, for each queue
_TRIAL_SENDS = 8  # while a queue's sends are failing
_BATCH_SECONDS = 0.1  # a slow send holds up the next batch no longer than this
_SHORTEST_POLL, _LONGEST_POLL = 0.005, 0.2
_PLENTY, _PACED_SECONDS = 200, 0.04
_LONGEST_REST = 2.0
_UNSENT_SECONDS = 3.0  # longer than a rest, so that the next trial is made with other rows
_REFUSED_SECONDS = 30.0
_HEARTBEAT_SECONDS = 5.0
_REPORT_SECONDS = 30.0
_COUNT_SECONDS = 0.5
_SURVEY_SECONDS, _LONGEST_SURVEY_SECONDS, _SURVEY_SHARE = 5.0, 60.0, 0.01


@dataclass
class _Outage:
    rest: float = 0.05
    rests_until: float = 0.0
    reported_at: float = float("-inf")


class Relay:
    def __init__(self, locate: Locate, producer: Producer) -> None:
        self.id = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(3)}"
        self._locate = locate
        self._producer = producer
        self._database = AsyncDatabase(locate, size=2)
        self._wake = asyncio.Event()
        self._sending: Counter[str] = Counter()
        self._ended: list[Send] = []
        self._uncounted: list[Send] = []
        self._counted_at = 0.0
        self._windows: defaultdict[str, Window] = defaultdict(Window)
        self._dispatchers: dict[str, Dispatcher] = {}
        self._unreceived: set[str] = set()
        self._outages: dict[str, _Outage] = {}

    async def run(self) -> None:
        """Publishes until cancelled, through any outage of the broker or the ledger."""
        try:
            await retry_outages("The relay", self._heartbeat, starting=True)
            log.info("Relay %s publishes the outbox.", self.id)
            async with asyncio.TaskGroup() as group:
                group.create_task(wakeups.listen(self._locate, self._wake.set))
                group.create_task(self._beat())
                group.create_task(self._free_channels())
                await self._keep_polling(group)
        finally:
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(2):
                    await self._database.run(channels.relay_poll(self._ended, 0, {}, self._windows, self._uncounted))
                    await self._heartbeat(0)
            self._database.close()

    async def _keep_polling(self, group: asyncio.TaskGroup) -> None:
        last_busy, survey_at = 0.0, time.monotonic() + _SURVEY_SECONDS
        while True:
            if (began := time.monotonic()) > survey_at:  # less often as it takes longer
                await retry_outages("The relay", self._survey)
                pause = (time.monotonic() - began) / _SURVEY_SHARE
                survey_at = began + min(max(pause, _SURVEY_SECONDS), _LONGEST_SURVEY_SECONDS)
            self._wake.clear()  # before the poll, so that a wake-up during it is not lost
            rows, more = await retry_outages("The relay", self._poll)
            if rows:
                self._sending.update(row.queue for row in rows)
                await asyncio.wait([group.create_task(self._send(row)) for row in rows], timeout=_BATCH_SECONDS)
                last_busy = time.monotonic()
            # A poll reads every row that is on its way. With many the workers have plenty, so it waits for a batch.
            on_their_way = max((window.on_their_way for window in self._windows.values()), default=0)
            if on_their_way > _PLENTY and not more:
                await asyncio.sleep(began + _PACED_SECONDS - time.monotonic())
            if rows or more:
                continue
            # No wake-up comes when a run ends and frees capacity, so the wait is short while work is flowing.
            idle = time.monotonic() - last_busy
            await wakeups.wait(self._wake, at_most=min(_SHORTEST_POLL + idle / 8, _LONGEST_POLL))

    async def _poll(self) -> tuple[list[Reserved], bool]:
        limits = {queue: _MOST_SENDS - count for queue, count in self._sending.items()}
        for queue, outage in self._outages.items():
            limits[queue] = 0 if time.monotonic() < outage.rests_until else _TRIAL_SENDS - self._sending[queue]
        # Counting at every poll would leave a dead row each time, for the next to pass while vacuum is held back.
        ended, now = list(self._ended), time.monotonic()
        counted = list(self._uncounted) if now - self._counted_at > _COUNT_SECONDS else []
        reply = await self._database.run(channels.relay_poll(ended, _MOST_SENDS, limits, self._windows, counted))
        del self._ended[: len(ended)], self._uncounted[: len(counted)]
        if counted:
            self._counted_at = now
        return reply

    async def _survey(self) -> None:
        """This reads every lane and its dead rows, and so do the next two polls."""
        unreceived = await self._database.run(channels.unreceived_queues())
        for queue in unreceived - self._unreceived:
            log.warning("No live worker on the broker serves the queue %s. Its tasks stay in the ledger.", queue)
        self._unreceived = unreceived
        for window in self._windows.values():
            window.forget()

    async def _send(self, row: Reserved) -> None:
        retry_in: float | None = _UNSENT_SECONDS
        if row.queue not in self._dispatchers:
            self._dispatchers[row.queue] = Dispatcher(self._producer, row.queue)
        try:
            await self._dispatchers[row.queue].send(row, _body(row), partial(_span, row))
        except MessageRefused as refusal:
            retry_in = _REFUSED_SECONDS
            log.warning("Task %s is not published, and will be tried again in %g s. %s", row.task_id, retry_in, refusal)
        except Unavailable as fault:
            self._rest(row.queue, fault)
        else:
            retry_in = None
            if self._outages.pop(row.queue, None):
                log.info("The relay has resumed for the queue %s.", row.queue)
        finally:
            self._sending[row.queue] -= 1
            self._ended.append(send := Send(row, retry_in))
            self._uncounted.append(send)

    def _rest(self, queue: str, fault: Unavailable) -> None:
        outage, now = self._outages.setdefault(queue, _Outage()), time.monotonic()
        if now >= outage.rests_until:  # the failures of one batch count once
            outage.rest = min(2 * outage.rest, _LONGEST_REST)
            outage.rests_until = now + outage.rest
        if now - outage.reported_at > _REPORT_SECONDS:
            outage.reported_at = now
            log.warning("The relay is waiting for the queue %s. %s", queue, fault)

    async def _heartbeat(self, alive_for: float = 3 * _HEARTBEAT_SECONDS) -> None:
        await self._database.run(channels.relay_heartbeat(self.id, alive_for))

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            await retry_outages("The relay", self._heartbeat)
            await asyncio.gather(*(dispatcher.refresh() for dispatcher in self._dispatchers.values()))

    async def _free_channels(self) -> None:
        while True:
            await asyncio.sleep(_COUNT_SECONDS)
            for dispatcher in list(self._dispatchers.values()):
                lent = set(dispatcher.lent)
                with suppress(Unavailable):  # the poll reports it
                    dispatcher.take_back(lent and lent - await self._database.run(channels.still_held(lent)))


def _span(row: Reserved, channel: str) -> AbstractContextManager[object]:
    if not row.traceparent:
        return nullcontext()
    attributes = {
        **conventions.messaging("publish", "send", channel, "rocketmq"),
        **conventions.about_task(row.task_id, row.tenant, row.session),
        "messaging.destination.template": _CHANNELS,
        "runlane.queue": row.queue,
        "runlane.attempt": row.attempt,
        "runlane.publication": row.publications,
    }
    return tracing.span(f"publish {_CHANNELS}", attributes, "CLIENT", parent=row.traceparent)


def _body(row: Reserved) -> bytes:
    envelope = Envelope(**row._asdict(), session_id=row.session, idempotency_key=f"{row.task_id}-a{row.attempt}")
    return envelope.model_dump_json().encode()
