"""Routes for tasks."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, StrictBool, create_model

from runlane.decisions.timeline import Timeline
from runlane.schemas.errors import InvalidInput
from runlane.schemas.fields import Name, Quantity
from runlane.schemas.ids import keyed_id
from runlane.schemas.operations import BulkResult, Why
from runlane.schemas.records import Artifact, Run, Task
from runlane.schemas.spec import Spec
from runlane.schemas.states import State
from runlane.server.access import Admin, Service, Viewer
from runlane.server.api.paging import BY_ID, Cursor, Limit, Page, page, position
from runlane.server.api.shapes import IdempotencyKey, TaskOptions, key_of, new_task
from runlane.server.api.waiting import Wait, final
from runlane.server.downloads import download
from runlane.server.paths import PREFIX

router = APIRouter(prefix="/tasks", tags=["tasks"])

CleanUp = Annotated[bool, Query(description="If false, no `finally` block or undo runs.")]

MAX_BATCH = 1000
_SUMMARY: dict[str, Any] = {
    name: (field.annotation, field) for name, field in Task.model_fields.items() if name not in ("args", "result")
}
TaskSummary = create_model("TaskSummary", __doc__="A task without its args and result, which may be large.", **_SUMMARY)


class TaskBody(TaskOptions):
    args: dict[str, Any] | None = None
    session: Name | None = None
    key: Name | None = None


class BatchBody(Spec):
    tasks: list[TaskBody] = Field(max_length=MAX_BATCH)


class Ids(BaseModel):
    ids: list[str]


class RetryBody(Spec):
    from_step: str | None = None
    repeat_effects: StrictBool = False


class SignalBody(Spec):
    value: Any = None


class BulkBody(Spec):
    """At least one of `state`, `session` and `name`. If more than `at_most` tasks match, it is 409."""

    state: State | None = None
    session: Name | None = None
    name: Name | None = None
    at_most: Quantity | None = None
    dry_run: StrictBool = False

    def filters(self) -> dict[str, Any]:
        if not (self.state or self.session or self.name):
            raise InvalidInput("Give at least one of state, session and name.")
        return dict(self)


def location(task: Task) -> dict[str, str]:
    return {"Location": f"{PREFIX}/tasks/{task.id}"}


@router.post("", status_code=201)
async def enqueue(
    request: Request,
    response: Response,
    caller: Service,
    body: TaskBody,
    idempotency_key: IdempotencyKey = None,
    wait: Wait = 0,
) -> Task:
    task = await caller.client.enqueue(new_task(body.options(caller), idempotency_key))
    response.headers.update(location(task))
    return await final(request, caller, task, wait)


@router.post("/batch", status_code=201)
async def enqueue_many(caller: Service, body: BatchBody, idempotency_key: IdempotencyKey = None) -> Ids:
    """Adds all of the tasks or none, and gives their ids in order. Each may have a `key` of its own."""
    tasks, key = [task.options(caller) for task in body.tasks], key_of(idempotency_key)
    for place, task in enumerate(tasks if key else ()):
        task["key"] = task["key"] or keyed_id(f"{place} {key}")
    return Ids(ids=await caller.client.enqueue_many([new_task(task) for task in tasks]))


@router.get("", response_model=Page[TaskSummary])  # type: ignore[valid-type]
async def list_tasks(
    caller: Viewer,
    state: State | None = None,
    name: str | None = None,
    session: str | None = None,
    parent_id: str | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Task]:
    """Newest first."""
    filters = {"state": state, "name": name, "session": session, "parent_id": parent_id}
    found = await caller.client.tasks(before=position(cursor, BY_ID), limit=limit + 1, values=False, **filters)
    return page(found, limit, lambda task: task.id)


@router.post("/retry")
async def retry_many(caller: Admin, body: BulkBody) -> BulkResult:
    """Retries every task that matches. Without `state`, those are the failed and the dead-lettered."""
    return await caller.client.retry_many(**body.filters())


@router.post("/cancel")
async def cancel_many(caller: Admin, body: BulkBody, clean_up: CleanUp = True) -> BulkResult:
    """Cancels every unfinished task that matches."""
    return await caller.client.cancel_many(**body.filters(), clean_up=clean_up)


@router.get("/{task_id}")
async def get_task(request: Request, caller: Viewer, task_id: str, wait: Wait = 0) -> Task:
    return await final(request, caller, await caller.client.get(task_id), wait)


@router.get("/{task_id}/runs")
async def list_runs(caller: Viewer, task_id: str) -> Page[Run]:
    return Page(items=await caller.client.runs(task_id), next=None)


@router.get("/{task_id}/timeline")
async def get_timeline(caller: Viewer, task_id: str) -> Timeline:
    """A task's attempts, steps, approvals, reviews, undos, unread signals, decisions and spending."""
    return await caller.client.timeline(task_id)


@router.get("/{task_id}/why")
async def why(caller: Viewer, task_id: str) -> Why:
    """What a task waits for or why it ended, and what would release it."""
    return await caller.client.why(task_id)


@router.get("/{task_id}/artifacts")
async def list_artifacts(caller: Viewer, task_id: str) -> Page[Artifact]:
    return Page(items=await caller.client.artifacts(task_id), next=None)


@router.get(
    "/{task_id}/artifacts/{name:text}",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}, "text/plain": {}}}},
)
async def get_artifact(caller: Viewer, task_id: str, name: str) -> Response:
    """The content, always as a download."""
    content = await caller.client.artifact(task_id, name)
    return download(name, content, "text/plain" if isinstance(content, str) else "application/octet-stream")


@router.post("/{task_id}/cancel")
async def cancel(caller: Service, task_id: str, clean_up: CleanUp = True) -> Task:
    """For an admin, or the account that created it."""
    return await caller.client.cancel(task_id, clean_up=clean_up)


@router.post("/{task_id}/retry")
async def retry(caller: Service, task_id: str, body: RetryBody | None = None) -> Task:
    """For an admin, or the account that created it. Only an admin may repeat effects."""
    return await caller.client.retry(task_id, **dict(body or {}))


@router.post("/{task_id}/expedite")
async def expedite(caller: Service, task_id: str) -> Task:
    """Ends a backoff or a `run_at` now. For an admin, or the account that created it."""
    return await caller.client.expedite(task_id)


@router.post("/{task_id}/signals/{name:text}", status_code=204)
async def signal(
    caller: Service, task_id: str, name: str, body: SignalBody | None = None, idempotency_key: IdempotencyKey = None
) -> None:
    """Sends a value to the task's `wait_for`. It is kept until that takes it."""
    await caller.client.signal(task_id, name, body.value if body else None, key=key_of(idempotency_key))
