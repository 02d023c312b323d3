"""When a closed connection costs a worker its leases, and when it does not."""

from contextlib import contextmanager

import psycopg
import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.direct(reason="presence is a session's lock, which a worker behind a pooler does not take")

LOCKS = """SELECT 1 FROM pg_locks
WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


@pytest.fixture
def claim(client, lane):
    client.enqueue("job")
    return lane.claim()[0]


@pytest.fixture
def attending(url, lane, sql):
    @contextmanager
    def attending():
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("SELECT runlane.announce_presence(%s)", [lane.claimant.id])
            yield
        until(lambda: not sql(LOCKS), "the connection to close")

    return attending


@pytest.fixture
def sweep_twice(lane, sql):
    """Two sweeps, more than two seconds apart as the ledger sees it."""

    def sweep_twice():
        lane.sweep()
        sql("UPDATE runlane.presence SET missed_at = missed_at - interval '2 s'")
        lane.sweep()

    return sweep_twice


def test_a_worker_loses_its_leases_two_seconds_after_it_was_first_missed(lane, sql, claim, attending, sweep_twice):
    with attending():
        pass
    lane.sweep()
    assert lane.renew() == {claim.fence}
    sweep_twice()

    assert lane.renew() == set()
    assert not lane.settle(claim)


def test_a_worker_that_reconnects_starts_afresh(lane, sql, claim, attending, sweep_twice):
    with attending():
        pass
    lane.sweep()
    with attending():
        sweep_twice()
    lane.sweep()

    assert lane.settle(claim)


def test_a_restart_of_the_database_costs_no_lease(lane, sql, claim, attending, sweep_twice):
    with attending():
        sql("UPDATE runlane.presence SET server_started_at = server_started_at - interval '1 h'")
    sweep_twice()

    assert lane.settle(claim)
    # Recovery from a backend's crash keeps the server's start time, but empties what is unlogged.
    assert sql("SELECT relpersistence FROM pg_class WHERE oid = 'runlane.presence'::regclass") == [("u",)]


def test_a_worker_that_never_attended_keeps_its_whole_lease(lane, claim, sweep_twice):
    sweep_twice()
    assert lane.settle(claim)


def test_a_worker_that_lives_on_without_the_connection_loses_only_once(lane, claim, attending, sweep_twice):
    with attending():
        pass
    sweep_twice()
    (again,) = lane.claim()
    sweep_twice()

    assert again.attempt == 2
    assert lane.settle(again)
