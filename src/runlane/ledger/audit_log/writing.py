"""Adds an entry to each write of an operation, in the same transaction. See `Scope.audited`."""

import getpass
from collections.abc import Callable
from typing import Any, NamedTuple

from runlane.ledger.ops import Batched, Op, Query, T, Together, invocation

OPERATORS = "runlane"
"""The tenant of what belongs to the whole ledger."""

_MAY_WRITE = ("SELECT runlane.", "UPDATE")
_LOGGED = "WITH made AS MATERIALIZED ({}) SELECT made.* FROM made, runlane.log_change(%(audited)s, to_json(made))"
_EACH_LOGGED = """
WITH made AS MATERIALIZED (SELECT count(*) FROM ({}) reply)
SELECT each.n FROM made, json_array_elements(%(items)s) WITH ORDINALITY AS each (item, n),
    runlane.log_change(each.item -> 'audited', to_json(made))
"""


class Subject(NamedTuple):
    id: str
    tenant: str | None = None
    """None has it looked up."""
    detail: str = ""
    """A further id or a fixed word, and never a value."""


def system_user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container that runs under an arbitrary uid
        return None


def logged(op: Op[T], change: str) -> Op[T]:
    resume: Callable[[Any], Any] = op.send
    answer: Any = None
    while True:
        try:
            request = resume(answer)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        if isinstance(request, Together):
            request = Together([*request.queries, invocation("log_change", change=change, outcome=None)])
        elif isinstance(request, Batched):
            item = f'{{"audited": {change}, {request.item[1:]}'
            request = Batched(_EACH_LOGGED.format(request.sql), item, request.group)
        elif isinstance(request, Query) and request.sql.lstrip().startswith(_MAY_WRITE):
            request = Query(_LOGGED.format(request.sql), {**request.params, "audited": change})
        try:
            resume, answer = op.send, (yield request)
        except Exception as error:
            resume, answer = op.throw, error
