"""Routes for the receipts of routed calls."""

from runlane.routing import operations as receipt_ops
from runlane.routing.receipts import Receipt
from runlane.server.access import Admitted
from runlane.server.api.paging import BY_TIME, Cursor, Limit, Page, page, position
from runlane.server.api.routes import Routes

routes = Routes(tag="receipts")


@routes.over("GET /receipts", receipt_ops.page)
async def list_receipts(
    caller: Admitted, route: str | None = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[Receipt]:
    """Newest first."""
    found = await caller.do(receipt_ops.page, route=route, before=position(cursor, BY_TIME), limit=limit + 1)
    return page(found, limit, lambda receipt: (receipt.started_at, receipt.id))


routes.offer("GET /receipts/{receipt_id}", receipt_ops.receipt, name="get_receipt")
routes.offer("GET /tasks/{task_id}/receipts", receipt_ops.receipts, "Oldest first.", name="list_task_receipts")
