import subprocess
import uuid
from dataclasses import replace

import pytest

from infra.rocketmq import Access
from runlane.relay.rocketmq import Address, Consumer, Producer, Security
from runlane.schemas.errors import Unavailable
from tests.relay.rocketmq.support import bodies, take

pytestmark = [pytest.mark.rocketmq, pytest.mark.brokers(1)]


def certificate(folder, name):
    key, pem = folder / f"{name}.key", folder / f"{name}.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *request, *names, "-keyout", key, "-out", pem], check=True, capture_output=True)
    return pem, key


@pytest.fixture(scope="module")
def security(stack_with, tmp_path_factory):
    servers = stack_with(1)
    pem, key = certificate(tmp_path_factory.mktemp("tls"), "proxy")
    servers.access = Access(pem, key, "tester", "tester-secret")
    servers.restart("proxy", *servers.brokers)
    yield Security(True, pem, "tester", "tester-secret")
    servers.access = Access()
    servers.kill("proxy")


@pytest.fixture
def address(security, stack):
    return Address.parse(stack.create(f"test-{uuid.uuid4().hex[:12]}"))


async def is_refused(address, security, match):
    async with Producer(address, security) as producer, Consumer(address, security) as consumer:
        for call in (lambda: producer.send("a", b"value"), consumer.join, lambda: consumer.receive(wait=0.5)):
            with pytest.raises(Unavailable, match=match) as refusal:
                await call()
            assert "-secret" not in str(refusal.value)


async def test_every_call_works_over_tls_with_keys_from_the_environment(address, security, monkeypatch, tmp_path):
    saved_on_windows = tmp_path / "ca.pem"
    saved_on_windows.write_bytes(b"\xef\xbb\xbf" + security.ca_file.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.setenv("RUNLANE_ROCKETMQ_TLS", "true")
    monkeypatch.setenv("RUNLANE_ROCKETMQ_CA_FILE", str(saved_on_windows))
    monkeypatch.setenv("RUNLANE_ROCKETMQ_ACCESS_KEY", security.access_key)
    monkeypatch.setenv("RUNLANE_ROCKETMQ_SECRET_KEY", security.secret_key)
    async with Producer(address) as producer, Consumer(address) as consumer:
        await consumer.join()
        await producer.send("a", b"value")
        [delivery] = await take(consumer)
        assert bodies([delivery]) == [b"value"]
        assert await consumer.extend(delivery)
        assert await consumer.acknowledge([delivery]) == []


@pytest.mark.parametrize(
    "keys",
    [{"secret_key": "wrong-secret"}, {"access_key": "stranger"}, {"access_key": None, "secret_key": None}],
    ids=["wrong secret", "unknown key", "no keys"],
)
async def test_bad_keys_are_refused_and_the_settings_are_named(address, security, keys):
    await is_refused(address, replace(security, **keys), "RUNLANE_ROCKETMQ_ACCESS_KEY")


async def test_a_certificate_from_another_authority_is_refused(address, security, tmp_path):
    await is_refused(address, replace(security, ca_file=certificate(tmp_path, "other")[0]), "RUNLANE_ROCKETMQ_CA_FILE")
    await is_refused(address, replace(security, ca_file=None), "RUNLANE_ROCKETMQ_CA_FILE")


async def test_a_certificate_for_another_host_is_refused(address, security):
    await is_refused(replace(address, host="localhost"), security, "certificate names that host")


async def test_a_plain_connection_to_a_tls_port_is_told_to_use_tls(address, security):
    await is_refused(address, replace(security, tls=False, ca_file=None), "RUNLANE_ROCKETMQ_TLS=true")


def test_a_relay_and_a_worker_take_tls_and_keys_from_their_settings(rig, client, security):
    rig.fleet.env |= {
        "RUNLANE_ROCKETMQ_CA_FILE": str(security.ca_file),
        "RUNLANE_ROCKETMQ_ACCESS_KEY": security.access_key,
        "RUNLANE_ROCKETMQ_SECRET_KEY": security.secret_key,
    }
    rig.worker()
    rig.assert_once_and_in_order(rig.enqueue_lines(2, 2))
    assert not any(security.secret_key in process.output for process in rig.fleet.processes)
