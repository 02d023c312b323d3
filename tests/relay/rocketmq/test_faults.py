"""Something is killed with work in flight, and every task still ends once and in order."""

import asyncio
import signal
import subprocess
import sys

import pytest

from runlane.relay.rocketmq import Consumer, channel_name
from tests.relay.rocketmq.support import take
from tests.relay.transports.rig import APP
from tests.support.waiting import reach, until

pytestmark = [pytest.mark.rocketmq, pytest.mark.brokers(1)]

RECOVERY = 150


def test_a_relay_is_killed_between_publish_and_stamp(rig, fleet, sql):
    rig.pretend_to_serve("noted")  # so that no claim answers the rows before the test has looked at them
    ids = rig.enqueue_lines(10, 4)
    dying = subprocess.run([sys.executable, "-m", "tests.relay.rocketmq.dying"], env=fleet.env, timeout=60)
    assert dying.returncode == -signal.SIGKILL
    assert sql("SELECT count(sending), count(published_at) FROM runlane.outbox") == [(10, 0)]

    sql("DELETE FROM runlane.receiver")
    rig.worker(relay=False)
    rig.starts(1)  # by the message that it did publish
    rig.relay()
    rig.assert_once_and_in_order(ids)


def test_a_worker_is_killed_between_commit_and_acknowledge(rig, client, fleet):
    dying = rig.worker(app="tests.relay.rocketmq.dying:app")
    ids = rig.enqueue_lines(1, 4)
    assert dying.wait(60) == -signal.SIGKILL
    assert client.get(ids[0]).state == "succeeded"

    rig.worker()
    rig.assert_once_and_in_order(ids)
    until(lambda: fleet.json("channels")[0]["redeliveries"], "the unacknowledged envelope to come again")
    [channel] = fleet.json("channels")
    assert (channel["channel"], channel["unacknowledged"]) == ("t/default/s/s0", 0)
    assert channel["redeliveries"] >= 1 and channel["lite_topic"] == channel_name("default", "s0")


@pytest.mark.parametrize("claimed", [False, True], ids=["a copy", "a retry"])
def test_a_task_without_a_session_does_not_wait_for_a_dead_worker_s_hold(rig, client, lane, address, sql, claimed):
    async def hold_for_an_hour():
        async with Consumer(address, invisible_for=3600) as consumer:
            await take(consumer, seconds=40)

    rig.pretend_to_serve("noted")
    rig.relay()
    task = client.enqueue("noted")
    asyncio.run(hold_for_an_hour())
    sql("DELETE FROM runlane.receiver")
    if claimed:
        assert lane.another(names=("noted",)).turn(room=1, offered=[(task.id, 1)]).claims
        lane.advance(600)

    rig.worker()
    assert reach(client, task, "succeeded").attempt == 1 + claimed


@pytest.mark.timeout(300)
@pytest.mark.parametrize("victim", ["proxy", pytest.param("brokers", marks=pytest.mark.brokers(2))])
def test_a_server_is_killed_and_everyone_reconnects(rig, stack, client, victim):
    processes = [rig.relay(), rig.relay(), rig.worker(), rig.worker()]
    ids = [client.enqueue("noted", {"gate": "g"}, session="s0").id, *rig.enqueue_lines(10, 15, seconds=0.1)]
    rig.starts(20)
    stack.kill(*(stack.brokers if victim == "brokers" else [victim]))
    ids += rig.enqueue_lines(12, 2)  # enqueue keeps working
    until(lambda: all("is waiting" in worker.output for worker in processes[2:]), "the workers to notice")
    rig.diary.open_gate("g")
    reach(client, ids[0], "succeeded")  # and a result needs no broker
    assert client.get(ids[-1]).state == "queued"

    stack.start()
    rig.assert_once_and_in_order(ids, RECOVERY)
    assert [process.poll() for process in processes] == [None] * 4


@pytest.mark.timeout(300)
def test_the_broker_s_store_is_wiped_with_the_only_envelopes_in_it(rig, stack, address, sql):
    rig.pretend_to_serve("noted")
    rig.relay()
    ids = rig.enqueue_lines(10, 4)
    until(lambda: sql("SELECT count(published_at) FROM runlane.outbox") == [(10,)], "the rows to be stamped")
    sql("DELETE FROM runlane.receiver")
    stack.wipe()
    worker = rig.fleet.worker(APP)

    stack.start()
    stack.create(address.topic)
    rig.assert_once_and_in_order(ids, RECOVERY)
    until(lambda: sql("SELECT count(*) FROM runlane.channel WHERE republished > 0") == [(10,)], "the copies' counts")
    assert worker.poll() is None


def test_a_task_that_outlasts_its_hold_runs_once_and_is_never_redelivered(rig, client, sql):
    rig.worker()
    rig.worker()
    ids = [client.enqueue("noted", {"seconds": 25}, session="s").id]  # the hold is 10 s
    rig.starts(1)
    assert until(lambda: rig.fleet.json("channels"))[0]["unacknowledged"] == 1
    ids += [client.enqueue("noted", session="s").id]

    rig.assert_once_and_in_order(ids)
    [(redeliveries, republished)] = sql("SELECT redeliveries, republished FROM runlane.channel")
    assert redeliveries <= republished


def test_a_worker_that_is_cut_off_from_the_ledger_lets_go_of_its_channels(rig, client, url, sql):
    sql(f"CREATE ROLE {(role := rig.address.topic.replace('-', '_'))} LOGIN SUPERUSER")
    rig.worker(RUNLANE_DATABASE_URL=f"{url}{'&' if '?' in url else '?'}user={role}")
    task = client.enqueue("noted", {"gate": "g"}, session="s")
    rig.starts(1)
    sql(f"ALTER ROLE {role} NOLOGIN")
    assert sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", role)

    successor = rig.worker()
    rig.starts(1, pid=successor.pid)
    rig.diary.open_gate("g")
    assert reach(client, task, "succeeded").attempt == 2


def test_the_transport_changes_in_either_direction_with_work_in_flight(rig, fleet, sql):
    ids = rig.enqueue_lines(8, 30, seconds=0.05)
    for transport in ("rocketmq", "postgres", "rocketmq"):
        started = len(rig.diary.read("start"))
        if transport == "postgres":
            worker = fleet.worker(APP, "--concurrency", 4, RUNLANE_TRANSPORT="postgres")
        else:
            worker = rig.worker("--concurrency", 4)
        rig.starts(started + 10)
        for process in (worker, *rig.relays):
            process.terminate()
        assert [process.wait(60) for process in (worker, *rig.relays)] == [0] * (1 + len(rig.relays))
        rig.relays.clear()
        ids += rig.enqueue_lines(8, 5, seconds=0.05)

    fleet.worker(APP, RUNLANE_TRANSPORT="postgres")
    rig.worker()  # for a while, both at once
    rig.assert_once_and_in_order(ids)
    assert sql("SELECT 1 FROM runlane.outbox") == []
