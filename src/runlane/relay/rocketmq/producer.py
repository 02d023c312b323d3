"""Sends messages to channels."""

import uuid
from typing import Self

from runlane.relay.rocketmq.address import DEFAULT_QUEUE, Address
from runlane.relay.rocketmq.errors import MessageRefused
from runlane.relay.rocketmq.proxy import Proxy
from runlane.relay.rocketmq.security import Security


class Producer:
    """Serves every queue, and any number of concurrent sends. It keeps nothing for each channel, and never retries."""

    def __init__(self, address: Address, security: Security | None = None) -> None:
        self._proxy = Proxy(address, security)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def send(self, channel: str, body: bytes, *, queue: str = DEFAULT_QUEUE) -> str:
        """Give the message's id once the broker has it. For order in a channel, await one send before the next.

        After `Unavailable` the message may still have been stored.
        """
        if not channel.strip():  # the proxy reads a blank channel as none, and would blame the topic
            raise MessageRefused("A message needs a channel.")
        message_id = uuid.uuid4().hex.upper()
        message = {
            "topic": {"name": self._proxy.address.topic_for(queue)},
            "system_properties": {"message_id": message_id, "message_type": "LITE", "lite_topic": channel},
            "body": body,
        }
        # Several messages in one request are answered with OK, and never delivered.
        await self._proxy.call("SendMessage", queue, messages=[message])
        return message_id

    async def close(self) -> None:
        await self._proxy.close()
