"""One private RocketMQ with two brokers for each test process, and a topic of its own for each test."""

import os
import shutil
import uuid

import pytest

from infra.rocketmq import Ports, Stack
from runlane.relay.rocketmq import Address, Consumer, Producer
from tests.relay.rocketmq.rig import BrokerRig


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("rocket mq"), Ports.free(second_broker=True)) as stack:
        yield stack
    shutil.rmtree(stack.home)


@pytest.fixture
def stack(servers):
    """The stack, with whatever an earlier test killed running again."""
    servers.start()
    return servers


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("RUNLANE_ROCKETMQ_"):
            monkeypatch.delenv(name)


@pytest.fixture
def address(stack):
    return Address.parse(stack.create(f"test-{uuid.uuid4().hex[:12]}"))


@pytest.fixture
async def producer(address):
    async with Producer(address) as producer:
        yield producer


@pytest.fixture
async def consumer(address):
    async with Consumer(address, invisible_for=10) as consumer:
        await consumer.join()
        yield consumer


@pytest.fixture
def rig(fleet, client, sql, address):
    return BrokerRig(fleet, client, sql, address)
