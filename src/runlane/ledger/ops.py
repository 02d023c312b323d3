"""Operations: ledger logic written once, as generators, and run by either a blocking or an async database.

An operation yields what it needs done and is sent the answer. Each statement is a transaction of its own and is safe
to repeat, so a driver may send it again after a deadlock or a dead connection.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Row = dict[str, Any]
Meanwhile = Callable[[], object] | None
"""Work of the caller's, which is done each time that its statement has been sent, while the server does its own."""

BEHIND_MIGRATIONS = "FROM runlane.migration_lock"
"""Part of every call of a function. See migration_lock.sql."""


class Query(NamedTuple):
    """Answered with its rows."""

    sql: str
    params: Mapping[str, object] = {}
    meanwhile: Meanwhile = None


class Together(NamedTuple):
    """Several statements in one transaction. Answered with the rows of each."""

    queries: Sequence[Query]


class Batched(NamedTuple):
    """A statement that callers may share. Answered with the rows whose `n` is this item's place in `items`, from 1."""

    sql: str
    item: str
    """As JSON. The statement's one parameter, `items`, is an array of them."""
    group: object = None
    """Only items of one group share a statement, or wait for each other."""

    def query(self, items: Sequence[str]) -> Query:
        return Query(self.sql, {"items": f"[{','.join(items)}]"})


class OnCallersConnection(NamedTuple):
    """A statement on the caller's own connection, in the caller's transaction. Answered with its one value."""

    connection: Any
    query: Query


class Pause(NamedTuple):
    seconds: float


class Blocking(NamedTuple):
    """Work outside the database that would stall an event loop. Answered with what it returns."""

    work: Callable[[], object]


Op = Generator[Query | Together | Batched | OnCallersConnection | Pause | Blocking, Any, T]


def select(sql: str, /, **params: object) -> Op[list[Row]]:
    rows: list[Row] = yield Query(sql, params)
    return rows


def select_one(sql: str, /, **params: object) -> Op[Row]:
    return (yield from select(sql, **params))[0]


def select_as(record: Callable[..., T], sql: str, /, **params: object) -> Op[list[T]]:
    """The columns are the record's fields."""
    return [record(**row) for row in (yield Query(sql, params))]


def together(queries: Sequence[Query]) -> Op[None]:
    yield Together(queries)


def invocation(routine: str, /, **arguments: object) -> Query:
    """A call of a routine."""
    return Query(f"SELECT {_call_text(routine, *arguments)} AS reply {BEHIND_MIGRATIONS}", arguments)


def call(routine: str, /, **arguments: object) -> Op[Any]:
    rows = yield invocation(routine, **arguments)
    return rows[0]["reply"]


def call_procedure(routine: str, /, **arguments: object) -> Op[Any]:
    """For the routines that commit by themselves."""
    rows = yield Query(f"CALL {_call_text(routine, *arguments)}", arguments)
    return rows[0]["reply"]


def call_batched(routine: str, item: str, group: object = None) -> Op[list[Row]]:
    """For the routines that take an array of such items."""
    rows: list[Row] = yield Batched(f"SELECT * {BEHIND_MIGRATIONS}, runlane.{routine}(%(items)s)", item, group)
    return rows


@cache
def _call_text(routine: str, *names: str) -> str:
    return f"runlane.{routine}({', '.join(f'{name} => %({name})s' for name in names)})"
