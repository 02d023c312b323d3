"""A connection that stops answering is replaced, and a statement that is only slow is not."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest
from psycopg.conninfo import conninfo_to_dict

from runlane import Client
from runlane.ledger.connections import connecting
from runlane.ledger.connections.database import Database
from runlane.ledger.ops import select_one
from tests.support.hosted import admin_url
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import reach, until
from tests.workers.processes.wire import Wire

pytestmark = [pytest.mark.slow, pytest.mark.direct(reason="they bring their own pooler")]

LISTENING = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query = 'LISTEN runlane'"
PRESENT = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock'"


def test_a_worker_whose_proxy_stops_forwarding_reconnects_and_keeps_its_lease(url, client, fleet, sql):
    with Wire(url) as wire:
        fleet.worker("tests.workers.processes.jobs:app", RUNLANE_DATABASE_URL=wire.url, RUNLANE_LEASE_SECONDS="30")
        running = client.enqueue("gated")
        fleet.diary.expect("start")
        before = [set(until(lambda query=query: sql(query))) for query in (LISTENING, PRESENT)]
        wire.stall()
        fleet.diary.open_gate("go")
        reach(client, client.enqueue("nothing"), "succeeded")
        assert reach(client, running, "succeeded").attempt == 1
        until(lambda: set(sql(LISTENING)) - before[0] and set(sql(PRESENT)) - before[1], "the other connections")


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pooled"])
def test_a_slow_statement_is_awaited_and_an_unanswered_one_is_sent_again(url, server, monkeypatch, pooled):
    monkeypatch.setattr(connecting, "SILENCE_SECONDS", 1.2)
    with pgbouncer(server.start()) if pooled else nullcontext() as pooler, ThreadPoolExecutor() as threads:
        near = pooler + conninfo_to_dict(url)["dbname"] if pooled else admin_url(url)
        with closing(Database(lambda: near)) as database:
            slow = threads.submit(database.run, select_one("SELECT pg_sleep(2.5), 1 AS one"))
            with Wire(near) as wire, Client(wire.url) as client:
                first = client.enqueue("job")
                wire.hold_reply(str(first.created_at.year))  # of an enqueue that has committed
                second = client.enqueue("job")
                assert wire.tripped.is_set()
                assert [task.id for task in client.tasks()] == [second.id, first.id]
            assert slow.result()["one"] == 1
