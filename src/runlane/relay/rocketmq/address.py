"""Where things are on the broker: the proxy, each queue's topic and group, and each session's channel."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Self

from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput

DEFAULT_QUEUE = "default"

_GROUP_SUFFIX = "-workers"
_LONGEST_TOPIC = 120 - len(_GROUP_SUFFIX)  # the broker's limit on a group is tighter than that on a topic
_URL = re.compile(r"(?i:rocketmq)://(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})/([^/?#]+)/?")
_TOPIC = re.compile(rf"[A-Za-z0-9_-]{{1,{_LONGEST_TOPIC}}}")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    topic: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """Refusals do not quote `url`, which may hold a secret."""
        if "@" in url:
            raise InvalidInput(
                "RUNLANE_TRANSPORT takes no user or password. "
                "Set RUNLANE_ROCKETMQ_ACCESS_KEY and RUNLANE_ROCKETMQ_SECRET_KEY."
            )
        if not (parts := _URL.fullmatch(url.strip())):
            raise InvalidInput(
                "RUNLANE_TRANSPORT must be rocketmq://HOST:PORT/TOPIC, with the proxy's gRPC address and the "
                "parent topic, such as rocketmq://127.0.0.1:8081/runlane."
            )
        if not _TOPIC.fullmatch(parts[4]):
            raise InvalidInput(
                f"The topic in RUNLANE_TRANSPORT must be 1 to {_LONGEST_TOPIC} letters, digits, '-' or '_'."
            )
        port = checks.integer(int(parts[3]), "The port in RUNLANE_TRANSPORT", least=1, most=65_535)
        return cls(parts[1] or parts[2], port, parts[4])

    @property
    def endpoint(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def topic_for(self, queue: str) -> str:
        topic = self.topic if queue == DEFAULT_QUEUE else f"{self.topic}-{checks.queue(queue)}"
        if len(topic) > _LONGEST_TOPIC:
            raise InvalidInput(
                f"Queue {queue!r} needs the RocketMQ topic {topic!r}, which has {len(topic)} characters; "
                f"the limit is {_LONGEST_TOPIC}. Shorten the queue's name or the parent topic's."
            )
        return topic

    def group_for(self, queue: str) -> str:
        return self.topic_for(queue) + _GROUP_SUFFIX

    def __str__(self) -> str:
        return f"rocketmq://{self.endpoint}/{self.topic}"


def channel_name(tenant: str, session: str) -> str:
    """The broker's name for `t/{tenant}/s/{session}`: 64 hex digits, which is as long as it allows.

    The pair is hashed as JSON, since joined with '/' two different pairs could read the same.
    """
    return hashlib.sha256(json.dumps([tenant, session]).encode()).hexdigest()
