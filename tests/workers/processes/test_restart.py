"""A crash of the database itself."""

import os
import signal

import pytest

from runlane import NewTask, Unavailable
from tests.support.waiting import until
from tests.workers.processes.crew import SHORT_LEASE, outcomes
from tests.workers.processes.durable import server  # noqa: F401

pytestmark = pytest.mark.processes


def is_unavailable(client):
    try:
        client.tasks(limit=1)
    except Unavailable:
        return True
    return False


@pytest.mark.parametrize("crash", [signal.SIGQUIT, signal.SIGKILL], ids=["immediate stop", "killed"])
def test_services_ride_out_a_crash_of_the_database(crew, diary, client, server, crash):  # noqa: F811
    scheduler = crew.fleet.start("scheduler")
    steady = crew.worker("--concurrency", 10)
    kept = client.enqueue_many([NewTask("gated_once")] * 10)
    diary.expect("start", 10)
    doomed = crew.worker("--concurrency", 200, lease=SHORT_LEASE)
    orphans = client.enqueue_many([NewTask("three_steps")] * 200)
    diary.expect("two", 200)
    queued = client.enqueue("mark")
    client.set_schedule("beat", "nothing", every="1s")
    until(lambda: client.tasks(name="nothing"), "a slot to fire")
    doomed.crash()
    os.kill(server.pid, crash)

    until(lambda: is_unavailable(client), "the client to notice")
    with pytest.raises(Unavailable):
        client.enqueue("mark")
    diary.open_gate("go")  # these steps end while there is nowhere to store them
    diary.open_gate("two")
    until(lambda: "A run is waiting" in steady.output, "the worker to notice")
    server.start()
    until(lambda: not is_unavailable(client), "any pooler to notice")

    back_at = client.enqueue("mark").created_at
    until(lambda: client.tasks(name="nothing")[0].scheduled_fire_time > back_at, "slots to fire again")
    client.pause_schedule("beat")
    crew.all_succeed(212 + len(client.tasks(name="nothing", limit=1000)))
    assert (steady.poll(), scheduler.poll()) == (None, None)
    assert [outcomes(client, task) for task in (*kept, queued)] == [["succeeded"]] * 11
    assert sorted(entry.task for entry in diary.read("one")) == sorted(orphans)
