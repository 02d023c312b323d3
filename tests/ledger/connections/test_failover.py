"""Real streaming replication: standbys, promotions, and what a replica has missed."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from runlane import Client, Unavailable
from runlane.ledger.connections.errors import Outage
from runlane.ledger.migrate import migrate
from runlane.ledger.steps import journal
from runlane.server.api.streams import last_seen
from tests.support import replicas
from tests.support.fixtures import assert_clean_audit
from tests.support.fleet import Fleet
from tests.support.lane import Lane, item
from tests.support.pgbouncer import pgbouncer
from tests.support.streams import standing
from tests.support.waiting import PATIENCE, reach, until

pytestmark = pytest.mark.replicas

JOBS = "tests.workers.processes.jobs:app"
AWAITING_STANDBY = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def primary():
    with replicas.primary() as server:
        yield server


@pytest.fixture
def fleet(primary, tmp_path):
    with closing(Fleet(primary.url, tmp_path)) as fleet:
        fleet.env["RUNLANE_LEASE_SECONDS"] = "30"
        yield fleet


def says(process, words):
    until(lambda: words in process.output or process.poll() is not None, repr(words))
    assert words in process.output, process.output


def test_services_wait_for_a_restart_or_a_promotion_but_not_for_a_wrong_password(primary, fleet):
    standby = primary.standby()
    with Client(standby.url) as client, pytest.raises(Unavailable, match="it is a standby"):
        client.tasks()
    with Client(f"{standby.url}?target_session_attrs=standby") as client:
        assert client.schedules() == []
        assert client.tasks() == []
    with closing(Lane(f"{standby.url}?target_session_attrs=any")) as lane:  # as behind a pooler that was repointed
        for call in (lane.register, lane.sweep, lane.renew):
            with pytest.raises(Outage, match=r"read-only|recovery"):
                call()
    assert not migrate(replicas.url_of(standby, primary))
    with Client(replicas.url_of(standby, primary)) as client:  # a standby that no URL has named would be held as a copy
        assert not client.ledger().is_copy
    with Client(
        make_conninfo(replicas.url_of(standby, primary), options="-c default_transaction_read_only=on")
    ) as reader:
        assert reader.tasks() == []
    standby.catch_up(primary)

    primary.stop("fast")
    services = [fleet.worker(JOBS, ready=False), fleet.start("scheduler")]
    services += [fleet.worker(JOBS, ready=False, RUNLANE_DATABASE_URL=standby.url)]
    impatient = fleet.worker(JOBS, ready=False)
    for service in (*services, impatient):
        says(service, "is waiting. Cannot reach")
    impatient.send_signal(signal.SIGTERM)
    assert impatient.wait(PATIENCE) == 0
    primary.start()
    standby.promote()
    for service, words in zip(services, ["serves the queues", "is running", "serves the queues"], strict=True):
        says(service, words)

    primary.sql("CREATE ROLE clerk LOGIN PASSWORD 'right'")
    rules = primary.data / "pg_hba.conf"
    rules.write_text(f"host all clerk 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    primary.set()
    wrong = make_conninfo(primary.url, user="clerk", password="***")
    [sentence] = fleet.run("worker", JOBS, status=1, RUNLANE_DATABASE_URL=wrong).stderr.splitlines()
    assert sentence.endswith('authentication failed for user "clerk". The URL has a placeholder for its password.')


def test_a_worker_drops_the_claims_that_a_promoted_replica_missed_and_carries_on(primary, fleet):
    standby = primary.standby()
    fleet.env["RUNLANE_DATABASE_URL"] = url = replicas.url_of(standby, primary)
    with Client(url) as client:
        kept = [client.enqueue("gated", {"label": n}, session=session) for n, session in enumerate([None, "s"])]
        standby.catch_up(primary)
        standby.stop_streaming()
        worker, scheduler = fleet.worker(JOBS), fleet.start("scheduler")  # so even the registration is lost
        client.enqueue("gated")
        for _ in range(100):  # so that the worker has seen transactions that the replica has yet to reach
            last = client.enqueue("nothing")
        reach(client, last, "succeeded")
        fleet.diary.expect("start", 3)
        says(scheduler, "is running")
        [(highest,)] = primary.sql("SELECT max(id) FROM runlane.task_run")

        primary.stop()
        standby.promote()
        later = client.enqueue("nothing")
        fleet.diary.expect("stopped", 3)
        fleet.diary.open_gate("go")
        for task in (*kept, later):
            reach(client, task, "succeeded")
        assert standby.sql("SELECT count(*), min(id) > %s FROM runlane.task_run", highest) == [(3, True)]
        until(lambda: standby.sql("SELECT FROM runlane.worker WHERE alive_until > now()"), "the worker to register")
    assert (worker.poll(), scheduler.poll()) == (None, None)
    assert "Traceback" not in worker.output + scheduler.output
    assert_clean_audit(url)


def test_readers_that_are_ahead_of_a_promoted_replica_begin_again_and_miss_nothing(primary):
    def say(text):
        lane.run(journal.store([], [item(claim, "text", text, part="1.1", step="say")]))

    standby = primary.standby()
    with Client(url := replicas.url_of(standby, primary)) as client, closing(Lane(url)) as lane:
        task = client.enqueue("job")
        lane.emit(claim := lane.claim()[0], "kept")
        say("One, ")
        standby.catch_up(primary)
        standby.stop_streaming()
        say("and a long piece that is lost.")
        lane.emit(claim, "lost")
        stream, events = client.stream(task), client.events(task.id)
        before = list(islice(stream, 3))
        assert list(islice(events, 2)) == ["kept", "lost"]

        primary.stop()
        standby.promote()
        say("two. " * 20)  # which would have taken the lost positions, and more
        lane.emit(claim, "new")
        lane.settle(claim)
        after = list(stream)
        told = [(it.kind, it.is_repeat) for it in after[:-1]]
        assert told == [("reset", False), ("event", True), ("text", True), ("text", False), ("event", False)]
        assert standing(before + after) == "One, " + "two. " * 20
        assert list(events) == ["new"]
        assert list(client.stream(task, after=before[-1].cursor)) == after
        assert next(client.stream(task, after=before[0].cursor)).value == "One, "
        assert list(client.stream(task, after=last_seen(str(after[3].cursor))[1])) == after[4:]
        assert client.logs(task.id, after=after[3].cursor) == []


def test_a_synchronous_standby_has_all_that_was_acknowledged_and_runs_go_on_there(primary, fleet):
    standby = primary.standby(synchronous=True)
    fleet.env["RUNLANE_DATABASE_URL"] = url = replicas.url_of(primary, standby)
    fleet.worker(JOBS)
    with Client(url) as client, ThreadPoolExecutor() as threads:
        running = client.enqueue("three_steps")
        fleet.diary.expect("two")
        acknowledged = [client.enqueue("unserved") for _ in range(20)]
        standby.stop_streaming()

        # Each is cut short while it waits, which leaves its task visible. Sent again, it must go on waiting.
        for options in ({}, {"key": "k"}):
            enqueue = threads.submit(Client(make_conninfo(url, application_name="cut")).enqueue, "lost", **options)
            waiting = f"{AWAITING_STANDBY} AND application_name = 'cut'"
            [(pid,)] = until(lambda waiting=waiting: primary.sql(waiting), "the enqueue to wait")
            primary.sql("SELECT pg_cancel_backend(%s)", pid)
            with pytest.raises(Unavailable, match="no synchronous standby confirmed"):
                enqueue.result()
        again = threads.submit(Client(make_conninfo(url, application_name="cut")).enqueue, "lost", key="k")
        until(lambda: again.done() or primary.sql(waiting), "the repeated enqueue to wait")
        assert not again.done()

        primary.stop()
        assert isinstance(again.exception(), Unavailable)
        standby.promote()
        assert {task.id for task in client.tasks()} == {task.id for task in (running, *acknowledged)}
        fleet.diary.open_gate("two")
        assert reach(client, running, "succeeded").attempt == 1
    assert_clean_audit(url)


def test_a_plain_enqueue_that_is_sent_again_waits_for_the_standby_too(primary):
    insert = """SELECT runlane.insert_plain(
        '00000000-0000-7000-8000-000000000001', 'job', 'default', '{}', NULL, NULL, NULL, NULL, NULL)"""
    primary.sql(insert)
    primary.set(synchronous_standby_names="absent")
    primary.stop("fast")
    primary.start()
    with psycopg.connect(primary.url, autocommit=True) as connection:
        connection.pgconn.send_query(insert.encode())
        until(lambda: primary.sql(AWAITING_STANDBY), "it to wait", timeout=10)
        primary.stop()
        connection.close()


def test_a_promoted_replica_repeats_no_fence_though_its_clock_is_behind_and_serves_through_a_pooler(primary):
    def claim(url):
        with Client(url) as client, closing(Lane(url)) as lane:
            client.enqueue("job")
            [claimed] = lane.claim(1)
        return claimed.fence

    primary.sql("SELECT setval('runlane.fence', 1::bigint << 62)")  # as a server whose clock was far ahead left it
    standby = primary.standby()
    first = claim(replicas.url_of(primary, standby))  # a standby that no URL has named would be held as a copy
    standby.catch_up(primary)
    standby.stop_streaming()
    primary.sql("SELECT nextval('runlane.fence') FROM generate_series(1, 100)")  # a sequence is logged a little ahead
    missed = claim(primary.url)
    primary.stop()
    with pgbouncer(standby.url, owned=standby.data) as pooler:  # it has met the standby, and remembers it as one
        with Client(f"{pooler}postgres") as client, pytest.raises(Outage, match="it is a standby"):
            client.tasks()
        standby.promote()
        assert first < missed < claim(standby.url)
        claim(f"{pooler}postgres")
