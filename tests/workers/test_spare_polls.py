"""A crowded worker has two polls in flight. It must still keep to its concurrency and know all of its leases."""

import asyncio

import psycopg
import pytest

from runlane import NewTask
from runlane.ledger.runs.polls import Poll
from runlane.platform.app import served_by
from runlane.relay.transport import PostgresTransport
from runlane.workers.worker import Worker
from tests.support.waiting import eventually

CONCURRENCY, TASKS = 600, 2400


class Crowd:
    def __init__(self, app, url, sql):
        self.gate, self.most_running, self._sql = asyncio.Event(), 0, sql

        @app.task
        async def job(ctx):
            self.most_running = max(self.most_running, len(self.worker._runs))
            await self.gate.wait()

        transport = PostgresTransport(lambda: url)
        self.worker = Worker(served_by(app), lambda: url, transport, lease=600, concurrency=CONCURRENCY)

    async def reach(self, state, least):
        query = "SELECT count(*) >= %s FROM runlane.task WHERE state = %s"
        await eventually(lambda: self._sql(query, least, state)[0][0], f"{least} tasks to be {state}")


@pytest.fixture
async def crowd(app, url, sql, client):
    ids = client.enqueue_many([NewTask("job")] * TASKS)
    crowd = Crowd(app, url, sql)
    crowd.first = ids[0]
    working = asyncio.create_task(crowd.worker.run())
    await crowd.reach("running", CONCURRENCY)
    yield crowd
    crowd.worker.stop(0)
    await working


async def test_a_crowded_worker_goes_on_beside_a_poll_that_waits_for_a_lock(crowd, url):
    with psycopg.connect(url) as other:
        other.execute("SELECT FROM runlane.task_row WHERE id = %s FOR UPDATE", [crowd.first])
        crowd.gate.set()
        await crowd.reach("succeeded", TASKS - CONCURRENCY)

    await crowd.reach("succeeded", TASKS)
    assert crowd.most_running == CONCURRENCY


async def test_a_spare_polls_claims_are_not_taken_for_strays(crowd, sql):
    worker, run, releases = crowd.worker, crowd.worker._database.run, []

    main_poll = asyncio.Lock()  # the worker itself releases strays only between its main polls

    async def release_strays():
        async with main_poll:
            await worker._release_strays()

    async def release_strays_before_the_reply_is_read(operation, *connection):
        if operation.__name__ == "poll" and not is_spare(asyncio.current_task()):
            async with main_poll:
                return await run(operation, *connection)
        reply = await run(operation, *connection)
        if isinstance(reply, Poll) and reply.claims and not releases:
            releases.append(asyncio.create_task(release_strays()))
            await asyncio.wait(releases, timeout=0.5)  # it ends in this time only if it does not wait for the poll
        return reply

    worker._database.run = release_strays_before_the_reply_is_read
    crowd.gate.set()

    await crowd.reach("succeeded", TASKS)
    await releases[0]
    assert sql("SELECT count(*) FROM runlane.task_run") == [(TASKS,)]


def is_spare(task):
    return task.get_coro().__name__ == "_take_spare_polls"
