"""Chooses the channel, and so the broker, for each of a queue's envelopes.

The ledger keeps a session's order, so any channel will do. A session's envelope takes its own channel if it can. Any
other borrows a spare one: a channel gives one message at a time, and a broker has room for only so many.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from math import inf

from runlane.ledger.channels.channels import Reserved
from runlane.relay.rocketmq import MessageRefused, Producer, Route, channel_name
from runlane.schemas.errors import Unavailable

log = logging.getLogger("runlane.relay")

_SILENT_SECONDS = 1.0  # a broker that has answered no send for this long is taken for frozen
_TRIAL_SECONDS = 5.0


class Dispatcher:
    def __init__(self, producer: Producer, queue: str) -> None:
        self.lent: defaultdict[tuple[str, int], list[tuple[str, str]]] = defaultdict(list)
        """The brokers and spare channels that each attempt of a task has."""
        self._producer, self._queue = producer, queue
        self._route: Route | None = None
        self._spare: defaultdict[str, deque[str]] = defaultdict(deque)
        self._ended: list[tuple[str, str]] = []
        self._answered_at: dict[str, float] = {}
        self._trial_at: dict[str, float] = {}
        """For each broker that has failed, when it next gets one envelope."""

    async def refresh(self) -> None:
        with suppress(Unavailable):
            self._route = await self._producer.route(self._queue)

    def take_back(self, attempts: Collection[tuple[str, int]]) -> None:
        """Their channels are spare from the next call on, by when their workers have acknowledged."""
        for broker, channel in self._ended:
            self._spare[broker].append(channel)
        self._ended = [place for attempt in attempts for place in self.lent.pop(attempt)]

    async def send(self, row: Reserved, body: bytes, about: Callable[[str], AbstractContextManager[object]]) -> None:
        """`about` gives the span of a send to a channel. Raises `Unavailable` when no broker is left to try."""
        if self._route is None:
            self._route = await self._producer.route(self._queue)
        route, own = self._route, channel_name(row.tenant, row.session or row.task_id)
        home = route.broker_of(own)
        # Each copy goes to the next broker, in case the last takes messages and gives none.
        first = (route.brokers.index(home) + row.publications - 1) % len(route.brokers)
        in_turn = route.brokers[first:] + route.brokers[:first]
        choices = [it for it in in_turn if it not in self._trial_at]
        if row.publications == 1 and self._trial_at.get(home, inf) <= time.monotonic():
            choices.insert(0, home)
        choices += [it for it in in_turn if it not in choices]
        for place, broker in enumerate(choices, 1):
            at_home = row.session and row.publications == 1 and broker == home
            channel = own if at_home else self._spare_channel(route, broker)
            if broker in self._trial_at:
                self._trial_at[broker] = time.monotonic() + _TRIAL_SECONDS
            try:
                with about(channel):  # a slow broker is not given up for one that is known to fail
                    await self._send_to(broker, channel, body, patient=self._trial_at.keys() >= set(choices[place:]))
                break
            except MessageRefused:  # a channel that the quota has no room for is not kept as a spare
                raise
            except Unavailable as fault:
                if not at_home:  # or an outage would add channels without end
                    self._spare[broker].append(channel)
                if broker == choices[-1]:
                    raise
                if broker not in self._trial_at:
                    log.warning("The relay passes over the broker %s for the queue %s. %s", broker, self._queue, fault)
                self._trial_at[broker] = time.monotonic() + _TRIAL_SECONDS
        if not at_home:
            self.lent[row.task_id, row.attempt].append((broker, channel))
        self._answered_at[broker] = time.monotonic()
        if self._trial_at.pop(broker, None):
            log.info("The relay uses the broker %s again for the queue %s.", broker, self._queue)

    def _spare_channel(self, route: Route, broker: str) -> str:
        spare = self._spare[broker]
        while spare and route.broker_of(spare[0]) != broker:  # the route has changed
            spare.popleft()
        return spare.popleft() if spare else route.new_channel(broker)

    async def _send_to(self, broker: str, channel: str, body: bytes, *, patient: bool) -> None:
        """Unless it is `patient`, it gives up on a broker that is silent, but not on one that is merely slow."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle | None

        def check() -> None:
            nonlocal timer
            if time.monotonic() - self._answered_at.get(broker, 0) < _SILENT_SECONDS:
                timer = loop.call_later(_SILENT_SECONDS / 2, check)
            else:
                limit.reschedule(0)

        timer = None if patient else loop.call_later(_SILENT_SECONDS, check)
        try:
            async with asyncio.timeout(None) as limit:
                await self._producer.send(channel, body, queue=self._queue)
        except TimeoutError:
            raise Unavailable(f"It has answered nothing for {_SILENT_SECONDS:g} s.") from None
        finally:
            if timer:
                timer.cancel()
