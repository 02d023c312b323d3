"""Runs a statement on the application's own connection: psycopg's, or SQLAlchemy's with any driver.

The transaction is the caller's, so the driver's errors reach the caller as they are.
"""

import inspect
import re
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from runlane.ledger.ops import OnCallersConnection, Query
from runlane.schemas.errors import InvalidInput


def execute(request: OnCallersConnection) -> object:
    connection, query = request.connection, request.query
    if _is_async(connection):
        raise InvalidInput("connection is async, so it needs AsyncClient.")
    if isinstance(connection, psycopg.Connection):
        with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
            return cursor.execute(query.sql, query.params, prepare=False).fetchall()[0][0]
    return connection.scalar(_for_sqlalchemy(query), query.params)


async def execute_async(request: OnCallersConnection) -> object:
    connection, query = request.connection, request.query
    if not _is_async(connection):
        # The caller blocks the loop with this connection too, and it may be bound to its thread.
        return execute(request)
    if isinstance(connection, psycopg.AsyncConnection):
        async with psycopg.AsyncCursor(connection, row_factory=tuple_row) as cursor:
            await cursor.execute(query.sql, query.params, prepare=False)
            return (await cursor.fetchall())[0][0]
    return await connection.scalar(_for_sqlalchemy(query), query.params)


def _is_async(connection: Any) -> bool:
    if isinstance(connection, (psycopg.Connection, psycopg.AsyncConnection)):
        return isinstance(connection, psycopg.AsyncConnection)
    if not (hasattr(connection, "scalar") and hasattr(connection, "commit")):
        raise InvalidInput(
            "connection must be a psycopg connection, or a SQLAlchemy connection or session, "
            f"not {type(connection).__name__}."
        )
    return inspect.iscoroutinefunction(connection.scalar)


def _for_sqlalchemy(query: Query) -> Any:
    from sqlalchemy import text

    return text(re.sub(r"%\((\w+)\)s", r":\1", query.sql))
