"""Sends statements with psycopg's adapters but no cursor, which would cost the client more for each."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg
from psycopg import generators
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from runlane.ledger.ops import BEHIND_MIGRATIONS, Query, Row

_PLACEHOLDER = re.compile(r"%\((\w+)\)([sb])|%%")
_MOST_PREPARED = 200
_ENDING = BEHIND_MIGRATIONS.encode()


class Connection:
    """One of runlane's own, blocking or async."""

    def __init__(self, raw: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> None:
        self.raw = raw
        self.pgconn = raw.pgconn
        self.prepares = False
        """Set on a direct connection. Behind a pooler, the next statement may reach another server process."""
        self._adapters = Transformer(raw)
        self._prepared: dict[object, bytes] = {}
        self._numbers = count()  # a call that is cancelled may leave a statement that `_prepared` lacks

    async def fetch(self, query: Query) -> list[Row]:
        text, names, formats = _numbered(query.sql)
        adapters, given = self._adapters, query.params
        if not names:
            self.pgconn.send_query(text)
            return self._rows(await self._result())
        values = adapters.dump_sequence(list(map(given.__getitem__, names)), formats)
        if (name := self._prepared.get(key := (text, adapters.types))) is None and self._is_worth_preparing(text):
            name = b"runlane_%d" % next(self._numbers)
            self.pgconn.send_prepare(name, text, adapters.types)
            await self._result()
            self._prepared[key] = name
        if name is None:
            self.pgconn.send_query_params(text, values, adapters.types, adapters.formats)
        else:
            self.pgconn.send_query_prepared(name, values, adapters.formats)
        if query.meanwhile:
            query.meanwhile()
        return self._rows(await self._result())

    def _is_worth_preparing(self, text: bytes) -> bool:
        """Only a call of a routine: any other statement's best plan may depend on its values."""
        is_call = text.startswith((b"CALL runlane.", b"SELECT runlane.")) and b"FROM" not in text.removesuffix(_ENDING)
        return self.prepares and is_call and len(self._prepared) < _MOST_PREPARED

    async def _result(self) -> PGresult:
        waiting: Any = self.raw.wait(generators.execute(self.pgconn))
        # As `resolved`, whose frame would add to every enqueue.
        results: Sequence[PGresult] = waiting if type(waiting) is list else await waiting
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result, encoding="utf-8")
        return results[-1]

    def _rows(self, result: PGresult) -> list[Row]:
        names = [(result.fname(column) or b"").decode() for column in range(result.nfields)]
        self._adapters.set_pgresult(result)
        try:
            return self._adapters.load_rows(0, result.ntuples, lambda row: dict(zip(names, row, strict=True)))
        finally:
            self._adapters.set_pgresult(None)


@lru_cache(1024)
def _numbered(sql: str) -> tuple[bytes, list[str], list[PyFormat]]:
    formats: dict[str, PyFormat] = {}

    def number(found: re.Match[str]) -> str:
        if found[1] is None:
            return "%"
        formats[found[1]] = PyFormat(found[2])
        return f"${list(formats).index(found[1]) + 1}"

    return _PLACEHOLDER.sub(number, sql).encode(), list(formats), list(formats.values())
