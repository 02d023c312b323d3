"""Writes new tasks, on runlane's own connection or inside the caller's transaction."""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple

from runlane.ledger.limits import admission
from runlane.ledger.ops import BEHIND_MIGRATIONS, Meanwhile, OnCallersConnection, Op, Query, Row, call, call_procedure
from runlane.ledger.tasks.bursts import WINDOW_SECONDS, Burst
from runlane.schemas.errors import Conflict, InvalidInput, Unavailable
from runlane.schemas.values import to_json

_MAX_BATCH_CHARACTERS = 200 * 2**20  # at four bytes each, still under PostgreSQL's 1 GiB for one value
_PLAIN_CHARACTERS = 1500  # larger args would be written outside their row, and again at the claim
_PLAIN = {
    "id": "uuid",
    "name": "text",
    "tenant": "text",
    "args": "json",
    "arg_types": "text",
    "queue": "text",
    "priority": "text",
    "created_by": "text",
    "traceparent": "text",
}
"""The arguments of `insert_plain`, and what the arrays of `insert_plain_batch` hold."""

_args_of = itemgetter("args")
_NO_COLUMNS: Row = dict.fromkeys(_PLAIN)
_COLUMNS = ", ".join(f"%({column})s" for column in _PLAIN)
_INSERT_PLAIN = f"SELECT runlane.insert_plain({_COLUMNS}) AS reply {BEHIND_MIGRATIONS}"
_INSERT_BATCH = f"SELECT runlane.insert_plain_batch({_COLUMNS}, true) AS reply {BEHIND_MIGRATIONS}"
_ENQUEUE_PLAIN = f"CALL runlane.enqueue_plain({_COLUMNS}, %(wakeup)s, NULL)"

# Text in and text out, which every driver under SQLAlchemy treats alike.
_IN_TRANSACTION = f"""
SELECT CAST(runlane.enqueue(
    CAST(CAST(%(tasks)s AS text) AS json), CAST(%(keyed)s AS boolean),
    ARRAY(SELECT json_array_elements_text(CAST(CAST(%(tenants)s AS text) AS json))),
    CAST(CAST(%(only_id)s AS text) AS uuid)) AS text) {BEHIND_MIGRATIONS}
"""
_PLAIN_IN_TRANSACTION = "SELECT runlane.insert_plain_batch({}, false) {}".format(
    ", ".join(f"CAST(CAST(%({column})s AS text) AS {kind}[])" for column, kind in _PLAIN.items()), BEHIND_MIGRATIONS
)


class Enqueued(NamedTuple):
    task: Row | None
    """For a batch of one that is not plain: the task, without its args."""
    winners: dict[str, str]
    """For each task whose key was taken, the id of the task that has it."""
    created_at: datetime | None = None
    """For plain tasks, which are otherwise as they were given."""


def insert(
    rows: Sequence[Row], connection: object = None, burst: Burst | None = None, meanwhile: Meanwhile = None
) -> Op[Enqueued]:
    sizes = [*map(len, map(_args_of, rows))]
    if sum(sizes) > _MAX_BATCH_CHARACTERS:
        raise InvalidInput("The args of one batch may add up to 200 MiB. Split it.")
    given = set().union(*rows)
    if given <= _PLAIN.keys() and max(sizes) <= _PLAIN_CHARACTERS:
        if connection is None:
            created_at = yield from _insert_plain(rows, given, burst or Burst(), meanwhile)
        else:
            created_at = yield OnCallersConnection(connection, Query(_PLAIN_IN_TRANSACTION, _arrays(rows, given)))
        if created_at:
            return Enqueued(None, {}, datetime.fromisoformat(created_at))
    tenants = list({row["tenant"] for row in rows})
    batch: Row = {
        "tasks": to_json(rows),
        "keyed": any("key" in row for row in rows),
        "only_id": rows[0]["id"] if len(rows) == 1 else None,
    }
    if connection is None:
        reply = yield from call_procedure("enqueue_and_wake", tenants=tenants, **batch)
    else:
        reply = yield from _in_transaction(connection, batch, tenants)
        if "limited" in reply:
            if not (yield from admission.admit(connection, batch["tasks"])):
                return (yield from insert(rows))
            reply = yield from _in_transaction(connection, batch, [])
    if "conflict" in reply:
        raise Conflict(reply["conflict"])
    return Enqueued(reply["task"], reply["winners"] or {})


def _in_transaction(connection: object, batch: Row, tenants: list[str]) -> Op[Any]:
    return json.loads(
        (yield OnCallersConnection(connection, Query(_IN_TRANSACTION, {**batch, "tenants": to_json(tenants)})))
    )


def _insert_plain(rows: Sequence[Row], given: Iterable[str], burst: Burst, meanwhile: Meanwhile) -> Op[Any]:
    began, wakeup = time.monotonic(), None
    if len(rows) > 1:
        query = Query(_INSERT_BATCH, _arrays(rows, given))
    else:
        columns = _NO_COLUMNS | rows[0]
        columns["wakeup"] = wakeup = burst.wakeup(began)
        query = Query(_INSERT_PLAIN if wakeup is None else _ENQUEUE_PLAIN, columns, meanwhile)
    created_at = (yield query)[0]["reply"]
    burst.ended_at = time.monotonic()
    if wakeup and created_at:
        burst.covered_until = began + WINDOW_SECONDS
    elif wakeup is None and burst.ended_at > burst.covered_until:
        with suppress(Unavailable):  # the tasks are committed, and a sweep will find them
            yield from call("wake_workers")
    return created_at


def _arrays(rows: Sequence[Row], given: Iterable[str]) -> Row:
    return _NO_COLUMNS | {column: _array([row.get(column, "") for row in rows]) for column in given}


def _array(values: Iterable[object]) -> str:
    """As text, which every driver sends alike, and far faster than psycopg writes a list. No value holds a NUL."""
    text = "\0".join(map(str, values))
    return '{"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\0", '","') + '"}'
