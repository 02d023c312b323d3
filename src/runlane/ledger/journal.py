"""What a run reads and writes while it runs. Every write carries its fence, and may raise `Fenced`."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from runlane.ledger.faults import Fenced
from runlane.ledger.ops import Op, Query, Row, T, call
from runlane.schemas.runs import Claim, Entry, Stored, Wait
from runlane.schemas.values import to_json

Key = tuple[str, str, int]
"""An entry's kind, name and occurrence."""

_ENTRIES = """
SELECT kind, name, occurrence, status, CASE WHEN kind <> 'emit' THEN value::text END AS value, failure
FROM runlane.step WHERE task_id = %(id)s AND voided = 0 AND status IN ('done', 'failed', 'unknown')
"""
_SAME_ARTIFACT = """
SELECT 1 FROM runlane.artifact WHERE (task_id, name, sha256, is_text) = (%(id)s, %(name)s, %(digest)s, %(textual)s)
"""
_VALUE = "SELECT runlane.stored_value(%(id)s, %(kind)s, %(name)s, %(occurrence)s)::text AS value"
_RESULTS = "SELECT id, result::text FROM runlane.task WHERE id = ANY (%(ids)s::uuid[])"


def load(claim: Claim) -> Op[dict[Key, Stored]]:
    rows = yield Query(_ENTRIES, {"id": claim.task_id})
    return {(r["kind"], r["name"], r["occurrence"]): Stored(r["status"], r["value"], r["failure"]) for r in rows}


def results(task_ids: Sequence[str]) -> Op[dict[str, str]]:
    rows = yield Query(_RESULTS, {"ids": list(task_ids)})
    return {row["id"]: row["result"] for row in rows}


def store(entries: Sequence[Entry]) -> Op[dict[int, str]]:
    """Gives each fence that may go no further, with why: `lost` or `cancelled`."""
    routine = "store_decided_steps" if any("decided" in entry for entry in entries) else "store_steps"
    stopped = yield from call(routine, entries=to_json(entries))
    return {int(fence): why for fence, why in stopped.items()}


def look_at_wait(claim: Claim, wait: Wait) -> Op[str | None]:
    if not (yield from _fenced("look_at_wait", claim, wait=to_json(wait))):
        return None
    value: str | None = (yield Query(_VALUE, {"id": claim.task_id, **wait}))[0]["value"]
    return value


def abandon_wait(claim: Claim, key: Key) -> Op[None]:
    yield from _fenced("abandon_wait", claim, of_kind=key[0], of_name=key[1], number=key[2])


def spawn(claim: Claim, key: Key, child: Row) -> Op[str]:
    return str((yield from _fenced("spawn", claim, of_name=key[1], number=key[2], child=to_json(child))))


def spend(
    claim: Claim, key: Key, charge: Mapping[str, str], top_up: str | None = None, topped: str | None = None
) -> Op[Row | None]:
    """None if it was charged. Otherwise the `message`, and whether the `budget` that is short `asks` for more."""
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


def _fenced(routine: str, claim: Claim, **arguments: object) -> Op[Any]:
    return call(routine, of_task=claim.task_id, run=claim.fence, **arguments)
