"""The one PostgreSQL server that all systems share, and a fresh database on it for each run."""

import os
import re
import tempfile
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from urllib.parse import quote, urlencode

from psycopg import AsyncConnection, sql
from psycopg.conninfo import conninfo_to_dict

from benchmarks.journal import RunFailed

DURABILITY_SETTINGS = ("fsync", "synchronous_commit", "full_page_writes")


@contextmanager
def server_url() -> Iterator[str]:
    if url := os.environ.get("RUNLANE_DATABASE_URL"):
        yield re.sub(r"^postgresql\+\w+://", "postgresql://", url)
        return

    from runlane.embedded import EmbeddedPostgres

    with tempfile.TemporaryDirectory(prefix="runlane-bench-") as home:
        server = EmbeddedPostgres(Path(home))
        try:
            with server:
                yield server.url
        finally:
            server.discard()


async def durable_server_version(server: str) -> str:
    """Give the server's version, provided that its commits are durable."""
    async with await _connect(server) as connection:
        rows = await connection.execute("SELECT name, setting FROM pg_settings")
        settings = dict(await rows.fetchall())
    for name in DURABILITY_SETTINGS:
        if settings[name] == "off":
            raise RunFailed(f"The server has {name} off. The benchmarks measure durable commits, so turn it on.")
    return settings["server_version"]


@asynccontextmanager
async def fresh_database(server: str, template: str = "template0") -> AsyncIterator[tuple[str, AsyncConnection]]:
    """Give a new database's URL, in a spelling that every driver reads, and a connection to it."""
    name = f"runlane_bench_{uuid.uuid4().hex}"
    parameters = {key: value for key, value in conninfo_to_dict(server).items() if key != "dbname"}
    url = f"postgresql:///{name}?{urlencode(parameters, quote_via=quote)}"
    async with await _connect(server) as admin:
        await admin.execute(sql.SQL("CREATE DATABASE {} TEMPLATE {}").format(*map(sql.Identifier, (name, template))))
        try:
            async with await _connect(url) as connection:
                yield url, connection
        finally:
            await admin.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(sql.Identifier(name)))


async def _connect(url: str) -> AsyncConnection:
    return await AsyncConnection.connect(url, autocommit=True, connect_timeout=10, options="-c statement_timeout=60s")
