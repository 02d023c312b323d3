"""What a run reads and writes while it runs. Every write carries its fence, and may raise `Fenced`."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic_core

from runlane.ledger.connections.drivers import Driver
from runlane.ledger.connections.errors import Fenced
from runlane.ledger.ops import BEHIND_MIGRATIONS, Batched, Op, Query, Row, T, call, call_batched
from runlane.schemas.runs import NO_FENCE, Claim, Entry, Key, Stored, Wait
from runlane.schemas.streams import Item
from runlane.schemas.values import to_json
from runlane.schemas.values.packing import Packed

_STORED = """
SELECT s.kind, s.name, s.occurrence, s.status, s.failure,
    CASE WHEN s.kind <> 'emit' OR s.name LIKE '%%#%%' THEN s.value::text END AS value,
    s.position, s.types, s.effect, s.digest, s.origin, s.arrival, s.call, s.excused,
    extract(epoch FROM s.due_at - now())::float8 AS due_in,
    CASE WHEN s.arrival IS NULL THEN extract(epoch FROM least(s.due_at, s.ended_at) - now())::float8 END AS ended
"""
_ENTRIES = f"{_STORED} FROM runlane.step s WHERE s.task_id = %(id)s AND s.voided = 0 AND s.kind <> 'limit'"
_ENDED = f"""{_STORED}, w.n
FROM runlane.waits_in(%(items)s) w, runlane.stored_call(w.id, w.kind, w.name, w.occurrence) s
WHERE s.status = 'done' ORDER BY ended
"""
_SAME_ARTIFACT = """
SELECT 1 FROM runlane.artifact WHERE (task_id, name, sha256, is_text) = (%(id)s, %(name)s, %(digest)s, %(textual)s)
"""
_RESULTS = """
SELECT asked.n, t.* FROM json_array_elements(%(items)s) WITH ORDINALITY AS asked (ids, n), LATERAL (
    SELECT id, result::text, result_types FROM runlane.task_row
    WHERE id = ANY (ARRAY(SELECT json_array_elements_text(asked.ids)::uuid)) OFFSET 0) t
"""
_BEGUN = f"""
SELECT t.id AS task_id, {NO_FENCE} AS fence, t.attempt, t.failures, t.name, t.tenant, t.session, NULL AS args,
    false AS isolated, NULL AS seconds_to_deadline, t.slot_facts AS slot, t.key_space,
    t.created_by, NULL AS traceparent, t.goal_id, t.arg_types, t.restarts, t.ending ->> 'state' AS ending
FROM runlane.task_row t
WHERE t.ended_at IS NULL AND t.attempt > 0 AND t.tenant = coalesce(%(tenant)s, t.tenant)
  AND t.name = coalesce(%(name)s, t.name)
ORDER BY t.id
"""
_HAS_LEDGER = Query("SELECT to_regnamespace('runlane') IS NOT NULL")  # naming it where it is not would be an error
_BEGIN_STEP = "SELECT runlane.begin_step(CAST(CAST(%(id)s AS text) AS uuid), CAST(CAST(%(fence)s AS text) AS bigint))"
_END_STEP = (
    f"SELECT runlane.end_step(CAST(CAST(%(entry)s AS text) AS json), CAST(%(began)s AS text)) {BEHIND_MIGRATIONS}"
)


def begun(tenant: str | None, name: str | None) -> Op[list[Claim]]:
    """The latest attempt of each task that has begun and not ended, with no fence."""
    return [Claim(**row) for row in (yield Query(_BEGUN, {"tenant": tenant, "name": name}))]


def load(claim: Claim) -> Op[dict[Key, Stored]]:
    return _by_key((yield Query(_ENTRIES, {"id": claim.task_id})))


def results(task_ids: Sequence[str]) -> Op[dict[str, Packed]]:
    rows = yield Batched(_RESULTS, to_json(task_ids))
    return {row["id"]: Packed(row["result"], row["result_types"]) for row in rows}


def store(entries: Sequence[Entry], items: Sequence[Item] = ()) -> Op[dict[int, str]]:
    """Gives each fence that may go no further, with why: `lost` or `cancelled`. `items` are for the tasks' streams."""
    batch = {"entries": pydantic_core.to_json(entries).decode()}
    if items:
        batch["items"] = pydantic_core.to_json(items).decode()
    stopped = yield from call("store_steps_and_items" if items else "store_steps", **batch)
    return {int(fence): why for fence, why in stopped.items()}


async def begin_step(theirs: Driver, claim: Claim) -> str | None:
    """The id of the application's transaction. None if it is in another database, or the run has lost its task."""
    query = Query(_BEGIN_STEP, {"id": claim.task_id, "fence": str(claim.fence)})
    return await theirs.value(query) if await theirs.value(_HAS_LEDGER) else None


async def end_step(theirs: Driver, entry: Entry, began: str) -> bool:
    """Stores the entry in that transaction. False if it has ended meanwhile."""
    return bool(await theirs.value(Query(_END_STEP, {"entry": pydantic_core.to_json(entry).decode(), "began": began})))


def has_committed(claim: Claim, key: Key) -> Op[bool]:
    return _fenced("has_committed", claim, of_kind=key[0], of_name=key[1], number=key[2])


def look_at_waits(claim: Claim, waits: Sequence[Wait]) -> Op[dict[Key, Stored]]:
    """Opens those that are new, and gives those that have ended, the earliest first."""
    run = to_json({"id": claim.task_id, "fence": claim.fence, "waits": waits})
    return _by_key((yield Batched(_ENDED, run))) if (yield from call_batched("look_at_waits", run)) else {}


def refuse_signal(claim: Claim, key: Key, signal_id: str, reason: str) -> Op[None]:
    yield from _fenced("refuse_signal", claim, of_name=key[1], number=key[2], taken=signal_id, reason=reason)


def abandon_wait(claim: Claim, key: Key) -> Op[None]:
    yield from look_at_waits(claim, [])  # behind any look that is in flight, which would open the wait again
    yield from _fenced("abandon_wait", claim, of_kind=key[0], of_name=key[1], number=key[2])


def spawn(claim: Claim, key: Key, child: Row, identity: Mapping[str, object]) -> Op[str]:
    """`identity` has the entry's digest, origin and call."""
    spawning = {"id": claim.task_id, "fence": claim.fence, "name": key[1], "occurrence": key[2], "child": child}
    # A key may wait for an application's open transaction, which must hold up no other parent.
    rows = yield from call_batched("spawn", to_json({**spawning, **identity}), "key" in child and claim.fence)
    return str(rows[0]["child_id"])


def spend(
    claim: Claim,
    key: Key,
    charge: Mapping[str, str],
    top_up: str | None = None,
    topped: str | None = None,
) -> Op[Row | None]:
    """None if it was charged. Otherwise `must_wait`, or a `message` and whether the short `budget` `asks` for more."""
    refusal: Row | None = yield from _fenced(
        "spend", claim, of_name=key[1], number=key[2], charge=to_json(charge), top_up=top_up, topped=topped
    )
    return refusal


def has_artifact(claim: Claim, name: str, content: bytes, *, textual: bool) -> Op[bool]:
    params = {"id": claim.task_id, "name": name, "digest": hashlib.sha256(content).hexdigest(), "textual": textual}
    return bool((yield Query(_SAME_ARTIFACT, params)))


def store_artifact(claim: Claim, name: str, content: bytes, *, textual: bool, ref: str | None = None) -> Op[None]:
    """With `ref`, the payload store holds the content."""
    yield from _fenced(
        "store_artifact",
        claim,
        of_name=name,
        content=None if ref else content,
        ref=ref,
        bytes=len(content),
        digest=hashlib.sha256(content).hexdigest(),
        textual=textual,
    )


def counting_refusal(claim: Claim, operation: Op[T]) -> Op[T]:
    """A refusal rolls its transaction back, so it is counted in another."""
    try:
        return (yield from operation)
    except Fenced as refused:
        if refused.why == "lost":
            yield from call("count_fenced", of_task=claim.task_id, write="other")
        raise


def _by_key(rows: Sequence[Row]) -> dict[Key, Stored]:
    for row in rows:
        row.pop("n", None)
        row["call"], row["excused"] = row["call"] or {}, bool(row["excused"])
    return {(row.pop("kind"), row.pop("name"), row.pop("occurrence")): Stored(**row) for row in rows}


def _fenced(routine: str, claim: Claim, **arguments: object) -> Op[Any]:
    return call(routine, of_task=claim.task_id, run=claim.fence, **arguments)
