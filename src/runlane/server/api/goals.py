"""Routes for goals and their acceptance."""

from fastapi import APIRouter, Response
from pydantic import TypeAdapter

from runlane.goals import models as goals
from runlane.goals import plans
from runlane.schemas.errors import InvalidInput
from runlane.schemas.fields import Quantity
from runlane.server.access import Service, Viewer
from runlane.server.api.goal_shapes import (
    Acceptance,
    EditBody,
    Event,
    Goal,
    GoalBody,
    PublishedVersion,
    Requirement,
    RequirementBody,
    Snapshot,
    Version,
    VersionBody,
)
from runlane.server.api.paging import BY_ID, Cursor, Limit, Page, page, position
from runlane.server.api.shapes import IdempotencyKey, key_of
from runlane.server.paths import PREFIX

router = APIRouter(prefix="/goals", tags=["goals"])

_ACCEPTANCE = "/{goal_id}/json-acceptance"
_BY_POSITION: TypeAdapter[int] = TypeAdapter(Quantity)


@router.post("", status_code=201, response_model=Goal)
async def create_goal(
    response: Response, caller: Service, body: GoalBody, idempotency_key: IdempotencyKey = None
) -> goals.Goal:
    """The caller's account is its owner."""
    if (body.task is None) == (body.plan is None):
        raise InvalidInput("Give one of task and plan.")
    task = body.task or plans.read(body.plan)
    options = body.options(caller, "title", "task", "plan")
    goal = await caller.client.create_goal(body.title, task, key=key_of(idempotency_key), **options)
    response.headers["Location"] = f"{PREFIX}/goals/{goal.id}"
    return goal


@router.get("", response_model=Page[Goal])
async def list_goals(
    caller: Viewer, status: goals.Status | None = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[goals.Goal]:
    """Newest first."""
    found = await caller.client.goals(status=status, before=position(cursor, BY_ID), limit=limit + 1)
    return page(found, limit, lambda goal: goal.id)


@router.get("/{goal_id}", response_model=Goal)
async def get_goal(caller: Viewer, goal_id: str) -> goals.Goal:
    return await caller.client.goal(goal_id)


@router.patch("/{goal_id}", response_model=Goal)
async def edit_goal(caller: Service, goal_id: str, body: EditBody) -> goals.Goal:
    """Replaces the terms that are given. Every mark goes stale, and every binding is void."""
    return await caller.client.edit_goal(goal_id, **{name: getattr(body, name) for name in body.model_fields_set})


@router.get("/{goal_id}/history", response_model=Page[Event])
async def list_goal_events(
    caller: Viewer, goal_id: str, cursor: Cursor = None, limit: Limit = 100
) -> Page[goals.Event]:
    """Newest first."""
    found = await caller.client.goal_history(goal_id, before=position(cursor, _BY_POSITION), limit=limit + 1)
    return page(found, limit, lambda event: event.position)


@router.post("/{goal_id}/pause", response_model=Goal)
async def pause_goal(caller: Service, goal_id: str) -> goals.Goal:
    return await caller.client.pause_goal(goal_id)


@router.post("/{goal_id}/resume", response_model=Goal)
async def resume_goal(caller: Service, goal_id: str) -> goals.Goal:
    return await caller.client.resume_goal(goal_id)


@router.post("/{goal_id}/cancel", response_model=Goal)
async def cancel_goal(caller: Service, goal_id: str) -> goals.Goal:
    return await caller.client.cancel_goal(goal_id)


@router.post("/{goal_id}/complete", response_model=Goal)
async def complete_goal(caller: Service, goal_id: str) -> goals.Goal:
    """Asks the gate. A 409 has its objections."""
    return await caller.client.complete_goal(goal_id)


@router.get(_ACCEPTANCE)
@router.get(f"{_ACCEPTANCE}/", include_in_schema=False)
async def get_acceptance(caller: Viewer, goal_id: str) -> Acceptance:
    """What the goal requires."""
    snapshot = await caller.client.goal_snapshot(goal_id)
    requirements = [Requirement(**dict(each)) for each in snapshot.requirements.values()]
    goal = snapshot.goal
    return Acceptance(goal_id=goal.id, status=goal.status, revision=goal.revision, requirements=requirements)


@router.put(f"{_ACCEPTANCE}/requirements/{{key:text}}", response_model=Requirement)
async def set_requirement(caller: Service, goal_id: str, key: str, body: RequirementBody) -> goals.Requirement:
    """Adds a requirement, or edits one. A stale revision is 409."""
    return await caller.client.set_requirement(goal_id, key, **dict(body))


@router.get(f"{_ACCEPTANCE}/artifacts", response_model=Page[Version])
async def list_versions(caller: Viewer, goal_id: str) -> Page[goals.Version]:
    """Every version, by slot and generation."""
    return Page(items=(await caller.client.goal_snapshot(goal_id)).versions, next=None)


@router.post(f"{_ACCEPTANCE}/artifacts/{{slot:text}}", status_code=201, response_model=Version)
async def publish_version(caller: Service, goal_id: str, slot: str, body: VersionBody) -> goals.Version:
    """Appends a version to a required slot. A stale generation is 409."""
    return await caller.client.publish_version(goal_id, slot, body.text, expected_generation=body.expected_generation)


@router.get(f"{_ACCEPTANCE}/artifacts/versions/{{version_id}}")
async def get_version(caller: Viewer, goal_id: str, version_id: str) -> PublishedVersion:
    """A version, with its text exactly as it was published."""
    version, text = await caller.client.version(goal_id, version_id)
    return PublishedVersion(**dict(version), text=text)


@router.post(f"{_ACCEPTANCE}/checks/{{key:text}}", response_model=Requirement)
async def check_requirement(caller: Service, goal_id: str, key: str) -> goals.Requirement:
    """Has the ledger check the latest version in the requirement's slot, and bind the two if it is `eligible`."""
    return await caller.client.check_requirement(goal_id, key)


@router.get(f"{_ACCEPTANCE}/checks", response_model=Page[Requirement])
async def list_checks(caller: Viewer, goal_id: str) -> Page[goals.Requirement]:
    """Where each requirement's check stands."""
    return Page(items=list((await caller.client.goal_snapshot(goal_id)).requirements.values()), next=None)


@router.get(f"{_ACCEPTANCE}/snapshot", response_model=Snapshot)
async def get_snapshot(caller: Viewer, goal_id: str) -> goals.Snapshot:
    return await caller.client.goal_snapshot(goal_id)
