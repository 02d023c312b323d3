"""Which broker and channel an envelope gets. rocketmq/test_two_brokers.py has real brokers that fail."""

import asyncio
from contextlib import nullcontext

import pytest

from runlane import Unavailable
from runlane.ledger.channels.channels import Reserved
from runlane.relay import dispatcher
from runlane.relay.rocketmq import MessageRefused, Route

ROUTE = Route(["down", "slow"])


class Brokers:
    def __init__(self):
        self.tried, self.is_full = [], False

    async def route(self, queue):
        return ROUTE

    async def send(self, channel, body, *, queue):
        self.tried.append(channel)
        if ROUTE.broker_of(channel) == "down":
            raise Unavailable("down")
        if self.is_full:
            raise MessageRefused("no room for the channel")
        await asyncio.sleep(0.01)


async def test_a_slow_broker_is_waited_for_if_the_other_fails_and_a_refused_channel_is_dropped(monkeypatch):
    async def send(number):
        row = Reserved(f"task-{number}", number, 1, "default", "t", None, 1, None, None, None, None)
        await sender.send(row, b"envelope", nullcontext)

    sender = dispatcher.Dispatcher(brokers := Brokers(), "default")
    for number in range(6):
        await send(number)
    assert {ROUTE.broker_of(channel) for channel in brokers.tried} == {"down", "slow"}
    monkeypatch.setattr(dispatcher, "_SILENT_SECONDS", 0)
    await send(6)

    brokers.is_full = True
    with pytest.raises(MessageRefused):
        await send(7)
    refused, brokers.is_full = brokers.tried[-1], False
    await send(8)
    assert brokers.tried.count(refused) == 1
