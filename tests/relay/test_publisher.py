"""The relay's loop on a real ledger, with a sender that fails on demand. rocketmq/ has the real broker."""

import asyncio
import json
import socket
import time
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

import pytest

from runlane import Budget, NewTask, Unavailable
from runlane.ledger.channels import channels
from runlane.ledger.runs import polls
from runlane.relay import broker, messages
from runlane.relay.publisher import Relay
from runlane.relay.rocketmq import MessageRefused, Route, channel_name
from tests.support.lane import Lane
from tests.support.waiting import eventually

ENVELOPE = {
    "task_id": "01900000-0000-7000-8000-000000000000",
    "session_id": None,
    "attempt": 1,
    "tenant": "t",
    "idempotency_key": "k",
}


class Sender:
    def __init__(self, obstacle=None):
        self.obstacle, self.sent = obstacle, {}

    async def route(self, queue):
        return Route(["broker-a"])

    async def send(self, channel, body, *, queue):
        if self.obstacle:
            await self.obstacle(json.loads(body), queue)
        self.sent[channel] = json.loads(body)


@asynccontextmanager
async def relaying(url, sender):
    worker = Lane(url, queues=("default", "mail"))
    worker.run(polls.register(worker.claimant, 1000))
    worker.run(channels.report_ready(worker.claimant.id, worker.claimant.queues, 600))
    worker.close()
    async with asyncio.TaskGroup() as group:
        relay = group.create_task(Relay(lambda: url, sender).run())
        yield
        relay.cancel()


async def test_an_envelope_holds_pointers_and_limits_only(url, client):
    deadline = datetime(2100, 1, 1, tzinfo=UTC)
    options = {"tenant": "acme", "session": "s", "deadline": deadline, "budget": Budget(tokens=7)}
    task, loose = client.enqueue("job", {"card": "4111"}, **options), client.enqueue("job")
    async with relaying(url, sender := Sender()):
        await eventually(lambda: len(sender.sent) == 2)

    assert sender.sent.pop(channel_name("acme", "s")) == {
        "task_id": task.id,
        "session_id": "s",
        "attempt": 1,
        "tenant": "acme",
        "deadline_ms": deadline.timestamp() * 1000,
        "budget": {"tokens": "7"},
        "idempotency_key": f"{task.id}-a1",
        "traceparent": None,
        "payload_ref": None,
    }
    assert [(each["task_id"], each["session_id"]) for each in sender.sent.values()] == [(loose.id, None)]


async def test_a_relay_that_starts_in_an_outage_waits_for_its_end(url, caplog):
    caplog.set_level("INFO", "runlane")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        place = f"postgresql://127.0.0.1:{deaf.getsockname()[1]}/away"
        async with asyncio.TaskGroup() as group:
            relay = group.create_task(Relay(lambda: place, Sender()).run())
            await eventually(lambda: "The relay is waiting. Cannot reach" in caplog.text)
            place = url
            await eventually(lambda: "publishes the outbox" in caplog.text)
            relay.cancel()


async def test_a_refused_row_a_hanging_send_and_a_failing_queue_block_no_other_channel(url, client):
    async def obstacle(envelope, queue):
        if queue == "mail":
            raise Unavailable("no such topic")
        if envelope["session_id"] == "refused":
            raise MessageRefused("not this one")
        if envelope["session_id"] == "hanging":
            await asyncio.Event().wait()

    client.enqueue_many([NewTask("job", queue="mail") for _ in range(300)])
    client.enqueue_many([NewTask("job", session=name, priority=9) for name in ("refused", "hanging")])
    async with relaying(url, sender := Sender(obstacle)):
        for count in (1, 2, 3):
            client.enqueue("job")
            await eventually(lambda count=count: len(sender.sent) == count)


async def test_in_an_outage_the_relay_backs_off_and_then_resumes(url, client, lane, caplog):
    tries = []

    async def obstacle(envelope, queue):
        tries.append(time.monotonic())
        raise Unavailable("the broker is down")

    client.enqueue_many([NewTask("job") for _ in range(300)])
    async with relaying(url, sender := Sender(obstacle)):
        await eventually(lambda: len(tries) >= 256 + 3 * 8)
        assert tries[256 + 2 * 8] - tries[0] >= 0.1 + 0.2 + 0.4
        sender.obstacle = None
        lane.advance(3)
        await eventually(lambda: len(sender.sent) == 300)
    assert caplog.text.count("the broker is down") == 1


async def test_a_spare_channel_is_used_again_but_never_while_its_envelope_may_be_held(url, client, lane):
    def channel_of(task):
        return next((channel for channel, body in sender.sent.items() if body["task_id"] == task.id), None)

    async def start():
        task = client.enqueue("job")
        channel = await eventually(lambda: channel_of(task))
        return channel, *lane.turn(room=1, offered=[(task.id, 1)]).claims

    async with relaying(url, sender := Sender()):
        running, _ = await start()
        ended, claim = await start()
        lane.settle(claim)
        later = []
        async with asyncio.timeout(30):
            while ended not in later:
                later.append((await start())[0])
        assert running not in later and len(set(later)) == len(later)


async def test_a_worker_suspects_shunning_once_a_copy_has_not_come_either(url, client, lane, sql, monkeypatch):
    class GivenNothing(AsyncExitStack):
        queue, subscribed = "default", True

        async def receive(self, most):
            await asyncio.Event().wait()

        async def leave(self):
            pass

        def suspect_shunning(self):
            sent_by_then.extend(*sql("SELECT publications FROM runlane.outbox"))

    sent_by_then = []
    monkeypatch.setattr(broker, "Consumer", lambda *_, **__: GivenNothing())
    lane.run(polls.register(lane.claimant, 1))
    client.enqueue("job")
    transport = broker.BrokerTransport(lambda: url, None, None)
    async with relaying(url, Sender()), asyncio.TaskGroup() as group, asyncio.timeout(60):
        serving = group.create_task(transport.serve(lane.claimant, lambda: None))
        while not sent_by_then:
            transport.take(1)
            await asyncio.sleep(0.02)
        serving.cancel()
    assert sent_by_then[0] >= 2


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff\x00",
        b"[]",
        b"[" * 10_000,
        json.dumps(ENVELOPE | {"task_id": "'; --"}).encode(),
        json.dumps(ENVELOPE | {"task_id": ENVELOPE["task_id"] + "\n"}).encode(),
        json.dumps(ENVELOPE | {"attempt": 2**31}).encode(),
        json.dumps(ENVELOPE | {"attempt": True}).encode(),
        json.dumps(ENVELOPE | {"tenant": "t" * 20_000}).encode(),
    ],
    ids=range(9),
)
def test_a_body_that_could_fail_a_claim_is_given_a_reason_to_be_set_aside(body):
    assert messages.read(body).startswith("It ")


def test_an_envelope_may_gain_fields():
    assert messages.read(json.dumps(ENVELOPE | {"new": 1}).encode()).attempt == 1
