"""Routes for decision records."""

from runlane.decisions import operations as decision_ops
from runlane.decisions.models import StoredDecision
from runlane.server.access import Admitted
from runlane.server.api.paging import BY_TIME, Cursor, Limit, Page, page, position
from runlane.server.api.routes import Routes

routes = Routes("/decisions", tag="decisions")


@routes.over("GET", decision_ops.page)
async def list_decisions(
    caller: Admitted,
    point: str | None = None,
    task_id: str | None = None,
    flagged: bool = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[StoredDecision]:
    """Newest first. `flagged` gives only those that still await a look."""
    before = position(cursor, BY_TIME)
    found = await caller.do(
        decision_ops.page, point=point, task=task_id, flagged=flagged, before=before, limit=limit + 1
    )
    return page(found, limit, lambda decision: (decision.at, decision.id))


routes.offer("GET /{decision_id}", decision_ops.decision, name="get_decision")
routes.offer(
    "POST /{decision_id}/clear-flag", decision_ops.clear_flag, "Says that a person has looked at a flagged decision."
)
