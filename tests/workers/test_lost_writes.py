"""A plain step whose write is left in an open transaction is refused, since a rollback would lose it."""

import asyncio
import logging
import sqlite3
import threading
from argparse import Namespace
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace

import psycopg
import pytest
from sqlalchemy import orm

from runlane import Permanent
from runlane.workers import lost_writes, reach
from runlane.workers.handler import Handler
from tests.support.connections import ASYNC, ASYNCPG, BLOCKING, done, engine, execute
from tests.support.waiting import PATIENCE
from tests.workers.test_step_transactions import Payment, paid, pay  # noqa: F401

REFUSAL = "wrote in a transaction that is still open"
INSERT = "INSERT INTO payment (label) VALUES ('paid')"


def endings(box, tasks):
    box.drain()
    return {(it.state, REFUSAL in (it.error or "")) for it in (box.client.get(task.id) for task in tasks)}


def test_a_write_in_the_handlers_transaction_is_refused_on_every_driver(app, box, paid):  # noqa: F811
    async def write(connection):
        await execute(connection, INSERT)

    @app.task
    def plain(ctx, way):
        with closing(BLOCKING[way](box.url)) as connection:
            ctx.step("pay", pay, connection)
            ctx.sleep(5)  # which rolls back
            connection.commit()

    @app.task
    async def awaited(ctx, way):
        connection = await done((ASYNC | ASYNCPG)[way](box.url))
        try:
            if way in ASYNCPG:
                await connection.transaction().start()
            await ctx.step("pay", write, connection)
        finally:
            await connection.close()

    @app.task
    def on_sqlite(ctx):
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("CREATE TABLE payment (label)")
            with connection:
                ctx.step("pay", pay, connection)

    @app.task
    def unflushed(ctx, changes):
        with orm.Session(engine(box.url)) as session:
            row = session.get(Payment, 0)
            ctx.step("pay", partial(setattr, row, "label", "new") if changes else lambda: session.add(Payment()))

    with connect_to(box) as connection:
        connection.execute("INSERT INTO payment VALUES (0, 'old')")
    tasks = [box.client.enqueue(plain, {"way": way}) for way in BLOCKING]
    tasks += [box.client.enqueue(awaited, {"way": way}) for way in ASYNC | ASYNCPG]
    tasks += [box.client.enqueue(unflushed, {"changes": it}) for it in (True, False)]
    assert (endings(box, [*tasks, box.client.enqueue(on_sqlite)]), paid()) == ({("failed", True)}, ["old"])


def connect_to(box):
    return psycopg.connect(box.url, prepare_threshold=None)


def test_only_the_steps_own_write_counts(app, box, paid):  # noqa: F811
    def committing(connection):
        pay(connection, "step")
        connection.commit()

    @app.task
    def job(ctx, writes):
        with connect_to(box) as connection:
            ctx.step("commit", committing, connection)
            pay(connection, "handler")
            ctx.step("read", lambda: connection.execute("SELECT count(*) FROM payment").fetchone())
            if writes:
                ctx.step("write", pay, connection)

    assert (box.run(job, {"writes": False}).state, paid()) == ("succeeded", ["handler", "step"])
    assert f"'write' {REFUSAL}" in box.run(job, {"writes": True}).error


def test_an_effect_that_leaves_its_write_open_is_reviewed(app, box, paid):  # noqa: F811
    @app.task
    def job(ctx):
        with connect_to(box) as connection:
            ctx.effect("pay", pay, connection)

    assert (box.run(job).state, paid()) == ("needs_review", [])
    assert REFUSAL in str(box.client.questions())


def test_steps_that_take_turns_on_one_connection_are_not_blamed_for_each_other(app, box, paid):  # noqa: F811
    connection, lock = connect_to(box), threading.Lock()

    def in_turn(label):
        with lock, connection.transaction():
            pay(connection, label)

    @app.task
    async def job(ctx):
        await asyncio.gather(*(ctx.step("pay", in_turn, n) for n in range(5)))

    with connection:
        assert (endings(box, [box.client.enqueue(job) for _ in range(8)]), len(paid())) == ({("succeeded", False)}, 40)


def test_what_only_looks_like_a_steps_write_is_let_be(app, box, paid):  # noqa: F811
    def undone(connection):
        with connection.transaction(force_rollback=True):
            pay(connection)

    @app.task
    def locks_and_savepoints(ctx):
        with connect_to(box) as connection:
            ctx.step("lock", lambda: connection.execute("SELECT id FROM payment WHERE id = 0 FOR UPDATE").fetchone())
            ctx.step("try", undone, connection)
            ctx.step("scratch", lambda: connection.execute("CREATE TEMP TABLE t ON COMMIT DROP AS SELECT 1").rowcount)

    @app.task
    def flushed_by_a_read(ctx):
        with orm.Session(engine(box.url)) as session:
            session.add(Payment(label="the handler's"))
            ctx.step("count", lambda: session.query(Payment).count())

    @app.task
    def read_on_sqlite(ctx):
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.executescript("CREATE TABLE payment (label); INSERT INTO payment VALUES (1)")
            ctx.step("read", lambda: [connection.execute(it).fetchall() for it in ("BEGIN", "SELECT * FROM payment")])

    @app.task
    async def reads_side_by_side(ctx):
        async def read(seconds):
            await connection.execute("SELECT 1")
            await asyncio.sleep(seconds)

        async with await ASYNC["async psycopg"](box.url) as connection:
            await connection.execute(INSERT)
            await asyncio.gather(ctx.step("read", read, 0), ctx.step("read", read, 0.02))
            await connection.rollback()

    @app.task
    async def beside_the_handlers_query(ctx, way):
        async def idle(_):
            await asyncio.sleep(0)

        async def query():
            for _ in range(20):
                await execute(connection, "SELECT 1")

        connection = await done((ASYNC | ASYNCPG)[way](box.url))
        await (connection.transaction().start() if way in ASYNCPG else execute(connection, "SELECT 1"))
        await asyncio.gather(ctx.step("idle", idle, connection), query())
        await connection.close()

    @app.task
    def streaming(ctx):
        with connect_to(box) as connection:
            for (n,) in connection.cursor().stream("SELECT generate_series(1, 2)"):
                ctx.step("each", lambda n, _: n, n, connection)

    with connect_to(box) as connection:
        connection.execute("INSERT INTO payment VALUES (0, 'old')")
    jobs = locks_and_savepoints, flushed_by_a_read, read_on_sqlite, reads_side_by_side, streaming
    tasks = [box.client.enqueue(job) for job in jobs]
    tasks += [box.client.enqueue(beside_the_handlers_query, {"way": way}) for way in ASYNC | ASYNCPG]
    box.drain()
    assert [(it.name, it.error) for it in box.client.tasks() if it.state != "succeeded"] == []


def test_a_write_beside_the_handlers_unflushed_one_is_refused(app, box, paid):  # noqa: F811
    moves = {"add": lambda it: it.add(Payment(label="new")), "insert": pay, "flush": lambda it: it.flush()}

    def write(session, way):
        for move in way.split():
            moves[move](session)

    async def write_async(session, way):
        await session.run_sync(write, way)

    @app.task
    def plain(ctx, way):
        with orm.Session(engine(box.url)) as session:
            session.add(Payment(label="the handler's"))
            ctx.step("write", write, session, way)

    @app.task
    async def awaited(ctx, way):
        async with ASYNC["async SQLAlchemy session, asyncpg"](box.url) as session:
            session.add(Payment(label="the handler's"))
            await ctx.step("write", write_async, session, way)

    def enqueued(*ways):
        return [box.client.enqueue(job, {"way": way}) for job in (plain, awaited) for way in ways]

    writing, reading = enqueued("add flush", "flush add flush", "insert flush", "flush insert"), enqueued("flush flush")
    assert (endings(box, writing), endings(box, reading)) == ({("failed", True)}, {("succeeded", False)})


def test_no_step_that_writes_beside_another_step_or_branch_is_stored_as_done(app, box, paid):  # noqa: F811
    @app.task
    async def job(ctx, way, company):
        async def write(n):
            async with turn:
                await done(execute(connection, INSERT))
            await both.wait()

        turn, both = asyncio.Lock(), asyncio.Barrier(2)
        connection = await done((ASYNC | ASYNCPG | BLOCKING)[way](box.url))
        try:
            await done(connection.transaction().start() if way in ASYNCPG else execute(connection, "SELECT 1"))
            other = ctx.step("pay", write, 2) if company == "step" else both.wait()
            await asyncio.gather(ctx.step("pay", write, 1), other)
        finally:
            await done(connection.close())

    ways = "psycopg", "psycopg2, dict rows", "async psycopg", "async SQLAlchemy session, asyncpg", "asyncpg"
    tasks = [box.client.enqueue(job, {"way": way, "company": it}) for way in ways for it in ("step", "branch")]
    assert endings(box, tasks) == {("failed", True)}
    assert "done" not in {step.status for task in tasks for step in box.client.timeline(task.id).steps}


def test_nor_is_one_whose_write_is_rolled_back_because_the_step_beside_it_fails(app, box, paid):  # noqa: F811
    @app.task
    async def job(ctx):
        async def write():
            await connection.execute(INSERT)
            has_written.set()
            await has_rolled_back.wait()

        async def fail(_):
            await has_written.wait()
            raise Permanent("No.")

        has_written, has_rolled_back = asyncio.Event(), asyncio.Event()
        async with await ASYNC["async psycopg"](box.url) as connection:
            writing = asyncio.ensure_future(ctx.step("pay", write))
            with pytest.raises(Permanent):
                await ctx.step("fail", fail, connection)
            await connection.rollback()
            has_rolled_back.set()
            await writing

    assert (endings(box, [box.client.enqueue(job)]), paid()) == ({("failed", True)}, [])


@pytest.mark.parametrize("other", ["write", "read", "fail first", "fail last"])
def test_no_step_that_writes_beside_another_tasks_is_stored_as_done(app, box, paid, other):  # noqa: F811
    connection, both = connect_to(box), asyncio.Barrier(2)

    async def work(way):
        await both.wait()
        connection.execute(INSERT if way == "write" else "SELECT 1")
        await both.wait()
        if (way == "fail last") or (way == "write" and other == "fail first"):
            await asyncio.sleep(0.01)  # either order must hold
        if way.startswith("fail"):
            raise Permanent("No.")

    @app.task
    async def job(ctx, way):
        try:
            await ctx.step("pay", work, way)
        finally:
            connection.rollback()

    with connection:
        writer, _ = (box.client.enqueue(job, {"way": way}) for way in ("write", other))
        assert (endings(box, [writer]), paid()) == ({("failed", True)}, [])


def test_two_tasks_that_fail_with_writes_open_do_not_wait_for_each_other(app, box, paid):  # noqa: F811
    connection, both = connect_to(box), asyncio.Barrier(2)

    async def fail():
        await both.wait()
        connection.execute(INSERT)
        await both.wait()
        raise Permanent("No.")

    @app.task
    async def job(ctx):
        await ctx.step("pay", fail)

    with connection:
        assert endings(box, [box.client.enqueue(job) for _ in range(2)]) == {("failed", False)}


def test_a_task_that_fails_in_its_own_transaction_harms_no_other_on_its_connection(app, box, paid):  # noqa: F811
    connection, lock = connect_to(box), threading.Lock()

    def in_turn(n):
        with lock, connection.transaction():
            pay(connection, n)
            if n % 2:
                raise Permanent("No.")

    @app.task
    async def job(ctx, n):
        await ctx.step("pay", in_turn, n)

    with connection:
        tasks = [box.client.enqueue(job, {"n": n}) for n in range(10)]
        assert (endings(box, tasks[::2]), paid()) == ({("succeeded", False)}, list("02468"))


def test_a_reader_waits_for_the_transaction_of_the_step_beside_it(app, box, paid):  # noqa: F811
    @app.task
    async def job(ctx):
        async def write():
            async with connection.transaction():
                await connection.execute(INSERT)
                has_written.set()
                await has_read.wait()
                await asyncio.sleep(2 * lost_writes._SETTLING_SECONDS)

        async def read(_):
            await has_written.wait()
            has_read.set()

        has_written, has_read = asyncio.Event(), asyncio.Event()
        async with await ASYNC["async psycopg"](box.url) as connection:
            await asyncio.gather(ctx.step("read", read, connection), ctx.step("write", write))

    assert (box.run(job).state, paid()) == ("succeeded", ["paid"])


def test_a_connection_that_the_step_opens_or_that_its_thread_keeps_is_checked(app, box, paid):  # noqa: F811
    local, library = threading.local(), Namespace(_state=threading.local())
    connect = partial(psycopg.connect, box.url, prepare_threshold=None)
    cached = cache(connect)

    deep = Namespace(backends=[Namespace(_state=Namespace(_conn=None))])

    def in_deep():
        state = deep.backends[0]._state
        state._conn = state._conn or connect()
        return state._conn

    def in_local(holder):
        if not hasattr(holder, "connection"):
            holder.connection = connect()
        return holder.connection

    @app.task
    def job(ctx, way):
        ways = {"local": lambda: in_local(local), "library": lambda: in_local(library._state)}
        opened = (ways | {"cache": cached, "deep": in_deep})[way]
        try:
            ctx.step("pay", lambda: pay(opened()))
        finally:
            opened().close()

    tasks = [box.client.enqueue(job, {"way": way}) for way in ("local", "library", "cache", "deep")]
    assert endings(box, tasks) == {("failed", True)}


def test_a_step_is_not_blamed_for_a_request_that_shares_its_connection(app, box, paid, monkeypatch):  # noqa: F811
    connection, has_written, is_suspected = connect_to(box), threading.Event(), threading.Event()
    look, requesting = lost_writes._Check._look, threading.Thread(target=lambda: request())

    def request():
        with connection.transaction():
            pay(connection, "request")
            has_written.set()
            is_suspected.wait(PATIENCE)

    def write():
        with connection.transaction():
            pay(connection, "step")
        requesting.start()
        has_written.wait(PATIENCE)

    async def looking(check):
        if found := await look(check):
            is_suspected.set()
            requesting.join()
        return found

    @app.task
    def job(ctx):
        ctx.step("pay", write)

    monkeypatch.setattr(lost_writes._Check, "_look", looking)
    with connection:
        assert (box.run(job).state, is_suspected.is_set(), paid()) == ("succeeded", True, ["request", "step"])


CONNECTION = sqlite3.connect(":memory:")
CURRENT = ContextVar("current", default=CONNECTION)
EXTENSION = SimpleNamespace(session=CONNECTION)
LIBRARY = Namespace(_handle=CONNECTION, pool=[sqlite3.connect(":memory:")])
DEEP = Namespace(_client=Namespace(stores={"main": [Namespace(_cursor=CONNECTION.cursor())]}, _pool=LIBRARY.pool))
LOG = logging.getLogger(__name__)
LATE = UNSET = KEPT = REPOSITORY = HOLDER = None


@dataclass(slots=True)
class Repository:
    connection: object

    def save(self):
        pass


class Service:
    def save(self):
        return self.helper()

    def helper(self):
        return CONNECTION


def helper():
    return CONNECTION


HANDLER = Handler(lambda ctx: None, "job")


@pytest.mark.parametrize(
    "work",
    [
        partial(print, file=CONNECTION),
        partial(print, [{"db": CONNECTION}]),
        partial(CONNECTION.execute),
        partial(CONNECTION.cursor().execute),
        partial(Repository(CONNECTION).save),
        partial(Service().save),
        partial(lambda given=CONNECTION: given),
        partial(lambda: helper()),
        partial(lambda: CURRENT.get()),
        partial(lambda: EXTENSION.session),
        partial(lambda: LIBRARY.save()),
        partial(lambda: DEEP.save()),
        partial(print, DEEP),
    ],
)
def test_a_connection_is_found_however_the_function_gets_to_it(work):
    assert reach.connections(work, HANDLER) == reach.connections(work, HANDLER) == [CONNECTION]


def test_a_connection_that_the_function_does_not_name_is_not_found():
    assert not reach.connections(partial(lambda rows: len(rows), [[n] for n in range(100_000)]), HANDLER)


def test_a_connection_is_found_as_soon_as_it_is_put_where_a_function_leads(monkeypatch):
    def late():
        return LATE

    monkeypatch.setitem(globals(), "UNSET", ContextVar("unset"))
    monkeypatch.setitem(globals(), "KEPT", {})
    monkeypatch.setitem(globals(), "REPOSITORY", Repository(None))
    monkeypatch.setitem(globals(), "HOLDER", SimpleNamespace(first=SimpleNamespace(db=None)))
    monkeypatch.setattr(reach, "time", SimpleNamespace(monotonic=lambda: 10**9))
    monkeypatch.setattr(reach, "_bare", {})
    ways = [lambda: HOLDER.first, late, lambda: UNSET.get(), lambda: KEPT["db"], lambda: REPOSITORY.save()]
    assert [reach.connections(partial(it), HANDLER) for it in ways] == [[]] * 5
    monkeypatch.setitem(globals(), "LATE", CONNECTION)
    UNSET.set(CONNECTION)
    KEPT["db"] = REPOSITORY.connection = HOLDER.first.db = CONNECTION
    assert [reach.connections(partial(it), HANDLER) for it in ways] == [[CONNECTION]] * 5


def test_a_function_that_may_open_a_connection_is_searched_again_each_time_that_it_has_run(monkeypatch):
    def seldom(opened):
        global LATE
        LATE = opened

    monkeypatch.setitem(globals(), "LATE", None)
    monkeypatch.setattr(reach, "_bare", {})
    work = partial(lambda: [seldom(None), LATE])
    assert reach.connections(work, HANDLER) == reach.connections(work, HANDLER) == []
    seldom(CONNECTION)
    assert reach.connections(work, HANDLER) == [CONNECTION]


def test_code_that_can_lead_to_no_connection_is_not_searched_again(monkeypatch):
    def logged(*_):
        LOG.info(REFUSAL, KEPT)

    monkeypatch.setattr(reach, "time", SimpleNamespace(monotonic=lambda: 10**9))
    monkeypatch.setattr(reach, "_bare", {})
    monkeypatch.setitem(globals(), "KEPT", SimpleNamespace(count=0, names={"a": "b"}))
    assert reach.connections(partial(logged, [1]), HANDLER) == []
    KEPT.count += 1
    monkeypatch.setattr(reach, "names_in", pytest.fail)
    assert reach.connections(partial(logged, {"a": 1}), HANDLER) is None
    assert reach.connections(partial(logged, [CONNECTION]), HANDLER) == [CONNECTION]
