"""A client for RocketMQ's Lite topics. It speaks gRPC to one proxy, and knows nothing of the ledger.

The broker can drop, repeat and reorder messages, so a message is only ever a hint to look in the ledger.
"""

from runlane.relay.rocketmq.address import Address, channel_name
from runlane.relay.rocketmq.consumer import Consumer, Delivery
from runlane.relay.rocketmq.errors import MessageRefused
from runlane.relay.rocketmq.producer import Producer, Route
from runlane.relay.rocketmq.security import Security

__all__ = ["Address", "Consumer", "Delivery", "MessageRefused", "Producer", "Route", "Security", "channel_name"]
