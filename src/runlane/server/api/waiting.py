"""`?wait=`, which delays an answer until its task is final and has cleaned up."""

import time
from typing import Annotated

from fastapi import Query, Request

from runlane.platform.client import tasks as task_ops
from runlane.schemas.records import Task
from runlane.server.access import Caller

LONGEST_WAIT = 3600
HANG_UP_SECONDS = 5  # how often a wait asks whether its caller is still there

Wait = Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="Seconds to hold the answer until the task is final.")]


async def final(request: Request, caller: Caller, task: Task, seconds: float) -> Task:
    """The task once it is final, or as it stands when the time is up or the server stops."""
    watch, give_up = request.app.state.watch, time.monotonic() + seconds
    if not seconds or task.is_over:
        return task
    watch.hurry()
    while not task.is_over:
        left = give_up - time.monotonic()
        woken = await watch.until(task.id, caller.token_id, min(left, HANG_UP_SECONDS))
        if not woken and (left <= HANG_UP_SECONDS or watch.closed.is_set() or await request.is_disconnected()):
            return await caller.do(task_ops.get, task.id)
        task = await caller.do(task_ops.get, task.id) if woken else task
    return task
