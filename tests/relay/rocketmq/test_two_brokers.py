"""What only a cluster does: one broker of two fails or is set up wrongly, or a balancer stands before the proxies."""

import asyncio
import itertools
import os
import signal
import uuid
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import grpc
import pytest

from infra.rocketmq import Ports, Stack, admin
from runlane import NewTask
from runlane.relay import probe
from runlane.relay.rocketmq import Address, Consumer, MessageRefused, Producer, Route, Security, channel_name
from runlane.schemas.errors import Unavailable
from tests.relay.rocketmq.support import bodies, take
from tests.support.waiting import reach, until

pytestmark = pytest.mark.rocketmq

ROUTE = Route(["broker-a", "broker-b"])
LONGEST_PAUSE = """
SELECT extract(epoch FROM max(pause)) FROM (
    SELECT r.started_at, r.started_at - lag(r.ended_at) OVER (PARTITION BY t.session ORDER BY t.ticket) AS pause
    FROM runlane.task t JOIN runlane.task_run r ON r.task_id = t.id
    WHERE t.session = ANY (%s) AND t.id = ANY (%s::uuid[])) gaps
WHERE started_at > %s
"""


def sessions_on(broker, count):
    names = (f"s{number}" for number in itertools.count())
    return list(itertools.islice((s for s in names if ROUTE.broker_of(channel_name("default", s)) == broker), count))


async def test_a_producer_knows_which_broker_gets_each_channel(producer, consumer):
    route = await producer.route()
    for number in range(60):
        await producer.send(channel_name("t", str(number)), b"value")
    arrived = await take(consumer, 60, acknowledge=True)
    assert [route.broker_of(it.channel) for it in arrived] == [it.broker for it in arrived]
    assert {it.broker for it in arrived} == set(ROUTE.brokers)


@pytest.mark.timeout(600)
def test_one_broker_is_killed_and_then_one_is_frozen_and_the_other_s_sessions_never_pause(rig, stack, client, sql):
    sessions = sessions_on("broker-a", 3) + sessions_on("broker-b", 3)
    fresh = {broker: iter(sessions_on(broker, 1000)[3:]) for broker in ROUTE.brokers}

    def is_served_at_home(broker, port):
        session = next(fresh[broker])
        reach(client, client.enqueue("noted", session=session), "succeeded")
        [(copies,)] = until(lambda: sql("SELECT republished FROM runlane.channel WHERE session = %s", session))
        return not copies and admin.last_offset(port, rig.address.topic, channel_name("default", session)) == 1

    def wait_for_both_brokers():
        for broker in zip(ROUTE.brokers, stack.ports.brokers.values(), strict=True):
            until(partial(is_served_at_home, *broker), "the broker to be in the route and in use", 90)

    def longest_pause(fault, well):
        """The work outlasts a renewal of the worker's subscription, and the proxy's wait for a frozen broker."""
        started = len(rig.diary.read("start"))
        ids = client.enqueue_many([NewTask("noted", {"seconds": 0.2}, session=s) for _ in range(45) for s in sessions])
        rig.starts(started + 12)
        [(since,)] = sql("SELECT clock_timestamp()")
        fault()
        rig.assert_once_and_in_order(ids, 120)
        return sql(LONGEST_PAUSE, sessions_on(well, 3), ids, since)[0][0]

    def kill_one():
        wait_for_both_brokers()
        pause = longest_pause(lambda: stack.kill("broker-b"), well="broker-a")
        stack.start()
        return pause

    def freeze_one():
        wait_for_both_brokers()
        for _ in range(2):  # a relay reads the route after each heartbeat
            beat = sql("SELECT alive_until FROM runlane.relay")
            until(lambda beat=beat: sql("SELECT alive_until FROM runlane.relay") != beat, "the relay's heartbeat")
        frozen = stack.servers["broker"].pid
        try:
            pause = longest_pause(lambda: os.kill(frozen, signal.SIGSTOP), well="broker-b")
            workers.pop().crash()
            workers.append(rig.worker())  # a new one can join meanwhile
            reach(client, client.enqueue("noted", session=sessions[-1]), "succeeded")
            return pause
        finally:
            os.kill(frozen, signal.SIGCONT)

    workers = [rig.worker()]
    for trial in (kill_one, freeze_one):
        # The proxy waits at least 2 s for a frozen broker. So may a starved process, but not in every trial.
        pauses = [trial()]
        while pauses[-1] >= 2:
            assert len(pauses) < 3, (trial.__name__, pauses)
            pauses.append(trial())


def test_a_broker_without_the_group_fails_the_doctor_and_its_sessions_go_on(rig, fleet, stack, client, address):
    admin.create_group(stack.ports.broker, address.group_for("half"), topic := address.topic_for("half"))
    stack.create_topic(topic)
    rig.worker("--queue", "half")
    doctor = fleet.start("doctor", "--queue", "half")
    [session] = sessions_on("broker-b", 1)
    rig.assert_once_and_in_order([client.enqueue("noted", session=session, queue="half").id for _ in range(3)])
    assert doctor.wait(60) == 1
    assert "FAILED broker, queue half" in doctor.output and "mqadmin updateSubGroup" in doctor.output


def test_tasks_without_a_session_share_few_channels_and_a_full_quota_is_named(rig, stack, client, address):
    async def send_to_a_new_channel():
        async with Producer(address) as producer:
            await producer.send(uuid.uuid4().hex, b"value")

    rig.worker("--concurrency", 2)
    ids = client.enqueue_many([NewTask("noted", {"seconds": 0.2}) for _ in range(60)])
    rig.assert_once_and_in_order(ids)
    stored = b"".join(path.read_bytes() for path in stack.home.glob("broker*/store/commitlog/*"))
    channels = {part[:32] for part in stored.split(f"%LMQ%${address.topic}$".encode())[1:]}
    assert 2 <= len(channels) < 35

    with ExitStack() as undo:
        for port in stack.ports.brokers.values():
            undo.callback(admin.configure, port, enableLmqQuota="false", maxLmqConsumeQueueNum=20_000)
            admin.configure(port, enableLmqQuota="true", maxLmqConsumeQueueNum=0)
        with pytest.raises(MessageRefused, match="maxLmqConsumeQueueNum"):
            asyncio.run(send_to_a_new_channel())


async def test_a_consumer_that_is_shunned_gets_its_messages_under_a_new_id(stack, producer, consumer, monkeypatch):
    monkeypatch.setattr(consumer, "_id_lasts", lambda: 5)
    await producer.send("a", b"unread")
    shunned = f"remove inactive client and re-dispatch. {(old_id := consumer._id)}"
    await asyncio.to_thread(until, lambda: any(shunned in stack.servers[name].output() for name in stack.brokers))
    await take(consumer, acknowledge=True)
    await producer.send("a", b"shunned")
    assert await consumer.receive(wait=1) == []
    consumer.suspect_shunning()
    assert bodies(await take(consumer, seconds=6)) == [b"shunned"]  # the old id is shunned for 10 s
    assert consumer._id != old_id


async def test_a_namespace_is_sent_with_every_call(address):
    async with Producer(address, named := Security(namespace="shop")) as producer, Consumer(address, named) as consumer:
        await consumer.join()
        await producer.send("a", b"value")
        assert bodies(await take(consumer, acknowledge=True)) == [b"value"]
        assert ("x-mq-namespace", "shop") in consumer._headers and consumer._group["resource_namespace"] == "shop"


class EachRequestInTurn(grpc.GenericRpcHandler):
    def __init__(self, channels):
        self.channels = itertools.cycle(channels)

    def service(self, call):
        async def forward(requests, context):
            headers = tuple(it for it in call.invocation_metadata if it[0].startswith("x-mq"))
            async for reply in next(self.channels).stream_stream(call.method)(requests, metadata=headers):
                yield reply

        return grpc.stream_stream_rpc_method_handler(forward)


async def test_the_doctor_names_a_balancer_that_balances_each_request(stack, address, tmp_path):
    free = Ports.free()
    second = Stack(tmp_path, replace(stack.ports, proxy=free.proxy, proxy_remoting=free.proxy_remoting))
    second._prepare(["proxy"])
    balancer = grpc.aio.server()
    direct = [("grpc.enable_http_proxy", 0)]
    channels = [grpc.aio.insecure_channel(f"127.0.0.1:{it.ports.proxy}", direct) for it in (stack, second)]
    balancer.add_generic_rpc_handlers([EachRequestInTurn(channels)])
    balanced = Address("127.0.0.1", balancer.add_insecure_port("127.0.0.1:0"), address.topic)
    try:
        second._launch(["proxy"])
        await balancer.start()
        with pytest.raises(Unavailable, match="balance connections"):
            await probe.round_trip(balanced, Security(), "default", lambda _: asyncio.sleep(0), join=True)
    finally:
        await balancer.stop(None)
        await asyncio.gather(*(channel.close() for channel in channels))
        second.kill("proxy")
