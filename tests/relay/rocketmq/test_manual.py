"""The commands of the manual's page on RocketMQ."""

import pytest

from tests.docs.blocks import assert_names_an_extra, block, commands
from tests.docs.examples.terminal import Terminal
from tests.relay.rocketmq.test_provisioning import mqadmin
from tests.support.waiting import reach, until

pytestmark = [pytest.mark.rocketmq, pytest.mark.brokers(1)]


def test_a_topic_is_made_and_a_task_runs_through_it(stack, fleet, client):
    for command in commands(block("rocketmq", "mqadmin updateTopic")):
        mqadmin(stack, command.replace("runlane", "manual"))  # the stack has made `runlane` already
    stack.wait_for_route("manual")

    terminal = Terminal(fleet)
    terminal.write("shop.py", "from tests.relay.transports.app import app\n")
    install, export, doctor, relay, worker = commands(block("rocketmq", "runlane doctor"))
    assert_names_an_extra(install)
    ours = stack.url.removesuffix("runlane") + "manual"
    assert terminal.assign(export.replace("rocketmq://127.0.0.1:8081/runlane", ours)) == ours
    terminal.run(doctor)
    terminal.start(relay, "publishes the outbox")
    terminal.start(worker, "serves the queues")
    reach(client, client.enqueue("noted"), "succeeded")
    until(lambda: fleet.json("channels"), "the relay's counts")
