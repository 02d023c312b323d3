import asyncio
import json
import uuid

import pytest

from runlane.relay.messages import Envelope
from runlane.relay.rocketmq import channel_name
from tests.relay.rocketmq.support import take
from tests.support.waiting import reach, until

pytestmark = [pytest.mark.rocketmq, pytest.mark.brokers(1)]


async def test_the_broker_s_messages_hold_no_arguments(rig, client, consumer, stack, url, tmp_path, monkeypatch):
    secret = f"card-{uuid.uuid4().hex}"
    small = client.enqueue("noted", {"secret": secret}, tenant="acme", session="a/b", key=f"key-{secret}")
    monkeypatch.setenv("RUNLANE_PAYLOAD_STORE", (tmp_path / "store").as_uri())
    with type(client)(url) as storing:
        large = storing.enqueue("noted", {"secret": secret * 10_000})
    rig.pretend_to_serve("noted")
    await asyncio.to_thread(rig.relay)

    found = {message.channel: message.body for message in await take(consumer, 2)}
    [own_channel] = found.keys() - {channel_name("acme", "a/b")}
    assert json.loads(found[own_channel])["task_id"] == large.id
    for body in found.values():
        assert json.loads(body).keys() == Envelope.model_fields.keys() and secret.encode() not in body
    assert (tmp_path / "store" / json.loads(found[own_channel])["payload_ref"]).is_file()
    stored = [path.read_bytes() for path in stack.home.glob("broker*/store/commitlog/*")]
    assert any(small.id.encode() in log for log in stored) and not any(secret.encode() in log for log in stored)


def test_malformed_and_foreign_messages_are_set_aside_and_block_nothing(rig, client, fleet):
    worker = rig.worker()
    stranger = str(uuid.uuid4())
    foreign = Envelope(task_id=stranger, session_id="s", attempt=1, tenant="default", idempotency_key="k")
    for body in (b"\x00\xff\x1b[2J", b'{"task_id": 7}', b"x" * 2**20, foreign.model_dump_json().encode()):
        rig.send(channel_name("default", "s"), body)

    reach(client, client.enqueue("noted", session="s"), "succeeded")
    until(lambda: len(fleet.json("channels", "--set-aside")) == 4, "all four to be recorded")
    shown = fleet.run("channels", "--set-aside").stdout
    assert all(words in shown for words in ("Invalid JSON", "task_id", "1,048,576 bytes", stranger))
    assert "\x1b" not in shown + worker.output
    assert "4 malformed or foreign" in fleet.run("doctor").stdout


def test_each_queue_has_a_topic_and_a_missing_one_stops_no_other(rig, client, stack, address):
    worker = rig.worker("--queue", "default", "--queue", "mail")
    mail = client.enqueue("noted", queue="mail")
    reach(client, client.enqueue("noted"), "succeeded")
    until(lambda: f"-t {address.topic}-mail" in worker.output, "the command that makes the topic")
    assert client.get(mail.id).state == "queued"

    stack.create(address.topic, "mail")
    reach(client, mail, "succeeded")
