from datetime import UTC, datetime, timedelta

import pytest

from runlane.ledger.reading import throughput
from tests.scheduler.support import hourly
from tests.support.lane import approval

MINUTE = timedelta(minutes=1)
START = datetime(2020, 1, 1, tzinfo=UTC)

ENDED = """
WITH made AS (
    INSERT INTO runlane.task_row (id, tenant, name, state, priority, ticket, attempt, created_at, joined_at, ended_at,
        args)
    SELECT (left(runlane.first_id_at(at)::text, 24) || lpad(to_hex(n), 12, '0'))::uuid, %s, 'job',
        CASE WHEN n %% 7 = 0 THEN 'failed' ELSE 'succeeded' END, 0, n, 1, at, at, %s + %s * (n - first + 0.5), '{}'
    FROM (SELECT %s::int) f (first), generate_series(first, first + %s - 1) n,
        LATERAL (SELECT %s + %s * (n - first)) c (at)
    RETURNING *)
INSERT INTO runlane.past_run (task_id, attempt, id, tenant, ticket, worker, started_at)
SELECT id, 1, ticket, tenant, ticket, 'worker', ended_at FROM made
"""


@pytest.fixture
def history(sql):
    """Writes tasks that were created evenly over one span and ended evenly over another, both in minutes."""
    written = 0

    def write(count, created, ended, tenant="default"):
        nonlocal written
        spans = [(START + MINUTE * first, MINUTE * (last - first) / count) for first, last in (ended, created)]
        sql("SET session_replication_role = replica")  # no trigger, so that a task can begin as ended
        sql(ENDED, tenant, *spans[0], written, count, *spans[1])
        written += count

    yield write
    sql("DELETE FROM runlane.past_run; DELETE FROM runlane.task_row")


def test_the_newest_tasks_are_counted_exactly_by_when_they_ended(history, lane):
    history(70, created=(-500, -499), ended=(2, 3))
    history(9, created=(0, 1), ended=(2, 3), tenant="theirs")
    found = lane.run(throughput.intervals("default", START, MINUTE, 4))
    assert [(it.succeeded, it.failed, it.estimated) for it in found] == [(0, 0, False)] * 2 + [
        (60, 10, False),
        (0, 0, False),
    ]
    assert [it.median_wait and round(it.median_wait / 60) for it in found] == [None, None, 502, None]


@pytest.mark.parametrize("created", [(0, 10), (-3, -2.9)], ids=["steady", "a burst that drains"])
def test_older_tasks_are_estimated_closely(history, lane, monkeypatch, created):
    monkeypatch.setattr(throughput, "EXACT", 100)
    history(8000, created=created, ended=(0, 10))
    found = lane.run(throughput.intervals("default", START, MINUTE, 10))
    assert all(it.estimated for it in found)
    assert [it.succeeded + it.failed for it in found] == pytest.approx([800] * 10, rel=0.1)


def test_it_shows_what_needs_a_person_the_workers_and_the_worst_channels(as_, client, lane, sql):
    lane.register()
    for _ in range(3):
        client.enqueue("job")
    asking, done, _ = lane.claim()
    lane.suspend(asking, approval()), lane.settle(done)
    client.pause("held"), client.pause("held", tenant="theirs")
    hourly(client, 2), hourly(client, 2, id="foreign", tenant="theirs")
    client.set_schedule("healthy", "job", every="1h", start=datetime.now(UTC) + 60 * MINUTE)
    channels = [("default", "calm", 0), ("default", "bad", 2), ("default", "worst", 9), ("theirs", "foreign", 99)]
    for channel in channels:
        sql(
            "INSERT INTO runlane.channel (tenant, session, redeliveries, last_message_at) VALUES (%s, %s, %s, now())",
            *channel,
        )

    page = as_("viewer").open("/")
    for words in (
        "1 approval to answer",
        "1 paused session",
        "1 schedule in trouble",
        "Throughput 1 ",
        "1 running",
        "worker-1",
        "1 / 100",
    ):
        assert words in page.text
    assert [text for text, to in page.links if to.startswith("/sessions?name")] == ["worst", "bad"]
