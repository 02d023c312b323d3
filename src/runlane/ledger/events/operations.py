"""Publishing, subscriptions and callbacks, as the clients and a run ask the ledger for them."""

import hashlib
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from runlane.ledger.access import Scope, allow
from runlane.ledger.audit_log.writing import OPERATORS, Subject
from runlane.ledger.limits import admission
from runlane.ledger.ops import BEHIND_MIGRATIONS, OnCallersConnection, Op, Query, Row, call, select, select_as
from runlane.schemas import checks, outlines, value_schemas, values
from runlane.schemas.errors import Conflict, InvalidInput, NotFound, Unavailable
from runlane.schemas.events import MAX_BYTES, PublishedEvent, Subscription, event_data
from runlane.schemas.ids import new_id
from runlane.schemas.roles import Role
from runlane.schemas.runs import Claim, Key
from runlane.schemas.values import to_json
from runlane.telemetry import tracing

log = logging.getLogger("runlane")

# Text in and text out, which every driver treats alike.
_JSON = "CAST(CAST(%(given)s AS text) AS json)"
_PUBLISH = f"SELECT CAST(runlane.publish({_JSON}, CAST(%(limits)s AS text), true) AS text) {BEHIND_MIGRATIONS}"
_POST_SIGNAL = f"SELECT CAST(runlane.post_signal({_JSON}) AS text) {BEHIND_MIGRATIONS}"
_SUBSCRIPTIONS = """
SELECT s.event, s.task, EXISTS (
    SELECT FROM runlane.worker w WHERE w.alive_until > now() AND s.task = ANY (w.names)) AS served
FROM runlane.subscription s ORDER BY s.event, s.task
"""
_CALLBACK = "SELECT id, value_schema, runlane.why_closed(c) AS closed FROM runlane.callback c WHERE digest = %(digest)s"


@allow(Role.SERVICE)
def publish(
    self: Scope,
    /,
    name: str,
    data: object = None,
    *,
    key: str | UUID | None = None,
    tenant: str = "default",
    by: str | None = None,
    connection: Any = None,
) -> Op[PublishedEvent]:
    """Starts each task that subscribes to `name`, and wakes each that waits for it with a match that `data` meets.

    The same name and `key` give the first event back, or `Conflict` if the data differs. With `connection`, all of it
    happens only if that connection's transaction commits.
    """
    event = event_row(name, data, key, tenant, by)
    if connection is None:
        reply = yield from call("publish", given=to_json(event), limits="charge", in_transaction=False)
    else:
        yield from self.check_connection(connection)
        reply = yield from _in_transaction(connection, to_json(event))
    if "conflict" in reply:
        raise Conflict(reply["conflict"])
    if connection is None:
        yield from _follow_up(reply)
    return _receipt(reply, event)


def publish_from_run(claim: Claim, key: Key, event: Row, identity: Mapping[str, object]) -> Op[PublishedEvent]:
    """`identity` has the entry's digest, origin and call."""
    entry = {"of_task": claim.task_id, "run": claim.fence, "of_name": key[1], "number": key[2]}
    given = to_json(event | {"task_id": claim.task_id})
    reply = yield from call("publish_from_run", **entry, given=given, identity=to_json(identity))
    yield from _follow_up(reply)
    return _receipt(reply, event)


def event_row(name: str, data: object, key: str | UUID | None, tenant: str, by: str | None) -> Row:
    return {
        "id": new_id(),
        "name": checks.name(name, "name"),
        "data": event_data(data),
        "key": None if key is None else checks.name(key, "key"),
        "tenant": checks.name(tenant, "tenant"),
        "published_by": None if by is None else checks.name(by, "by"),
        "traceparent": tracing.current(),
    }


def _in_transaction(connection: object, given: str) -> Op[Any]:
    reply = json.loads((yield OnCallersConnection(connection, Query(_PUBLISH, {"given": given, "limits": "ask"}))))
    if "limited" not in reply:
        return reply
    if not (yield from admission.admit(connection, reply["limited"])):
        return (yield from call("publish", given=given, limits="charge", in_transaction=True))
    return json.loads((yield OnCallersConnection(connection, Query(_PUBLISH, {"given": given, "limits": "skip"}))))


def _follow_up(reply: Row) -> Op[None]:
    with suppress(Unavailable):  # the event is committed, and a sweep would do the same
        yield from call("follow_up", published_at=reply["published_at"], has_started=bool(reply["started"]))


def _receipt(reply: Row, event: Row) -> PublishedEvent:
    misfits = {}
    for task, outline in (reply.pop("outlines") or {}).items():
        if outline and (
            found := " It ".join(outlines.misfits(json.loads(event["data"]), **outline | {"takes_any": True}))
        ):
            misfits[task] = f"Task {task!r} {found}"
            log.warning("The event %r does not fit a subscriber. %s", event["name"], misfits[task])
    return PublishedEvent(**reply, misfits=misfits)


def post_signal(connection: object, sent: str) -> Op[None]:
    """Sends a signal in the caller's transaction."""
    if refusal := json.loads((yield OnCallersConnection(connection, Query(_POST_SIGNAL, {"given": sent})))):
        raise (NotFound if refusal[0] == "not found" else Conflict)(refusal[1])


def subscriptions(self: Scope, /) -> Op[list[Subscription]]:
    """Which events start which tasks, as workers have stated it. They hold for every tenant."""
    return select_as(Subscription, _SUBSCRIPTIONS)


def subscribe(policies: Mapping[str, object]) -> Op[None]:
    yield from call("subscribe", serves=to_json(policies))


def unsubscribe(self: Scope, /, event: str, task: str) -> Op[None]:
    """For a task that is gone from the code. A worker that still declares the subscription makes it again."""
    if (event, task) not in [(it.event, it.task) for it in (yield from subscriptions(self))]:
        raise NotFound(f"Task {task!r:.80} has no subscription to {event!r:.80}.")
    removing = call("unsubscribe", task_name=task, event_name=event)
    yield from self.audited("subscription.remove", [Subject(task, OPERATORS, event)], removing)


def open_callback(claim: Claim, id: str, name: str, url: str, schema: Row | None, seconds: float | None) -> Op[None]:
    made = {"new_id": id, "of_name": name, "address": url, "token_digest": _digest(url), "seconds": seconds}
    yield from call("open_callback", of_task=claim.task_id, run=claim.fence, fits=schema and to_json(schema), **made)


def callback_url(id: str) -> Op[str]:
    return str((yield from select("SELECT url FROM runlane.callback WHERE id = %(id)s", id=id))[0]["url"])


def usable_callback(url: str) -> Op[Row]:
    """`url` may be its last part alone."""
    if not (found := (yield from select(_CALLBACK, digest=_digest(url)))):
        raise NotFound("There is no such callback. Its URL is mistyped, or its task has been deleted.")
    if found[0]["closed"]:
        raise Conflict(found[0]["closed"])
    return found[0]


def call_back(self: Scope, /, url: str, value: object = None) -> Op[None]:
    """Does what a POST to a callback's URL does. `Conflict` if it is used, expired or withdrawn."""
    if not isinstance(url, str):
        raise InvalidInput(f"url must be text, not {type(url).__name__}.")
    text, found = values.encode(value, "value", limit=MAX_BYTES), (yield from usable_callback(url))
    value_schemas.check(json.loads(text), found["value_schema"])
    yield from call("use_callback", wanted=found["id"], request=new_id(), given=text)


def _digest(url: str) -> bytes:
    return hashlib.sha256(url.rpartition("/")[2].encode(errors="replace")).digest()
