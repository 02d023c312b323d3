"""Routes for decision records."""

from fastapi import APIRouter

from runlane.decisions.models import StoredDecision
from runlane.server.access import Approver, Viewer
from runlane.server.api.paging import BY_TIME, Cursor, Limit, Page, page, position

router = APIRouter(prefix="/decisions", tags=["decisions"])


@router.get("")
async def list_decisions(
    caller: Viewer,
    point: str | None = None,
    task_id: str | None = None,
    flagged: bool = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[StoredDecision]:
    """Newest first. `flagged` gives only those that still await a look."""
    before = position(cursor, BY_TIME)
    found = await caller.client.decisions(point=point, task=task_id, flagged=flagged, before=before, limit=limit + 1)
    return page(found, limit, lambda decision: (decision.at, decision.id))


@router.get("/{decision_id}")
async def get_decision(caller: Viewer, decision_id: str) -> StoredDecision:
    return await caller.client.decision(decision_id)


@router.post("/{decision_id}/clear-flag", status_code=204)
async def clear_flag(caller: Approver, decision_id: str) -> None:
    """Says that a person has looked at a flagged decision."""
    await caller.client.clear_flag(decision_id)
