import itertools
import re
import socket
import subprocess
import sys

import pytest

from runlane.relay.rocketmq import Address, Consumer, Producer, Security, channel_name
from runlane.schemas.errors import InvalidInput, Unavailable


def security(**settings):
    return Security.from_environment({f"RUNLANE_ROCKETMQ_{name}": value for name, value in settings.items()})


@pytest.fixture
def nowhere():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield Address("127.0.0.1", closed.getsockname()[1], "jobs")


@pytest.mark.parametrize(
    ("url", "endpoint"),
    [
        ("rocketmq://mq.internal:8081/jobs", "mq.internal:8081"),
        (" RocketMQ://127.0.0.1:1/jobs/\r\n", "127.0.0.1:1"),
        ("rocketmq://[::1]:8081/jobs", "[::1]:8081"),
    ],
)
def test_an_address_names_the_proxy_and_the_parent_topic(url, endpoint):
    address = Address.parse(url)
    assert (address.endpoint, address.topic) == (endpoint, "jobs")
    assert Address.parse(str(address)) == address


@pytest.mark.parametrize(
    "rest",
    [
        *("", "mq/jobs", "mq:8081", "mq:0/jobs", "mq:65536/jobs", "mq:8081/a/b", "mq:8081/a;b", "mq:1/" + "t" * 113),
        *("me:hunter2@mq:8081/jobs", "mq:8081/jobs?secret=hunter2"),
    ],
)
def test_a_bad_address_is_refused_without_quoting_it(rest):
    with pytest.raises(InvalidInput, match="RUNLANE_TRANSPORT") as refusal:
        Address.parse(f"rocketmq://{rest}")
    assert "hunter2" not in str(refusal.value)


def test_each_queue_has_its_own_topic_and_group():
    address = Address("mq", 8081, "jobs")
    assert (address.topic_for("default"), address.group_for("default")) == ("jobs", "jobs-workers")
    assert (address.topic_for("mail"), address.group_for("mail")) == ("jobs-mail", "jobs-mail-workers")
    with pytest.raises(InvalidInput, match="queue must be"):
        address.topic_for("a; b")
    with pytest.raises(InvalidInput, match="Shorten"):
        Address("mq", 8081, "t" * 48).group_for("q" * 64)


def test_different_sessions_have_different_channels_that_the_broker_accepts():
    parts = ["", "a", "A", "a/s/b", "b", "b/s/c", "c", '", "', "\\", "\u00e9", "e\u0301", "x" * 256, "x" * 255 + "y"]
    names = {channel_name(*pair) for pair in itertools.product(parts, repeat=2)}
    assert len(names) == len(parts) ** 2
    assert all(re.fullmatch("[0-9a-f]{64}", name) for name in names)


def test_a_channels_name_is_the_same_in_every_release():
    assert channel_name("acme", "é") == "930897af244bdd4e34f3fa5a2b286d8012c1b34c9f1c83a15152bdcadb8ada11"


def test_unset_and_empty_settings_mean_a_plain_connection():
    assert security() == security(TLS="", CA_FILE=" ", ACCESS_KEY="", SECRET_KEY="") == Security()
    assert Security().signature() == ()


def test_a_ca_file_turns_tls_on():
    assert security(CA_FILE="ca.pem").tls
    assert security(TLS="On\r").tls


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"TLS": "maybe"}, "true or false"),
        ({"TLS": "0", "CA_FILE": "ca.pem"}, "TLS is off"),
        ({"ACCESS_KEY": "me"}, "both"),
        ({"SECRET_KEY": "hunter2"}, "both"),
        ({"ACCESS_KEY": "me,\nyou", "SECRET_KEY": "hunter2"}, "printable ASCII"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(InvalidInput, match=message):
        security(**settings)


def test_the_secret_is_never_shown_or_sent():
    keys = security(ACCESS_KEY="me", SECRET_KEY="hunter2")
    assert "hunter2" not in f"{keys!r} {keys.signature()}"


@pytest.mark.parametrize(
    "content", [None, b"", b"\x30\x82", b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"]
)
def test_a_bad_ca_file_is_refused_before_connecting(nowhere, tmp_path, content):
    if content is not None:
        (tmp_path / "ca.pem").write_bytes(content)
    with pytest.raises(InvalidInput, match="cannot be read" if content is None else "holds no certificate"):
        Producer(nowhere, Security(True, tmp_path / "ca.pem"))


@pytest.mark.parametrize("seconds", [9.9, 43_201, float("nan")])
def test_an_invisible_time_that_the_proxy_would_refuse_is_refused_at_once(nowhere, seconds):
    with pytest.raises(InvalidInput, match="invisible_for must be"):
        Consumer(nowhere, Security(), invisible_for=seconds)


async def test_a_proxy_that_is_down_is_unavailable(nowhere):
    async with Producer(nowhere, Security()) as producer, Consumer(nowhere, Security()) as consumer:
        for call in (lambda: producer.send("a", b"value"), consumer.join, lambda: consumer.receive(wait=0.05)):
            with pytest.raises(Unavailable, match=f"{nowhere.endpoint} does not answer"):
                await call()
        await consumer.leave()
    with pytest.raises(Unavailable, match="closed"):
        await producer.send("a", b"value")


def test_a_missing_extra_is_one_sentence_and_only_on_use(nowhere):
    program = f"""
import sys
sys.modules["grpc"] = None
from runlane.relay.rocketmq import Address, Producer, Security
try:
    Producer({nowhere!r}, Security())
except Exception as error:
    print(type(error).__name__, error)
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert said == "Unavailable The rocketmq transport needs an extra: run `pip install 'runlane[rocketmq]'`.\n"


def test_an_access_key_leaves_this_machine_only_over_tls():
    keys = Security(access_key="key", secret_key="secret")
    for host in ("localhost", "127.0.0.2", "::1"):
        keys.require_safe_for(host)
    for host in ("broker.example", "192.0.2.1", "127.0.0.1.example"):
        Security(tls=True, access_key="key", secret_key="secret").require_safe_for(host)
        with pytest.raises(InvalidInput, match="RUNLANE_ROCKETMQ_TLS=true"):
            Producer(Address(host, 8081, "runlane"), keys)  # which connects only on use


def test_a_namespace_is_a_setting():
    assert Security.from_environment({"RUNLANE_ROCKETMQ_NAMESPACE": " rmq-7 "}).namespace == "rmq-7"
    with pytest.raises(InvalidInput, match="NAMESPACE"):
        Security(namespace="a\nb")
