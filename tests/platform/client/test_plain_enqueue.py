"""A plain task is at first only an outbox row, and must be in every way what a task with a row of its own is."""

import asyncio
import time
from contextlib import closing, suppress
from datetime import date
from enum import Enum
from itertools import takewhile
from types import SimpleNamespace

import psycopg
import pytest

from runlane import NewTask, RateLimited, Unavailable
from runlane.ledger.connections import wakeups
from runlane.ledger.ops import Query
from runlane.ledger.tasks import enqueue
from runlane.ledger.tasks.bursts import WINDOW_SECONDS, Burst
from runlane.schemas.ids import new_id
from runlane.schemas.options import task_row
from tests.support.hosted import admin_url
from tests.support.racing import overlap

STORED = """
SELECT to_jsonb(t) - '{id,ticket,created_at,joined_at}'::text[], t.args::text, o.queue, o.priority, o.attempt
FROM runlane.task t JOIN runlane.outbox o ON o.task_id = t.id WHERE t.id = %s
"""
AWKWARD = 'a "b", \\ {c}\n\tNULL é'


def rows_of_their_own(sql):
    return [str(id) for (id,) in sql("SELECT id FROM runlane.task_row ORDER BY id")]


@pytest.mark.parametrize("name", ["mail", "NULL", AWKWARD])
@pytest.mark.parametrize("options", [{}, {"tenant": AWKWARD, "queue": "slow", "priority": -3, "created_by": "ops"}])
def test_a_task_is_stored_alike_whichever_way_it_is_written(either, sql, name, options):
    sql("INSERT INTO runlane.handler VALUES ('mail', 'letters', '{}')")
    new = NewTask(name, {"b": 1.0, "a": AWKWARD, "on": date(2027, 1, 1)}, **options)

    alone = either.enqueue(name, new.args, **options)
    _, batched = either.enqueue_many([NewTask("other", priority=4, queue="fast", created_by="cron"), new])
    assert rows_of_their_own(sql) == []
    wide, _ = either.enqueue_many([new, NewTask("other", key="k")])

    assert wide in rows_of_their_own(sql)
    assert sql(STORED, alone.id) == sql(STORED, batched) == sql(STORED, wide) != []
    assert alone == either.get(alone.id)

    either.signal(alone.id, "go")
    assert alone.id in rows_of_their_own(sql)
    assert sql(STORED, alone.id) == sql(STORED, wide)


class Word(str, Enum):  # noqa: UP042 - unlike a StrEnum's, its `str` is not its value
    MAIL = "mail"


class Rank(int, Enum):
    HIGH = 7


def test_a_member_of_an_enum_stands_for_its_value(either):
    options = {"tenant": Word.MAIL, "queue": Word.MAIL, "created_by": Word.MAIL, "priority": Rank.HIGH}
    either.enqueue(Word.MAIL, **options)
    either.enqueue_many([NewTask(Word.MAIL, **options)] * 2)
    either.enqueue(Word.MAIL, key=Word.MAIL, **options)

    stored = [(it.name, it.tenant, it.queue, it.created_by, it.priority) for it in either.tasks()]
    assert stored == [("mail", "mail", "mail", "mail", 7)] * 4
    assert len(either.tasks(name=Word.MAIL, tenant=Word.MAIL)) == 4
    assert either.find(Word.MAIL, tenant=Word.MAIL).key == "mail"


def test_it_is_listed_explained_counted_and_cancelled_before_any_claim(client, lane, sql):
    ids = client.enqueue_many(NewTask(name) for name in ("job", "mail", "job"))
    ids.append(client.enqueue("job", key="k").id)
    assert [task.id for task in client.tasks(tenant="default")] == [task.id for task in client.tasks()] == ids[::-1]
    assert [task.id for task in client.tasks(tenant="default", name="job", before=ids[2], state="queued")] == ids[:1]
    assert "worker" in str(client.why(ids[0]))

    lane.limit(max_backlog=4)
    with pytest.raises(RateLimited):
        client.enqueue("job")
    assert client.cancel(ids[0]).state == "cancelled"
    assert lane.drain() == ids[2:]


def test_it_exists_only_if_the_callers_transaction_commits(url, client, lane):
    with psycopg.connect(url) as connection:
        client.enqueue("job", connection=connection)
        connection.rollback()
        kept = client.enqueue("job", {"n": 1}, connection=connection)
        assert lane.started() == []
    assert kept == client.get(kept.id)
    assert lane.started() == [kept.id]


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("meanwhile", ["nothing", "claimed", "limited"])
def test_what_is_sent_again_is_written_once(lane, sql, meanwhile, size):
    rows = [task_row(NewTask("job"), new_id()) for _ in range(size)]
    first = lane.run(enqueue.insert(rows))
    if meanwhile == "claimed":
        lane.claim(1)
    elif meanwhile == "limited":
        lane.limit(enqueues_per_second=100)
    assert lane.run(enqueue.insert(rows)) == first
    assert sql("SELECT count(*) FROM runlane.task") == [(size,)]


def test_a_cancel_that_meets_its_claim_has_one_task_to_cancel(url, client, lane):
    for order in (tuple, reversed):
        task = client.enqueue("job")
        overlap(url, *order([lane.claim, lambda task=task: client.cancel(task.id)]))
        assert client.get(task.id).state == "cancelled"
        assert lane.claim() == []


def test_an_enqueue_returns_only_once_it_is_on_disk(client, sql):
    for _ in range(5):
        [(before,)] = sql("SELECT pg_current_wal_insert_lsn()::text")
        client.enqueue("job")
        assert sql("SELECT pg_current_wal_flush_lsn() - %s::pg_lsn > 300", before) == [(True,)]


def test_a_burst_wakes_workers_less_often_and_every_task_is_covered(url, lane, monkeypatch):
    clock, burst, heard = [0.0], Burst(), []
    monkeypatch.setattr(enqueue, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def one(after, taking=0.0005):
        clock[0] += after
        inserting = enqueue.insert([task_row(NewTask("job"), new_id())], None, burst)
        query = next(inserting)
        clock[0] += taking

        def rest():
            with suppress(StopIteration):
                request = query
                while True:
                    request = inserting.send((yield request))
            yield Query("SELECT pg_notify('runlane', 'end')")

        lane.run(rest())
        with closing(listener.notifies(timeout=10)) as notes:
            heard.append(list(takewhile("end".__ne__, (it.payload for it in notes))))

    with psycopg.connect(admin_url(url), autocommit=True) as listener:
        listener.execute("LISTEN runlane")
        for after in (1, 0, 0, 0):
            one(after)
        one(0, taking=WINDOW_SECONDS)  # it commits after the workers have looked
        one(1)
    assert heard == [[""], ["more"], [], [], [""], [""]]


def test_a_batch_wakes_workers_once_it_is_committed_and_does_not_fail_if_that_does(lane, sql):
    inserting = enqueue.insert([task_row(NewTask("job"), new_id()) for _ in range(2)])

    def first_statement():
        return inserting.send((yield next(inserting)))

    assert "wake_workers" in lane.run(first_statement()).sql
    assert sql("SELECT count(*) FROM runlane.task") == [(2,)]
    with pytest.raises(StopIteration) as ended:
        inserting.throw(Unavailable("the server has gone"))
    assert ended.value.value.created_at


async def test_a_wake_up_that_says_more_is_followed_by_another(url, sql):
    woken = asyncio.Queue()
    listening = asyncio.create_task(wakeups.listen(lambda: admin_url(url), lambda: woken.put_nowait(time.monotonic())))
    async with asyncio.timeout(10):
        await woken.get()
        sql("NOTIFY runlane, 'more'")
        first, second = await woken.get(), await woken.get()
    listening.cancel()
    assert second - first >= WINDOW_SECONDS
