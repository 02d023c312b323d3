"""Makes topics and groups over RocketMQ's own wire protocol, which takes milliseconds where `mqadmin` takes seconds.

A frame is its length, its header's length, a JSON header and a body.
"""

import json
import socket
import struct

from infra.rocketmq.errors import StackError

_CREATE_TOPIC, _CONFIGURE, _GET_MAX_OFFSET, _GET_ROUTE, _CREATE_GROUP = 17, 25, 30, 105, 200


def create_topic(broker_port: int, topic: str, kind: str, idle_minutes: int) -> None:
    fields = {
        "topic": topic,
        "defaultTopic": "TBW102",
        "readQueueNums": "1",
        "writeQueueNums": "1",
        "perm": "6",
        "order": "false",
        "topicFilterType": "SINGLE_TAG",
        "attributes": f"+message.type={kind}" + (f",+lite.topic.expiration={idle_minutes}" if kind == "LITE" else ""),
    }
    _require(_ask(broker_port, _CREATE_TOPIC, fields), f"topic {topic!r}")


def create_group(broker_port: int, group: str, topic: str, *, wildcard: bool = True) -> None:
    config = {
        "groupName": group,
        "consumeMessageOrderly": True,
        "retryMaxTimes": 1_000_000,  # dead letters are the ledger's
        "attributes": {
            "+lite.bind.topic": topic,
            **({"+lite.sub.wildcard": "true"} if wildcard else {}),
            "+lite.sub.client.max.event.cnt": "1000000",  # at the default of 400, a backlog takes minutes to drain
        },
    }
    _require(_ask(broker_port, _CREATE_GROUP, {}, json.dumps(config).encode()), f"group {group!r}")


def configure(broker_port: int, **settings: object) -> None:
    body = "".join(f"{name}={value}\n" for name, value in settings.items()).encode()
    _require(_ask(broker_port, _CONFIGURE, {}, body), "settings")


def brokers_in_route(namesrv_port: int, topic: str) -> int:
    return _ask(namesrv_port, _GET_ROUTE, {"topic": topic})["body"].count(b'"writeQueueNums"')


def last_offset(broker_port: int, topic: str, channel: str) -> int:
    """How many messages a channel has had. Not above 0 if the broker has no such channel."""
    reply = _ask(broker_port, _GET_MAX_OFFSET, {"topic": f"%LMQ%${topic}${channel}", "queueId": "0"})
    return int(reply["extFields"]["offset"])


def _ask(port: int, code: int, fields: dict[str, str], body: bytes = b"") -> dict:
    header = json.dumps({"code": code, "language": "PYTHON", "opaque": 1, "flag": 0, "extFields": fields}).encode()
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=30) as link, link.makefile("rb") as reply:
            link.sendall(struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body)
            length, header_length = struct.unpack(">II", reply.read(8))
            frame = reply.read(length - 4)
            return json.loads(frame[:header_length]) | {"body": frame[header_length:]}
    except (OSError, struct.error) as error:
        raise StackError(f"RocketMQ does not answer on port {port}: {error}.") from None


def _require(reply: dict, what: str) -> None:
    if reply["code"]:
        raise StackError(f"The broker refused to make the {what}: {reply.get('remark')}")
