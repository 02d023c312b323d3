"""Routes for the receipts of routed calls."""

from fastapi import APIRouter

from runlane.routing.receipts import Receipt
from runlane.server.access import Viewer
from runlane.server.api.paging import BY_TIME, Cursor, Limit, Page, page, position

router = APIRouter(tags=["receipts"])


@router.get("/receipts")
async def list_receipts(
    caller: Viewer, route: str | None = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[Receipt]:
    """Newest first."""
    found = await caller.client.latest_receipts(route=route, before=position(cursor, BY_TIME), limit=limit + 1)
    return page(found, limit, lambda receipt: (receipt.started_at, receipt.id))


@router.get("/receipts/{receipt_id}")
async def get_receipt(caller: Viewer, receipt_id: str) -> Receipt:
    return await caller.client.receipt(receipt_id)


@router.get("/tasks/{task_id}/receipts")
async def list_task_receipts(caller: Viewer, task_id: str) -> Page[Receipt]:
    """Oldest first."""
    return Page(items=await caller.client.receipts(task_id), next=None)
