"""Sends messages to channels, and knows which broker holds each."""

import uuid

from runlane.relay.rocketmq.address import DEFAULT_QUEUE
from runlane.relay.rocketmq.errors import MessageRefused
from runlane.relay.rocketmq.proxy import ProxyClient

_WRITABLE = (3, 4)  # WRITE and READ_WRITE


class Route:
    """Where the proxy sends a topic's channels. It chooses by a channel's name alone, even a broker that is down."""

    def __init__(self, queues: list[str]) -> None:
        """The broker of each of the topic's message queues."""
        self._queues = sorted(queues) or [""]
        self.brokers = sorted(set(self._queues))

    def broker_of(self, channel: str) -> str:
        """Java's hash of the name, put through Guava's `consistentHash`."""
        if len(self.brokers) == 1:
            return self.brokers[0]
        state = 0
        for byte in channel.encode():
            state = (31 * state + byte) & 0xFFFFFFFF
        state -= (state >> 31) << 32
        place = following = 0
        while following < len(self._queues):
            state = (state * 2862933555777941757 + 1) % 2**64
            place, following = following, int((following + 1) * 2**31 / ((state >> 33) + 1))
        return self._queues[place]

    def new_channel(self, broker: str) -> str:
        while self.broker_of(channel := uuid.uuid4().hex) != broker:
            pass
        return channel


class Producer(ProxyClient):
    """Serves every queue, and any number of concurrent sends. It keeps nothing for each channel, and never retries."""

    async def route(self, queue: str = DEFAULT_QUEUE) -> Route:
        return Route([part.broker.name for part in await self._route(queue) if part.permission in _WRITABLE])

    async def send(self, channel: str, body: bytes, *, queue: str = DEFAULT_QUEUE) -> str:
        """Give the message's id once the broker has it. For order in a channel, await one send before the next.

        After `Unavailable` the message may still have been stored.
        """
        if not channel.strip():  # the proxy reads a blank channel as none, and would blame the topic
            raise MessageRefused("A message needs a channel.")
        message_id = uuid.uuid4().hex.upper()
        message = {
            "topic": self._resource(self.address.topic_for(queue)),
            "system_properties": {"message_id": message_id, "message_type": "LITE", "lite_topic": channel},
            "body": body,
        }
        # Several messages in one request are answered with OK, and never delivered.
        await self._call("SendMessage", queue, messages=[message])
        return message_id
