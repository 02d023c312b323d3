"""Sends a message through each broker of a queue's topic. A misconfigured group can be joined, and gives nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Container

from runlane.relay.messages import PROBE
from runlane.relay.rocketmq import Address, Consumer, Producer, Security
from runlane.relay.rocketmq.consumer import SHORTEST_INVISIBILITY
from runlane.relay.rocketmq.errors import BrokerFailed, admin_commands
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
    async with (
        Producer(address, security) as producer,
        Consumer(address, security, queue=queue, invisible_for=SHORTEST_INVISIBILITY) as consumer,
    ):
        route = await producer.route(queue)
        if await consumer.is_balanced_by_request():
            raise Unavailable(
                f"Requests to {address.endpoint} reach several proxies, and a worker can receive only from the one "
                "that knows it. Make the load balancer balance connections (TCP), not requests."
            )
        if join:
            await consumer.join()
        waiting = {route.new_channel(broker): broker for broker in route.brokers}
        began, sent_at = time.monotonic(), float("-inf")
        while time.monotonic() - began < _TIMEOUT_SECONDS:
            if time.monotonic() - sent_at > _RESEND_SECONDS:
                for channel, broker in waiting.items():
                    try:
                        await producer.send(channel, PROBE, queue=queue)
                    except BrokerFailed as fault:
                        raise Unavailable(f"The broker {broker} took no message. {fault}") from None
                sent_at = time.monotonic()
            arrived = await _receive(consumer, waiting) if join else set()
            waiting = {c: it for c, it in waiting.items() if not (c in arrived or await reached_a_worker(c))}
            if not waiting:
                return time.monotonic() - began
            await asyncio.sleep(0.02)
    raise Unavailable(
        f"RocketMQ at {address.endpoint} took a message on {', '.join(waiting.values())}, and did not give it to the "
        f"group {address.group_for(queue)!r} within {_TIMEOUT_SECONDS:g} s. Each broker needs enableLmq=true, "
        f"enableMultiDispatch=true and the group, with these attributes:\n  {admin_commands(address, queue)[1]}"
    )


async def _receive(consumer: Consumer, channels: Container[str]) -> set[str]:
    arrived = await consumer.receive(wait=1)
    own = [message for message in arrived if message.channel in channels]
    await consumer.acknowledge(own)
    await consumer.hand_back([message for message in arrived if message not in own], after=1)
    return {message.channel for message in own}
