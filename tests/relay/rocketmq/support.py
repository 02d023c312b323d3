import asyncio
from functools import partial

from runlane.schemas.errors import Unavailable


async def once_available(call, seconds=90):
    deadline = asyncio.get_running_loop().time() + seconds
    while True:
        try:
            return await call()
        except Unavailable:
            if asyncio.get_running_loop().time() > deadline:
                raise
            await asyncio.sleep(0.1)


async def take(consumer, count=1, *, acknowledge=False, seconds=90):
    """At least `count` deliveries, through any outage."""
    taken = []
    async with asyncio.timeout(seconds):
        while len(taken) < count:
            batch = await once_available(lambda: consumer.receive(wait=1))
            if acknowledge:
                assert await once_available(partial(consumer.acknowledge, batch)) == []
            taken += batch
    return taken


def bodies(deliveries):
    return [delivery.body for delivery in deliveries]
