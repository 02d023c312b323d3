"""Throwaway ledgers, for tests: each is a copy of one migrated template, and its time can be moved."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from urllib.parse import urlsplit

import psycopg

from runlane.ledger.connections.address import connection_options
from runlane.ledger.migrate import migrate
from runlane.ledger.ops import Op, Query, call

_NEXT_TIMER = """
SELECT extract(epoch FROM min(due_at) - clock_timestamp())::float8 AS seconds FROM runlane.task_row
WHERE due_at IS NOT NULL AND state <> 'waiting_approval'
"""


@contextmanager
def database(server_url: str, *, migrated: bool = True) -> Iterator[str]:
    """Gives the URL of a new database on that server, and drops it afterwards."""
    name = _create(server_url, _template(server_url) if migrated else "template0")
    try:
        yield _url_of(server_url, name)
    finally:
        _administer(server_url, f"DROP DATABASE {name} WITH (FORCE)")


def skip_ahead(seconds: float) -> Op[None]:
    yield from call("skip_ahead", seconds=seconds)


def seconds_to_next_timer() -> Op[float | None]:
    """Not counting approvals' expiries."""
    seconds: float | None = (yield Query(_NEXT_TIMER))[0]["seconds"]
    return seconds


@cache
def _template(server_url: str) -> str:
    name = _create(server_url, "template0")
    migrate(_url_of(server_url, name))
    return name


def _create(server_url: str, template: str) -> str:
    name = f"scratch_{uuid.uuid4().hex}"
    _administer(server_url, f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")  # a third faster
    return name


def _administer(server_url: str, statement: str) -> None:
    with psycopg.connect(**connection_options(server_url)) as connection:
        connection.execute(statement)


def _url_of(server_url: str, name: str) -> str:
    parts = urlsplit(server_url)
    return f"{parts.scheme}://{parts.netloc}/{name}?{parts.query}".rstrip("?")
