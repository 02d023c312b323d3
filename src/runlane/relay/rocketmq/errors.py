"""What the proxy's refusals mean, and what to do about them."""

from runlane.relay.rocketmq.address import Address
from runlane.schemas.errors import Unavailable
from runlane.schemas.values import printable

# Without an expiry the broker keeps every channel for ever, and each session has one.
IDLE_CHANNEL_MINUTES = 30


class NotProvisioned(Unavailable):
    """A queue's topic or group is missing or of the wrong kind, or its every broker is down: they look alike."""


class BrokerFailed(Unavailable):
    """The proxy is up, and a broker behind it failed. Others may be well."""


class MessageRefused(Unavailable):
    """The broker is up, and will not take this one message. Other messages may still be sent."""


_ABOUT_THE_GROUP = ("group not found", "subscription group", "bind topic", "regular group")
_ABOUT_THE_MESSAGE = ("ILLEGAL_LITE_TOPIC", "ILLEGAL_MESSAGE_", "MESSAGE_BODY_", "MESSAGE_PROPERTIES_", "PAYLOAD_TOO_")


def admin_commands(address: Address, queue: str) -> tuple[str, str]:
    """The commands that make a queue's topic and group. The proxy tells neither the name server nor the cluster."""
    topic, where = address.topic_for(queue), "-n NAMESRV_HOST:9876 -c CLUSTER"
    return (
        f"mqadmin updateTopic {where} -t {topic} -r 1 -w 1 "
        f"-a +message.type=LITE,+lite.topic.expiration={IDLE_CHANNEL_MINUTES}",
        f"mqadmin updateSubGroup {where} -g {address.group_for(queue)} -o true -r 1000000 --attributes "
        f"+lite.bind.topic={topic},+lite.sub.wildcard=true,+lite.sub.client.max.event.cnt=1000000",
    )


def not_provisioned(address: Address, queue: str, fault: str) -> NotProvisioned:
    commands = "".join(f"\n  {command}" for command in admin_commands(address, queue))
    return NotProvisioned(
        f"RocketMQ at {address.endpoint} {fault}. If the broker is up, make the topic and group of queue {queue!r} "
        f"with these commands, giving your own name server and cluster:{commands}"
    )


def refusal(address: Address, queue: str, code: str, detail: str) -> Unavailable:
    """The error for a status other than OK. The proxy passes on several of the broker's refusals only as text."""
    topic, group, text = address.topic_for(queue), address.group_for(queue), detail.lower()
    conflict = code == "MESSAGE_PROPERTY_CONFLICT_WITH_TYPE"
    if (
        code == "TOPIC_NOT_FOUND"
        or f"topic [{topic.lower()}] not exist" in text
        or (conflict and "unspecified" in text)
    ):
        return not_provisioned(address, queue, f"has no topic {topic!r}, or no running broker that serves it")
    if conflict or "message type not match" in text:
        return not_provisioned(address, queue, f"has a topic {topic!r} that is not of type LITE")
    if code == "CONSUMER_GROUP_NOT_FOUND" or any(words in text for words in _ABOUT_THE_GROUP):
        fault = f"has no consumer group {group!r} bound to the topic {topic!r}, on one broker or more"
        return not_provisioned(address, queue, fault)
    said = f"{code}: {_line(detail)}"
    if code in ("UNAUTHORIZED", "UNAUTHENTICATED", "FORBIDDEN", "PERMISSION_DENIED"):
        return Unavailable(
            f"RocketMQ at {address.endpoint} refused access ({said}). Check RUNLANE_ROCKETMQ_ACCESS_KEY and "
            f"RUNLANE_ROCKETMQ_SECRET_KEY, and that key's rights to the topic {topic!r} and the group {group!r}."
        )
    if code == "LITE_TOPIC_QUOTA_EXCEEDED" or "lmq_consume_queue_num_exceeded" in text:
        return MessageRefused(
            f"RocketMQ at {address.endpoint} has as many channels as its quota allows. Raise the broker's "
            "maxLmqConsumeQueueNum, turn off enableLmqQuota, or shorten the topic's lite.topic.expiration."
        )
    if code.startswith(_ABOUT_THE_MESSAGE) or "the message is illegal" in text:
        return MessageRefused(f"RocketMQ at {address.endpoint} refused a message ({said}).")
    return BrokerFailed(f"RocketMQ's proxy at {address.endpoint} could not serve the request ({said}).")


def unreachable(address: Address, tls: bool, code: str, detail: str) -> Unavailable:
    also = (
        "its certificate names that host and is signed by an authority in RUNLANE_ROCKETMQ_CA_FILE"
        if tls
        else "it does not need RUNLANE_ROCKETMQ_TLS=true"
    )
    return Unavailable(
        f"RocketMQ's proxy at {address.endpoint} does not answer ({code}: {_line(detail)}). "
        f"Check that it is running, that this is its gRPC port, and that {also}."
    )


def _line(detail: str) -> str:
    return printable(" ".join(detail.split()), limit=400).rstrip(".")
