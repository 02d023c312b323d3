import asyncio
import shlex
import subprocess

import pytest

from infra.rocketmq import build, settings
from runlane.relay.rocketmq import Consumer
from runlane.relay.rocketmq.errors import NotProvisioned
from tests.relay.rocketmq.support import bodies, once_available, take

pytestmark = [pytest.mark.rocketmq, pytest.mark.brokers(1)]


def mqadmin(stack, command):
    """Run a command as an error gave it, with Apache's own tool."""
    command = command.replace("NAMESRV_HOST:9876", f"127.0.0.1:{stack.ports.namesrv}")
    arguments = shlex.split(command.replace("CLUSTER", settings.CLUSTER))[1:]
    java = [
        part for part in settings.java_command("namesrv", stack.home, stack.access) if "DumpLoadedClassList" not in part
    ]
    options = [part for part in java[len(build.java()) :] if part.startswith(("-D", "-X", "--add-opens"))]
    done = subprocess.run(
        [*build.java(), *options, "org.apache.rocketmq.tools.command.MQAdminStartup", *arguments],
        cwd=stack.home,
        env=settings.environment(stack.home, stack.ports),
        capture_output=True,
        text=True,
    )
    assert "success" in done.stdout, done.stdout + done.stderr


async def test_the_commands_in_the_errors_make_a_missing_topic_and_group(stack, address, producer):
    with pytest.raises(NotProvisioned, match=f"has no topic '{address.topic}-mail'"):
        await producer.send("a", b"value", queue="mail")
    async with Consumer(address, queue="mail") as consumer:
        with pytest.raises(NotProvisioned, match=f"has no topic '{address.topic}-mail'") as missing:
            await consumer.join()
        make_topic, make_group = str(missing.value).splitlines()[1:]
        await asyncio.to_thread(mqadmin, stack, make_topic)
        await once_available(lambda: producer.send("a", b"value", queue="mail"))

        with pytest.raises(NotProvisioned, match=f"has no consumer group '{address.topic}-mail-workers'"):
            await consumer.join()
        await asyncio.to_thread(mqadmin, stack, make_group)
        assert bodies(await take(consumer)) == [b"value"]


async def test_a_topic_of_another_type_is_named(stack, address, producer):
    topic = address.topic_for("plain")
    stack.create_topic(topic, "NORMAL")
    with pytest.raises(NotProvisioned, match="not of type LITE"):
        await producer.send("a", b"value", queue="plain")
    async with Consumer(address, queue="plain") as consumer:
        with pytest.raises(NotProvisioned, match="not of type LITE"):
            await consumer.join()


async def test_a_group_that_is_bound_to_another_topic_is_named(stack, address):
    topic = address.topic_for("mail")
    stack.create_group(address.group_for("mail"), address.topic)
    stack.create_topic(topic)
    async with Consumer(address, queue="mail") as consumer:
        with pytest.raises(NotProvisioned, match=f"bound to the topic '{topic}'"):
            await consumer.join()
