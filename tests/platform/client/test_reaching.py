"""URLs, outages, threads, forks and imports."""

import asyncio
import os
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlencode

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import URL

from runlane import AsyncClient, Client, InvalidInput, Unavailable
from runlane.ledger.connections.address import connection_options
from tests.support.waiting import until

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'runlane'"
counts_connections = pytest.mark.direct(reason="behind a pooler, the server does not see the client's connections")


@pytest.fixture
def closed_port():
    """Ours for the test, and nothing listens on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def told(refusal):
    """All that a traceback would print of it, apart from the test's own source."""
    return "".join(traceback.format_exception(refusal.value, limit=0))


def test_every_spelling_of_a_url_reaches_the_same_ledger(url, client, connect, monkeypatch):
    task, parts = client.enqueue("job"), conninfo_to_dict(url)
    rest = url.partition("://")[2]
    schemes = [
        "postgres",
        "postgresql+psycopg",
        "postgresql+psycopg2",
        "postgresql+asyncpg",
        "postgresql+psycopg_async",
    ]
    for spelling in [
        *(f"{scheme}://{rest}" for scheme in schemes),
        f"  {url}\n",
        make_conninfo(**parts),
        f"postgresql://?{urlencode(parts, quote_via=quote)}",
        f"postgresql+asyncpg://{rest}{'&' if '?' in rest else '?'}ssl=disable&prepared_statement_cache_size=0",
    ]:
        assert connect(spelling).get(task.id) == task, spelling
    monkeypatch.setenv("RUNLANE_DATABASE_URL", url)
    assert connect(None).get(task.id) == task


@pytest.mark.parametrize("password", ["p@ss/w:rd?#%", "two words", "a+b", "pässword"])
def test_a_url_that_sqlalchemy_wrote_is_read_as_sqlalchemy_reads_it(password):
    query = {"options": "-c timezone=UTC", "application_name": "a+b"}
    written = URL.create("postgresql+psycopg", "clerk", password, "::1", 5433, "shop", query)
    options = connection_options(written.render_as_string(hide_password=False))
    wanted = {"user": "clerk", "password": password, "host": "::1", "port": "5433", "dbname": "shop", **query}
    assert options.items() >= wanted.items()


def test_sqlalchemys_list_of_hosts_keeps_every_host():
    options = connection_options("postgresql+psycopg://clerk@/shop?host=one.invalid:5433&host=two.invalid:5434")
    assert (options["host"], options["port"]) == ("one.invalid,two.invalid", "5433,5434")


@pytest.mark.parametrize(
    "spelling",
    [
        "postgresql://clerk:sw0rd@fish@127.0.0.1:{port}/shop",
        "postgresql://clerk:sw0rd/fish@127.0.0.1:{port}/shop",
        "postgresql://clerk:sw0rd%fish@127.0.0.1:{port}/shop",
        "postgresql://clerk:sw0rdfish@127.0.0.1:{port}/shop?connect_timeout=soon",
        "postgresql+psycopg://clerk:sw0rd@fish@127.0.0.1:{port}/shop",
        "postgresql+psycopg://clerk:sw0rdfish@127.0.0.1:{port}/shop?no_such_setting=1",
        "postgresql+psycopg://clerk:sw0rdfish/shop",
        "mysql://clerk:sw0rdfish@127.0.0.1:{port}/shop",
        "clerk:sw0rdfish@127.0.0.1:{port}/shop",
    ],
)
def test_a_url_that_cannot_be_read_is_refused_without_its_password(connect, closed_port, spelling):
    with pytest.raises(InvalidInput, match="database URL") as refusal:
        connect(spelling.format(port=closed_port)).tasks()
    assert "sw0rd" not in told(refusal)
    assert "fish" not in told(refusal)


def test_an_unreachable_database_is_one_sentence_without_the_password(connect, server, closed_port, tmp_path):
    for spelling, cause in [
        (f"postgresql://clerk:sw0rdfish@127.0.0.1:{closed_port}/shop", f"127.0.0.1:{closed_port}: Connection refused"),
        (f"host={tmp_path} dbname=shop password=sw0rdfish", "No such file or directory"),
        (make_conninfo(server.start(), dbname="shop", password="sw0rdfish"), 'database "shop" does not exist'),
    ]:
        with pytest.raises(Unavailable, match=rf"\ACannot reach the database 'shop' at [^\n]*{cause}\.\Z") as refusal:
            connect(spelling).enqueue("job")
        assert "sw0rdfish" not in told(refusal)


def test_a_client_whose_connections_were_cut_goes_on_by_itself(either, sql):
    first = either.enqueue("job")
    assert set(sql(f"SELECT pg_terminate_backend(pid, 30000) {OTHERS}")) == {(True,)}
    assert [either.enqueue("job"), first] == either.tasks()


@pytest.mark.direct(reason="a pooler answers for the database, in its own words and time")
def test_a_client_is_told_of_an_outage_and_recovers_after_it(either, server, url, sql):
    task, name = either.enqueue("job"), conninfo_to_dict(url)["dbname"]
    with psycopg.connect(server.start(), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        sql(f"SELECT pg_terminate_backend(pid, 30000) {OTHERS}")
        with pytest.raises(Unavailable, match="not currently accepting connections"):
            either.enqueue("job")
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert either.tasks() == [task]


@counts_connections
def test_threads_share_one_client_and_a_few_connections(url, sql):
    with Client(url) as client, ThreadPoolExecutor(24) as threads:
        numbers = threads.map(lambda n: client.get(client.enqueue("job", {"n": n}).id).args["n"], range(100))
        assert list(numbers) == list(range(100))
        assert 0 < sql(f"SELECT count(*) {OTHERS}")[0][0] <= 8
    until(lambda: sql(f"SELECT count(*) {OTHERS}") == [(0,)], "the connections to close")


def test_an_async_client_serves_many_callers_in_one_event_loop_after_another(url):
    client = AsyncClient(url)

    async def enqueue_together():
        tasks = await asyncio.gather(*(client.enqueue("job", {"n": n}) for n in range(20)))
        return [(await client.get(task.id)).args["n"] for task in tasks]

    assert asyncio.run(enqueue_together()) == asyncio.run(enqueue_together()) == list(range(20))
    asyncio.run(client.close())


async def test_calls_that_are_cancelled_cost_an_async_client_nothing(url):
    async with AsyncClient(url) as client:
        task = await client.enqueue("job", key="so that it has a row")
        with psycopg.connect(url) as blocker:
            blocker.execute("SELECT FROM runlane.task_row FOR UPDATE")
            for _ in range(10):  # more than it has connections
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(client.cancel(task.id), 0.02)
        assert (await client.cancel(task.id)).state == "cancelled"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("busy", [0, 8], ids=["idle", "every connection in use"])
@counts_connections
def test_a_forked_child_makes_its_own_connections_and_leaves_its_parents_alone(url, client, sql, busy):
    task = client.enqueue("job", key="so that it has a row")
    [(own,)] = sql(f"SELECT pid {OTHERS}")
    with ThreadPoolExecutor(8) as threads, psycopg.connect(url) as blocker:
        blocker.execute("SELECT FROM runlane.task_row FOR UPDATE")
        for _ in range(busy):
            threads.submit(client.signal, task.id, "go")
        until(lambda: sql(f"SELECT count(*) {OTHERS} AND wait_event_type = 'Lock'") == [(busy,)], "the calls to block")
        if (child := os.fork()) == 0:
            try:
                client.enqueue("from the child")
                client.close()
            finally:
                os._exit(0)
        try:
            until(lambda: os.waitpid(child, os.WNOHANG)[0], "the child to end", timeout=20)
        except AssertionError:
            os.kill(child, 9)
            raise
    assert [found.name for found in client.tasks()] == ["from the child", "job"]
    assert (own,) in sql(f"SELECT pid {OTHERS}")


def test_importing_runlane_and_enqueuing_load_no_web_broker_or_model_code(url):
    script = "import sys, runlane; runlane.Client(sys.argv[1]).enqueue('job'); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script, url], capture_output=True, text=True, check=True
    ).stdout.split()
    web = {"fastapi", "starlette", "uvicorn", "jinja2", "httpx", "httpx2", "requests", "aiohttp", "obstore"}
    broker = {"rocketmq", "grpc", "google"}
    models = {"pydantic_ai", "openai", "anthropic", "numpy", "torch", "onnxruntime", "sklearn"}
    assert "psycopg" in loaded
    assert (web | broker | models) & set(loaded) == set()
    assert [name for name in loaded if name.startswith("runlane.relay.rocketmq")] == []
    assert {"sqlalchemy", "alembic", "typer", "rich"} & set(loaded) == set()
