"""Approvals, prompted slots and effects to review."""

import json
from typing import Literal

from fastapi import APIRouter, Response

from runlane.ledger.browsing import inbox as ledger
from runlane.platform.console.rendering import link
from runlane.platform.console.visit import Visit
from runlane.platform.words import counted
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput

router = APIRouter()

PAGE = 20


@router.get("/inbox")
async def inbox(visit: Visit, only: Literal["approvals", "reviews"] | None = None, after: str = "") -> Response:
    cursor = checks.identifier(after, "request") if after and only else None
    approvals, doubtful = [], []
    if only != "reviews":
        approvals = await visit.read(ledger.pending(visit.tenant, after=cursor, limit=PAGE + 1))
    if only != "approvals":
        tasks = await visit.client.tasks(state="needs_review", before=cursor, limit=PAGE + 1, values=False)
        doubtful = [task.id for task in tasks]
    return visit.page(
        "inbox",
        only=only,
        after=cursor,
        approvals=approvals[:PAGE],
        doubts=await visit.read(ledger.doubts(visit.tenant, doubtful[:PAGE])),
        more_approvals=approvals[PAGE:] and link("/inbox", only="approvals", after=approvals[PAGE - 1]["id"]),
        more_reviews=doubtful[PAGE:] and link("/inbox", only="reviews", after=doubtful[PAGE - 1]),
    )


@router.get("/approvals/{approval_id}")
async def approval_page(visit: Visit, approval_id: str) -> Response:
    found = await visit.read(ledger.approval(visit.tenant, checks.identifier(approval_id, "approval")))
    return visit.page("approval", approval=found)


@router.post("/approvals/{approval_id}/approve")
async def approve(visit: Visit, approval_id: str) -> Response:
    approval = await visit.client.approve(approval_id, note=visit.form.get("note"))
    missing = approval.quorum - len(approval.answers) if approval.status == "pending" else 0
    still = f" It needs {counted(missing, 'more approval')}." if missing else ""
    return visit.done(f"Approved “{approval.name}”.{still}")


@router.post("/approvals/{approval_id}/reject")
async def reject(visit: Visit, approval_id: str) -> Response:
    approval = await visit.client.reject(approval_id, note=visit.form.get("note"))
    return visit.done(f"Rejected “{approval.name}”.")


@router.post("/tasks/{task_id}/review")
async def review(visit: Visit, task_id: str) -> Response:
    if (happened := visit.form.get("happened")) not in ("yes", "no"):
        raise InvalidInput("Say whether the effect happened.")
    try:
        result = json.loads(visit.form.get("result", "").strip() or "null")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f'The result is not JSON: {error}. Text goes in quotes, as in "paid".') from None
    effect, note = visit.stored_name("effect") or None, visit.form.get("note")
    _, warning = await visit.client.review(task_id, happened=happened == "yes", result=result, note=note, effect=effect)
    told = "Recorded that the effect happened." if happened == "yes" else "Recorded that the effect did not happen."
    return visit.done(f"{told} {warning or ''}", warning=bool(warning))
