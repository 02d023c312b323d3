"""Two private RocketMQs, each started when a test first needs it, and a topic of its own for each test.

A test gets the one with two brokers, unless it is marked `brokers(1)`. One broker restarts in half the time, and its
proxy refreshes routes every second.
"""

import functools
import os
import shutil
import uuid
from contextlib import ExitStack

import pytest

from infra.rocketmq import Ports, Stack
from runlane.relay.rocketmq import Address, Consumer, Producer
from tests.relay.rocketmq.rig import BrokerRig


def brokers_for(test):
    return test.get_closest_marker("brokers", pytest.mark.brokers(2).mark).args[0]


def pytest_collection_modifyitems(items):
    """Side by side, each RocketMQ's tests go to one process, so that neither is started twice."""
    for test in items:
        if test.get_closest_marker("rocketmq"):
            test.add_marker(pytest.mark.xdist_group(f"brokers-{brokers_for(test)}"))


@pytest.fixture(scope="session")
def stack_with(tmp_path_factory):
    @functools.cache
    def start(brokers):
        ending.callback(shutil.rmtree, home := tmp_path_factory.mktemp("rocket mq"))
        return ending.enter_context(Stack(home, Ports.free(second_broker=brokers == 2)))

    with ExitStack() as ending:
        yield start


@pytest.fixture
def stack(stack_with, request):
    """The stack, with whatever an earlier test killed running again."""
    (stack := stack_with(brokers_for(request.node))).start()
    return stack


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
