import pytest

from infra.rocketmq import admin
from runlane.relay.rocketmq import Consumer
from tests.relay.rocketmq.support import bodies, once_available, take
from tests.support.waiting import eventually

pytestmark = [pytest.mark.rocketmq, pytest.mark.brokers(1)]


@pytest.mark.timeout(240)
async def test_an_idle_channel_expires_and_can_be_used_again(stack, address, producer):
    def messages():
        return max(admin.last_offset(port, address.topic, "a") for port in stack.ports.brokers.values())

    stack.create_topic(address.topic, idle_minutes=1)
    await once_available(lambda: producer.send("a", b"old"))
    await eventually(lambda: messages() == 1, "the channel")
    await eventually(lambda: messages() <= 0, "its expiry", 150)

    async with Consumer(address) as consumer:
        await consumer.join()
        await producer.send("a", b"new")
        assert bodies(await take(consumer)) == [b"new"]
