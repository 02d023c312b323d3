import asyncio

import pytest

from runlane.schemas.errors import Unavailable
from tests.relay.rocketmq.support import bodies, once_available, take

pytestmark = [pytest.mark.rocketmq, pytest.mark.brokers(1)]


async def until_it_brings(consumer, body):
    """Everything up to `body`, since a restarted broker may repeat what was acknowledged."""
    seen = []
    while body not in seen:
        seen += bodies(await take(consumer, acknowledge=True))
    return seen


async def test_clients_rejoin_after_the_proxy_is_killed_and_a_hold_outlives_it(stack, producer, consumer):
    await producer.send("a", b"held")
    [held] = await take(consumer)
    assert await consumer.extend(held, 3600)
    stack.kill("proxy")
    for call in (producer.send("a", b"lost"), consumer.receive(wait=1), consumer.acknowledge([held])):
        with pytest.raises(Unavailable, match="does not answer"):
            await call

    await asyncio.to_thread(stack.start)
    await once_available(lambda: producer.send("a", b"next"))
    assert await once_available(lambda: consumer.acknowledge([held])) == []
    assert bodies(await take(consumer)) == [b"next"]


async def test_clients_rejoin_after_the_broker_is_killed_and_it_forgets_its_holds(stack, producer, consumer):
    await producer.send("a", b"held")
    [held] = await take(consumer)
    assert await consumer.extend(held, 3600)
    stack.kill(*stack.brokers)
    for call in (producer.send("a", b"lost"), consumer.receive(wait=3), consumer.extend(held, 3600)):
        with pytest.raises(Unavailable):
            await call

    await asyncio.to_thread(stack.start)
    await once_available(lambda: producer.send("a", b"next"))
    assert await until_it_brings(consumer, b"next") == [b"held", b"next"]


async def test_clients_go_on_after_the_store_is_wiped(stack, address, producer, consumer):
    await producer.send("a", b"old")
    [held] = await take(consumer)
    assert await consumer.extend(held, 3600)
    await producer.send("a", b"forgotten")
    stack.wipe()

    await asyncio.to_thread(stack.start)
    stack.create(address.topic)
    await once_available(lambda: producer.send("a", b"new"))
    assert await until_it_brings(consumer, b"new") == [b"new"]
