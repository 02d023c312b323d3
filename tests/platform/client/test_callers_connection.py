"""`connection=`: the task commits or rolls back with the caller's own transaction."""

import inspect
from functools import partial

import psycopg
import pytest
from psycopg import rows
from sqlalchemy import NullPool, create_engine, orm
from sqlalchemy.ext import asyncio as async_orm

from runlane import AsyncClient, Client, Conflict, InvalidInput, NewTask, RateLimited


def engine(url):
    connect = partial(psycopg.connect, url, prepare_threshold=None)  # as any application behind PgBouncer must
    return create_engine("postgresql+psycopg://", creator=connect, poolclass=NullPool)


def async_engine(url):
    connect = partial(psycopg.AsyncConnection.connect, url, prepare_threshold=None)
    return async_orm.create_async_engine("postgresql+psycopg://", async_creator=connect, poolclass=NullPool)


BLOCKING = {
    "psycopg": psycopg.connect,
    "psycopg, dict rows": partial(psycopg.connect, row_factory=rows.dict_row, cursor_factory=psycopg.ClientCursor),
    "psycopg, scalar rows": partial(psycopg.connect, row_factory=rows.scalar_row, cursor_factory=psycopg.RawCursor),
    "SQLAlchemy connection": lambda url: engine(url).connect(),
    "SQLAlchemy session": lambda url: orm.Session(engine(url)),
    "SQLAlchemy scoped session": lambda url: orm.scoped_session(orm.sessionmaker(engine(url))),
}
ASYNC = {
    "async psycopg": psycopg.AsyncConnection.connect,
    "async psycopg, named rows": partial(psycopg.AsyncConnection.connect, row_factory=rows.namedtuple_row),
    "async SQLAlchemy connection": lambda url: async_engine(url).connect(),
    "async SQLAlchemy session": lambda url: async_orm.AsyncSession(async_engine(url)),
}


async def done(result):
    return await result if inspect.isawaitable(result) else result


@pytest.mark.parametrize(("kind", "ways"), [(Client, BLOCKING), (AsyncClient, BLOCKING | ASYNC)], ids=["sync", "async"])
async def test_a_task_shares_the_fate_of_the_callers_transaction(url, client, lane, kind, ways):
    ours = kind(url)
    for way, connect in ways.items():
        lane.limit(way, max_backlog=3)
        theirs = await done(connect(url))
        enqueue = partial(ours.enqueue, "job", tenant=way, connection=theirs)
        await done(enqueue())
        await done(theirs.rollback())

        task = await done(enqueue({"text": "50% of :this %(and)s $1 'é'"}, key="k", session="s"))
        assert await done(enqueue(task.args, key="k")) == task
        with pytest.raises(Conflict):
            await done(ours.enqueue_many([NewTask("job"), NewTask("other", tenant=way, key="k")], connection=theirs))
        more = await done(ours.enqueue_many([NewTask("job", tenant=way, session="s")] * 2, connection=theirs))
        with pytest.raises(RateLimited):
            await done(enqueue())
        assert (client.tasks(tenant=way), lane.claim()) == ([], []), way

        await done(theirs.commit())
        await done(theirs.close())
        assert client.get(task.id) == task, way
        assert lane.drain() == [task.id, *more], way
    await done(ours.close())


async def test_the_blocking_client_refuses_an_async_connection_and_names_the_remedy(url, client):
    for connect in ASYNC.values():
        theirs = await done(connect(url))
        with pytest.raises(InvalidInput, match="needs AsyncClient"):
            client.enqueue("job", connection=theirs)
        await theirs.close()


def test_an_engine_is_not_taken_for_a_connection(url, either):
    with pytest.raises(InvalidInput, match="not Engine"):
        either.enqueue("job", connection=engine(url))


@pytest.mark.direct(reason="LISTEN and SET need a session")
def test_the_callers_transaction_sends_no_notification_and_keeps_its_settings(url, either, lane):
    settings = "SELECT name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql%' ORDER BY name"
    with psycopg.connect(url, autocommit=True) as listener, psycopg.connect(url) as theirs:
        listener.execute("LISTEN runlane")
        theirs.execute(
            "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SET search_path = ''; SET timezone = 'Asia/Tokyo'"
        )
        before = theirs.execute(settings).fetchall()
        task = either.enqueue("job", session="s", key="k", connection=theirs)
        assert theirs.execute(settings).fetchall() == before
        theirs.commit()
        theirs.execute("NOTIFY runlane, 'the first'")
        theirs.commit()
        assert next(listener.notifies()).payload == "the first"
    assert either.get(task.id) == task


def test_a_savepoint_that_is_rolled_back_takes_only_its_own_task(url, either):
    with psycopg.connect(url) as theirs:
        kept = either.enqueue("job", connection=theirs)
        with theirs.transaction(force_rollback=True):
            either.enqueue("job", connection=theirs)
    assert either.tasks() == [kept]
