"""A RocketMQ name server, broker and proxy for development and tests, reachable from this machine only."""

from infra.rocketmq.errors import StackError
from infra.rocketmq.settings import Access, Ports
from infra.rocketmq.stack import Stack

__all__ = ["Access", "Ports", "Stack", "StackError"]
