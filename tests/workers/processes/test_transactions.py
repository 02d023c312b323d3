"""Applications that enqueue inside their own transactions."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from runlane import App, NotFound
from runlane.ledger.connections import wakeups
from runlane.ledger.ops import Blocking
from runlane.ledger.runs import polls
from tests.agents.delegation.support import working
from tests.support.waiting import PATIENCE, reach, until

pytestmark = pytest.mark.processes

LISTENERS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query = 'LISTEN runlane'"


def test_an_open_transaction_holds_up_no_later_task_of_its_session(crew, diary, client, url):
    crew.worker()
    with psycopg.connect(url) as slow, psycopg.connect(url) as quick:
        first = client.enqueue("mark", {"label": 1}, session="s", connection=slow)
        second = client.enqueue("mark", {"label": 2}, session="s", connection=quick)
        quick.commit()
        third = client.enqueue("mark", {"label": 3}, session="s", connection=quick)
        quick.rollback()
        reach(client, second, "succeeded")
        assert [task.id for task in client.tasks()] == [second.id]

    reach(client, first, "succeeded")
    assert [entry.label for entry in diary.read("start")] == [2, 1]
    with pytest.raises(NotFound):
        client.get(third.id)


@pytest.mark.direct(reason="LISTEN needs a session")
def test_an_applications_transaction_sends_no_notify(client, sql, url):
    with psycopg.connect(url, autocommit=True) as listener, psycopg.connect(url) as application:
        listener.execute("LISTEN runlane")
        for options in ({}, {"session": "s"}, {"key": "k"}, {"run_at": 60}):
            client.enqueue("mark", connection=application, **options)
        application.commit()
        sql("NOTIFY runlane, 'the end'")  # they arrive in the order of their commits
        assert [heard.payload for heard in listener.notifies(timeout=PATIENCE, stop_after=1)] == ["the end"]


def test_a_worker_that_hears_nothing_finds_a_task_at_its_next_poll(client, url, monkeypatch):
    app, sweep = App(url), polls.sweep
    asked, allowed = threading.Semaphore(0), threading.Semaphore(0)

    def held_sweep(*arguments):
        asked.release()
        yield Blocking(allowed.acquire)
        return (yield from sweep(*arguments))

    @app.task
    async def job(ctx):
        pass

    monkeypatch.setattr(polls, "sweep", held_sweep)
    monkeypatch.setattr(wakeups, "listen", lambda *_: asyncio.Event().wait())
    with working(app), psycopg.connect(url) as application:
        try:
            for _ in range(5):
                assert asked.acquire(timeout=PATIENCE)
                task = client.enqueue(job, connection=application)
                application.commit()
                allowed.release()
                reach(client, task, "succeeded")
        finally:
            allowed.release(1000)


@pytest.mark.direct(reason="a worker behind a pooler does not listen")
def test_tasks_run_and_listening_resumes_when_listeners_are_cut(crew, diary, client, sql, url):
    crew.workers(2)
    until(lambda: len(sql(LISTENERS)) == 2, "the workers to listen")
    cut = set(sql(LISTENERS))
    halfway = threading.Barrier(32, lambda: sql(f"SELECT pg_terminate_backend(pid) FROM ({LISTENERS}) l"), PATIENCE)

    def application(number):
        with psycopg.connect(url) as connection:
            for n in range(6):
                client.enqueue("mark", {"label": n}, session=f"s{number}", connection=connection)
                if n == 3:
                    halfway.wait()
                connection.commit()

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(application, range(32)))
    crew.all_succeed(32 * 6)
    for number in range(32):
        assert [entry.label for entry in diary.read("start", session=f"s{number}")] == list(range(6))
    until(lambda: len(set(sql(LISTENERS)) - cut) == 2, "the workers to listen again")
