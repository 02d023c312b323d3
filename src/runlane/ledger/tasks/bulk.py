"""Retries or cancels every task that a filter chose. Each batch is a transaction of its own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from runlane.ledger.ops import Op, Query, call
from runlane.schemas.ids import new_id

RETRY_BATCH = 50  # each retry is a subtransaction, and more than 64 in one transaction slow every other
CANCEL_BATCH = 200

# Children that can be joined come first, the deepest first, so that a retried parent finds them under way.
# The rest are in the order that they joined their lines.
_CHOSEN = """
SELECT id, ticket, tenant, session FROM runlane.task
WHERE state = ANY (%(states)s) AND tenant = coalesce(%(tenant)s, tenant) AND name = coalesce(%(name)s, name)
  AND (%(session)s::text IS NULL OR session = %(session)s)
ORDER BY CASE WHEN parent_id IS NOT NULL AND session IS NULL THEN created_at END DESC NULLS LAST, ticket
"""


class Chosen(NamedTuple):
    id: str
    ticket: int
    tenant: str
    session: str | None


def choose(states: Iterable[str], equal: Mapping[str, str]) -> Op[list[Chosen]]:
    filters = {column: equal.get(column) for column in ("tenant", "session", "name")}
    return [Chosen(**row) for row in (yield Query(_CHOSEN, {"states": sorted(map(str, states)), **filters}))]


def retry(chosen: Sequence[Chosen]) -> Op[dict[str, str]]:
    """Gives the reason for each task that it left."""
    refused: dict[str, str] = {}
    stuck: dict[tuple[str, str | None], str] = {}
    for start in range(0, len(chosen), RETRY_BATCH):
        batch = chosen[start : start + RETRY_BATCH]
        free = [task for task in batch if (task.tenant, task.session) not in stuck]
        left = yield from call(
            "retry_batch", ids=[task.id for task in free], tickets=[task.ticket for task in free], request=new_id()
        )
        for task in batch:
            if ahead := stuck.get((task.tenant, task.session)):
                refused[task.id] = f"It would overtake task {ahead}, which is before it in its session and was refused."
            elif task.id in left:
                refused[task.id] = left[task.id]["reason"]
                if task.session is not None and "stuck" in left[task.id]:
                    stuck[task.tenant, task.session] = task.id
    return refused


def cancel(chosen: Sequence[Chosen], state: str | None, *, clean_up: bool = True) -> Op[dict[str, str]]:
    """In reverse, so that no cancellation starts the next task in a line or wakes a parent that is to go too."""
    ids = [task.id for task in reversed(chosen)]
    refused: dict[str, str] = {}
    for start in range(0, len(ids), CANCEL_BATCH):
        batch = ids[start : start + CANCEL_BATCH]
        refused |= yield from call("cancel_batch", ids=batch, of_state=state, clean_up=clean_up)
    return refused
