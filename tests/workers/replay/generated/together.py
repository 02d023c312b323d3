"""The ways in which a handler runs branches at once. Each gives the numbers of those that count, in their order."""

import asyncio
from contextlib import suppress
from functools import partial

HOUR = 3600


async def gather(branches):
    await asyncio.gather(*(branch() for branch in branches), return_exceptions=True)
    return list(range(len(branches)))


async def semaphore(branches):
    one = asyncio.Semaphore(1)

    async def limited(branch):
        async with one:
            await branch()

    return await gather([partial(limited, branch) for branch in branches])


async def task_group(branches):
    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(branch()) for branch in branches]
    return [number for number, task in enumerate(tasks) if not task.cancelled()]


async def race(branches, *, losers_finish=False):
    tasks = [asyncio.create_task(branch()) for branch in branches]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if losers_finish:
            await asyncio.wait(tasks)
        return [min(map(tasks.index, done))]
    finally:
        await _cancel(tasks)


async def as_completed(branches):
    async def numbered(number):
        with suppress(Exception):
            await branches[number]()
        return number

    tasks = [asyncio.create_task(numbered(number)) for number in range(len(branches))]
    try:
        return [await next_one for next_one in asyncio.as_completed(tasks)]
    finally:
        await _cancel(tasks)


async def timeout(seconds, branches):
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            if len(branches) > 1:
                return await gather(branches)
            with suppress(Exception):
                await branches[0]()
            return [0]
    return []


async def wait_for(seconds, branches):
    with suppress(TimeoutError):
        return await asyncio.wait_for(gather(branches), seconds)
    return []


async def _cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


WAYS = {way.__name__: way for way in (gather, race, task_group, as_completed, semaphore)} | {
    "full race": partial(race, losers_finish=True),
    "short timeout": partial(timeout, 0.02),
    "long timeout": partial(timeout, 1.5 * HOUR),
    "wait_for": partial(wait_for, 1.5 * HOUR),
    "endless timeout": partial(timeout, 10_000 * HOUR),
}
WAIT_FOR_ALL = ("gather", "semaphore", "as_completed", "endless timeout")
GIVE_UP = ("race", "short timeout", "long timeout", "wait_for")
