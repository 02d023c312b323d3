import asyncio
import time

import pytest

from runlane.relay.rocketmq import Address, Consumer, MessageRefused, Producer, channel_name
from runlane.schemas.errors import Unavailable
from tests.relay.rocketmq.support import bodies, take

pytestmark = pytest.mark.rocketmq


async def test_a_message_arrives_with_its_channel_and_id(producer, consumer):
    channel = channel_name("acme/EU", "订单 7")
    message_id = await producer.send(channel, b"\x00\xff")
    [delivery] = await take(consumer, acknowledge=True)
    assert (delivery.channel, delivery.body, delivery.message_id) == (channel, b"\x00\xff", message_id)


async def test_each_channel_keeps_its_order_among_concurrent_receivers(producer, consumer):
    seen, done = {f"c{number}": [] for number in range(20)}, asyncio.Event()

    async def send(channel):
        for number in range(10):
            await producer.send(channel, b"%d" % number)

    async def receive():
        while not done.is_set():
            batch = await consumer.receive(7, wait=0.5)
            assert len(batch) <= 7
            for delivery in batch:
                seen[delivery.channel].append(int(delivery.body))
            assert await consumer.acknowledge(batch) == []
            if sum(map(len, seen.values())) >= 200:
                done.set()

    await asyncio.gather(*map(send, seen), receive(), receive(), receive())
    assert list(seen.values()) == [list(range(10))] * 20


async def test_a_held_message_shuts_its_own_channel_only(producer, consumer):
    await producer.send("a", b"first")
    held = await take(consumer)
    await producer.send("a", b"second")
    await producer.send("b", b"other")
    assert bodies(await take(consumer, acknowledge=True)) == [b"other"]
    await consumer.acknowledge(held)
    assert bodies(await take(consumer)) == [b"second"]


async def test_a_message_returns_when_its_hold_ends_unless_that_was_extended(producer, consumer):
    await producer.send("long", b"long")
    [extended] = await take(consumer)
    assert await consumer.extend(extended, 120)
    await producer.send("dropped", b"dropped")
    [dropped] = await take(consumer)

    [again] = await take(consumer)
    assert again.message_id == dropped.message_id
    assert dropped.invisible_until - 5 < time.monotonic() < extended.invisible_until
    assert not await consumer.extend(dropped)
    assert await consumer.acknowledge([dropped, extended, again]) == [dropped]


async def test_a_message_that_is_handed_back_goes_to_another_consumer(address, producer):
    async with Consumer(address, invisible_for=3600) as first, Consumer(address) as second:
        await first.join()
        await producer.send("a", b"value")
        held = await take(first)
        await second.join()
        await first.leave()
        await first.hand_back(held)
        assert bodies(await take(second)) == [b"value"]


async def test_a_message_can_be_handed_back_more_often_than_the_brokers_usual_retries(producer, consumer):
    await producer.send("a", b"value")
    for _ in range(20):
        await consumer.hand_back(await take(consumer))
    assert bodies(await take(consumer)) == [b"value"]


async def test_a_consumer_that_has_left_is_given_nothing_and_can_still_acknowledge(address, producer):
    async with Consumer(address, invisible_for=3600) as full, Consumer(address) as idle:
        await full.join()
        await producer.send("held", b"held")
        held = await take(full)
        waiting = asyncio.create_task(full.receive(wait=3600))
        await idle.join()
        await full.leave()
        assert await waiting == []
        for number in range(20):
            await producer.send(f"c{number}", b"new")
        assert bodies(await take(idle, 20, acknowledge=True)) == [b"new"] * 20
        assert await full.acknowledge(held) == []

        await idle.leave()
        await producer.send("later", b"later")
        assert bodies(await take(full)) == [b"later"]


async def test_a_cancelled_receive_loses_nothing(address, producer):
    async with Consumer(address, invisible_for=3600) as consumer:
        await consumer.join()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(consumer.receive(), 0.2)
        await producer.send("a", b"value")
        assert bodies(await take(consumer)) == [b"value"]


async def test_closing_hands_back_what_was_polled_and_never_given_out(address, producer):
    async with Consumer(address, invisible_for=3600) as closing:
        await closing.join()
        assert await closing.receive(wait=0.1) == []
        await producer.send("a", b"value")
        async with asyncio.timeout(30):
            while not closing._arrived:
                await closing.receive(wait=0)
                await asyncio.sleep(0.05)
    with pytest.raises(Unavailable, match="closed"):
        await closing.receive()
    async with Consumer(address) as successor:
        assert bodies(await take(successor)) == [b"value"]


async def test_a_consumer_is_not_shunned_by_a_broker_that_has_nothing_for_it(stack, producer, consumer):
    route, ids = await producer.route(), set()
    quiet, busy = map(route.new_channel, route.brokers)
    await producer.send(quiet, b"value")
    await take(consumer, acknowledge=True)
    until = time.monotonic() + 37  # a broker's patience is a constant 35 s
    while time.monotonic() < until:
        ids.add(consumer._id)
        await producer.send(busy, b"value")
        await take(consumer, acknowledge=True)
        assert await consumer.receive(wait=2) == []
    await producer.send(quiet, b"again")
    assert bodies(await take(consumer)) == [b"again"]
    logs = "".join(stack.servers[name].output() for name in stack.brokers)
    assert not [id for id in ids if f"remove inactive client and re-dispatch. {id}" in logs]


async def test_queues_are_apart_even_with_the_longest_names(stack):
    queue = "q" * 64
    address = Address.parse(stack.create("t" * 47, queue))
    async with Producer(address) as producer, Consumer(address) as usual, Consumer(address, queue=queue) as further:
        await asyncio.gather(usual.join(), further.join())
        await producer.send(channel_name("t", "s"), b"further", queue=queue)
        await producer.send(channel_name("t", "s"), b"usual")
        assert bodies(await take(usual, acknowledge=True)) == [b"usual"]
        assert bodies(await take(further, acknowledge=True)) == [b"further"]


async def test_a_foreign_message_of_megabytes_can_be_received(producer, consumer):
    await producer.send("a", bytes(4_190_000))
    assert [len(body) for body in bodies(await take(consumer, acknowledge=True))] == [4_190_000]


async def test_a_refused_message_is_told_from_an_outage(producer):
    for channel, body in [
        ("a/b", b"x"),
        ("a" * 65, b"x"),
        ("", b"x"),
        *(("a", bytes(mib * 2**20)) for mib in (0, 4, 5)),
    ]:
        with pytest.raises(MessageRefused):
            await producer.send(channel, body)
