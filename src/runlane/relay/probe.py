"""Sends a message through a queue's real topic and group. A misconfigured group can be joined, and gives nothing."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable

from runlane.relay.messages import PROBE
from runlane.relay.rocketmq import Address, Consumer, Producer, Security
from runlane.relay.rocketmq.consumer import SHORTEST_INVISIBILITY
from runlane.relay.rocketmq.errors import admin_commands
from runlane.schemas.errors import Unavailable

_TIMEOUT_SECONDS = 15.0
_RESEND_SECONDS = 2.0


async def round_trip(
    address: Address, security: Security, queue: str, reached_a_worker: Callable[[str], Awaitable[bool]], *, join: bool
) -> float:
    """Gives the seconds that it took, or raises `Unavailable` with what to fix.

    The broker may give the probe to any worker, which then records it in the ledger. With `join`, this process also
    subscribes, and hands back any envelope that it is given.
    """
    channel = f"probe-{uuid.uuid4().hex}"
    async with (
        Producer(address, security) as producer,
        Consumer(address, security, queue=queue, invisible_for=SHORTEST_INVISIBILITY) as consumer,
    ):
        if join:
            await consumer.join()
        began, sent_at = time.monotonic(), float("-inf")
        while time.monotonic() - began < _TIMEOUT_SECONDS:
            if time.monotonic() - sent_at > _RESEND_SECONDS:
                await producer.send(channel, PROBE, queue=queue)
                sent_at = time.monotonic()
            if await reached_a_worker(channel) or (join and await _receives(consumer, channel)):
                return time.monotonic() - began
            await asyncio.sleep(0.02)
    raise Unavailable(
        f"RocketMQ at {address.endpoint} took a message, and did not give it to the group "
        f"{address.group_for(queue)!r} within {_TIMEOUT_SECONDS:g} s. The broker needs enableLmq=true and "
        f"enableMultiDispatch=true, and the group needs these attributes:\n  {admin_commands(address, queue)[1]}"
    )


async def _receives(consumer: Consumer, channel: str) -> bool:
    arrived = await consumer.receive(wait=1)
    own = [message for message in arrived if message.channel == channel]
    await consumer.acknowledge(own)
    await consumer.hand_back([message for message in arrived if message not in own], after=1)
    return bool(own)
