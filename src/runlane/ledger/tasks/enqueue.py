"""Writes new tasks, on runlane's own connection or inside the caller's transaction."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from runlane.ledger.ops import OnCallersConnection, Op, Query, Row, call, call_procedure
from runlane.schemas.errors import Conflict, InvalidInput, RateLimited
from runlane.schemas.values import to_json

_MAX_BATCH_CHARACTERS = 200 * 2**20  # at four bytes each, still under PostgreSQL's 1 GiB for one value
_PLAIN = {
    *("id", "name", "tenant", "args", "arg_types"),
    *("session", "key", "queue", "priority", "created_by", "traceparent"),
}

# Text in and text out, which every driver under SQLAlchemy treats alike.
_IN_TRANSACTION = """
SELECT CAST(runlane.enqueue(
    CAST(CAST(%(tasks)s AS text) AS json), CAST(%(keyed)s AS boolean),
    ARRAY(SELECT json_array_elements_text(CAST(CAST(%(tenants)s AS text) AS json))),
    CAST(CAST(%(only_id)s AS text) AS uuid)) AS text)
"""
_BACKLOG_REFUSAL = "SELECT runlane.backlog_refusal(CAST(CAST(%(tasks)s AS text) AS json))"


class Enqueued(NamedTuple):
    task: Row
    """For a batch of one: the task. Its args are missing, or as they are stored."""
    winners: dict[str, str]
    """For each task whose key was taken, the id of the task that has it."""


def insert(rows: Sequence[Row], connection: object = None) -> Op[Enqueued]:
    is_plain = connection is None and len(rows) == 1 and rows[0].keys() <= _PLAIN
    if is_plain and (created_at := (yield from call_procedure("enqueue_plain", **rows[0]))):
        return Enqueued({**rows[0], "state": "queued", "created_at": created_at}, {})
    if sum(len(row["args"]) for row in rows) > _MAX_BATCH_CHARACTERS:
        raise InvalidInput("The args of one batch may add up to 200 MiB. Split it.")
    tenants = list({row["tenant"] for row in rows})
    batch = {
        "tasks": to_json(rows),
        "keyed": any("key" in row for row in rows),
        "only_id": rows[0]["id"] if len(rows) == 1 else None,
    }
    if connection is None:
        reply = yield from call_procedure("enqueue_and_wake", tenants=tenants, **batch)
    else:
        reply = yield from _in_transaction(connection, batch, tenants)
        if "limited" in reply:
            # Only the caller's transaction sees its own earlier tasks, and only ours lets go of the limits' locks.
            if full := (yield OnCallersConnection(connection, Query(_BACKLOG_REFUSAL, {"tasks": batch["tasks"]}))):
                raise RateLimited(f"{full} Try again in 1.00 s.", 1.0)
            yield from call("admit_once", tasks=batch["tasks"])
            reply = yield from _in_transaction(connection, batch, [])
    if "conflict" in reply:
        raise Conflict(reply["conflict"])
    return Enqueued(reply["task"], reply["winners"] or {})


def _in_transaction(connection: object, batch: Row, tenants: list[str]) -> Op[Any]:
    return json.loads(
        (yield OnCallersConnection(connection, Query(_IN_TRANSACTION, {**batch, "tenants": to_json(tenants)})))
    )
