"""Routes for approvals."""

from typing import Any

from fastapi import APIRouter
from pydantic import model_validator

from runlane.schemas.records import Approval
from runlane.schemas.spec import Spec
from runlane.server.access import Approver, Viewer
from runlane.server.api.paging import BY_TIME, Cursor, Limit, Page, page, position

router = APIRouter(tags=["approvals"])


class AnswerBody(Spec):
    """The name on record is the token's account. A `by` here is ignored."""

    note: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_a_name(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if key != "by"} if isinstance(data, dict) else data


@router.get("/approvals")
async def list_approvals(caller: Viewer, cursor: Cursor = None, limit: Limit = 100) -> Page[Approval]:
    """Those pending, oldest first."""
    found = await caller.client.approvals(after=position(cursor, BY_TIME), limit=limit + 1)
    return page(found, limit, lambda approval: (approval.requested_at, approval.id))


@router.get("/approvals/{approval_id}")
async def get_approval(caller: Viewer, approval_id: str) -> Approval:
    return await caller.client.approval(approval_id)


@router.post("/approvals/{approval_id}/approve")
async def approve(caller: Approver, approval_id: str, body: AnswerBody | None = None) -> Approval:
    """403 for the task's creator, or an account that is not among its approvers. 409 if it has ended otherwise."""
    return await caller.client.approve(approval_id, note=body.note if body else None)


@router.post("/approvals/{approval_id}/reject")
async def reject(caller: Approver, approval_id: str, body: AnswerBody | None = None) -> Approval:
    """One rejection ends it."""
    return await caller.client.reject(approval_id, note=body.note if body else None)
