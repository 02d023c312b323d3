"""Calls of routines are prepared on a direct connection."""

import asyncio

import psycopg
import pytest

from runlane.ledger.connections.statements import Connection
from runlane.ledger.ops import Query

pytestmark = pytest.mark.direct(reason="nothing is prepared behind a pooler")


async def test_a_call_that_is_cancelled_while_it_is_prepared_spoils_no_later_one(url):
    query = Query("SELECT runlane.hashed(%(text)s) IS NOT NULL AS found", {"text": "a"})
    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as raw:
        connection = Connection(raw)
        connection.prepares = True
        answered = connection._result

        async def answered_too_late():
            await answered()  # as psycopg does when it is interrupted, which leaves the connection idle
            raise asyncio.CancelledError

        connection._result = answered_too_late
        with pytest.raises(asyncio.CancelledError):
            await connection.fetch(query)
        del connection._result
        assert [await connection.fetch(query) for _ in range(2)] == [[{"found": True}]] * 2
        assert await connection.fetch(Query("SELECT count(*) FROM pg_prepared_statements")) == [{"count": 2}]
