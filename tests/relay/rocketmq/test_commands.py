import json
import re

import pytest

from infra.rocketmq import admin
from tests.relay.rocketmq.test_provisioning import mqadmin
from tests.relay.transports.rig import APP
from tests.support.waiting import reach, until

pytestmark = pytest.mark.rocketmq


def checks(done):
    return {check["name"]: check for check in json.loads(done.stdout)}


def test_the_demo_runs_on_the_broker(fleet, address, stack):
    fleet.env.pop("RUNLANE_DATABASE_URL")
    demo = fleet.start("demo", RUNLANE_TRANSPORT=str(address))
    assert demo.wait(150) == 0, demo.output
    logs = stack.home.glob("broker*/store/commitlog/*")
    envelope = re.compile(rb'"idempotency_key".{0,200}' + address.topic.encode(), re.DOTALL)
    assert sum(len(envelope.findall(log.read_bytes())) for log in logs) >= 5


def test_the_doctor_makes_a_round_trip_with_and_without_workers(rig, fleet, client):
    found = checks(fleet.run("doctor", "--json"))
    assert [found[name]["status"] for name in ("broker, queue default", "relays")] == ["ok", "warning"]

    rig.worker()
    found = checks(fleet.run("doctor", "--json"))
    assert [found[name]["status"] for name in ("broker, queue default", "relays", "workers")] == ["ok"] * 3
    reach(client, client.enqueue("noted"), "succeeded")
    assert fleet.json("channels", "--set-aside") == []


def test_the_doctor_gives_the_commands_for_a_missing_topic_or_group(rig, fleet, stack, address):
    stack.create_topic(topic := address.topic_for("groupless"))
    found = checks(fleet.run("doctor", "--queue", "absent", "--queue", "groupless", "--json", status=1))
    assert found["broker, queue default"]["status"] == "ok"
    assert re.search(f"mqadmin updateTopic .* -t {address.topic}-absent ", found["broker, queue absent"]["detail"])
    assert re.search(f"no consumer group(.|\n)* -g {topic}-workers ", found["broker, queue groupless"]["detail"])


def test_the_doctor_finds_a_group_that_is_given_nothing_and_its_command_mends_it(rig, fleet, stack, address):
    topic = address.topic_for("deaf")
    for name, port in stack.ports.brokers.items():
        admin.create_group(port, address.group_for("deaf"), topic, wildcard=name == "broker")
    stack.create_topic(topic)
    said = checks(fleet.run("doctor", "--queue", "deaf", "--json", status=1))["broker, queue deaf"]["detail"]
    assert "took a message on broker-b, and did not give it to the group" in said

    mqadmin(stack, said.splitlines()[-1])
    fleet.run("doctor", "--queue", "deaf")


@pytest.mark.brokers(1)
def test_the_doctor_names_a_proxy_that_does_not_answer(rig, fleet, stack):
    stack.kill("proxy")
    assert "does not answer" in fleet.run("doctor", status=1).stdout


def test_dev_runs_a_relay_of_its_own(rig, fleet, client):
    fleet.start("dev", APP, "--port", 0)
    reach(client, client.enqueue("noted", session="s"), "succeeded")
    until(lambda: fleet.json("channels"), "the relay's stamp")
