"""A worker's app, and a relay, that are killed at the worst moment."""

import asyncio
import os
import signal

from runlane.platform.location import locator
from runlane.platform.transports import broker
from runlane.relay.broker import BrokerTransport
from runlane.relay.publisher import Relay
from runlane.relay.rocketmq import Producer
from tests.relay.transports.app import app

__all__ = ["app"]


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


class DiesOnceItHasPublished(Producer):
    async def send(self, *arguments, **options):
        await super().send(*arguments, **options)
        die()


if __name__ == "__main__":
    asyncio.run(Relay(locator(), DiesOnceItHasPublished(*broker())).run())
else:
    BrokerTransport.acknowledge = die
