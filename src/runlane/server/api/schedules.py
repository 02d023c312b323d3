"""Routes for schedules and their slots."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from pydantic import StrictBool

from runlane.schemas.errors import InvalidInput
from runlane.schemas.fields import Moment
from runlane.schemas.records import Task
from runlane.schemas.slots import Backfill, Slot, StoredSchedule
from runlane.schemas.spec import Spec
from runlane.server.access import Admin, Viewer
from runlane.server.api.paging import BY_NAME, BY_SLOT, Cursor, Limit, Page, page, position
from runlane.server.api.shapes import IdempotencyKey, InTenant, key_of

router = APIRouter(prefix="/schedules", tags=["schedules"])

Entry = Annotated[
    dict[str, Any],
    Body(
        description="An entry of the `schedules` section of the file for `apply`. It needs no `id` or `tenant`.",
        examples=[{"task": "report", "cron": "0 8 * * mon-fri", "timezone": "Asia/Shanghai"}],
    ),
]


class BackfillBody(Spec):
    first: Moment
    last: Moment
    dry_run: StrictBool = False


@router.get("")
async def list_schedules(caller: Viewer, cursor: Cursor = None, limit: Limit = 100) -> Page[StoredSchedule]:
    """In order of id."""
    found = await caller.client.schedules(after=position(cursor, BY_NAME), limit=limit + 1)
    return page(found, limit, lambda schedule: schedule.id)


@router.get("/{schedule_id:text}")
async def get_schedule(caller: Viewer, schedule_id: str) -> StoredSchedule:
    return await caller.client.schedule(schedule_id)


@router.put("/{schedule_id:text}")
async def set_schedule(caller: Admin, schedule_id: str, entry: Entry) -> StoredSchedule:
    """Creates the schedule, or replaces its whole definition. All tenants share one set of ids."""
    InTenant.parse({"tenant": entry.get("tenant")}).options(caller)
    if entry.setdefault("id", schedule_id) != schedule_id:
        raise InvalidInput("id differs from the id in the path.")
    return await caller.client.set_schedule(entry)


@router.delete("/{schedule_id:text}")
async def remove_schedule(caller: Admin, schedule_id: str) -> StoredSchedule:
    """Fires no further slot. Its tasks go on, and its history stays."""
    return await caller.client.remove_schedule(schedule_id)


@router.post("/{schedule_id:text}/pause")
async def pause_schedule(caller: Admin, schedule_id: str) -> StoredSchedule:
    return await caller.client.pause_schedule(schedule_id)


@router.post("/{schedule_id:text}/resume")
async def resume_schedule(caller: Admin, schedule_id: str) -> StoredSchedule:
    return await caller.client.resume_schedule(schedule_id)


@router.post("/{schedule_id:text}/trigger")
async def trigger_schedule(caller: Admin, schedule_id: str, idempotency_key: IdempotencyKey = None) -> Task:
    """Runs the schedule's task now. No slot is used up."""
    return await caller.client.trigger_schedule(schedule_id, key=key_of(idempotency_key))


@router.post("/{schedule_id:text}/backfill")
async def backfill(caller: Admin, schedule_id: str, body: BackfillBody) -> Backfill:
    """Runs each past slot from `first` to `last` that has not run."""
    return await caller.client.backfill(schedule_id, body.first, body.last, dry_run=body.dry_run)


@router.get("/{schedule_id:text}/history")
async def list_slots(caller: Viewer, schedule_id: str, cursor: Cursor = None, limit: Limit = 100) -> Page[Slot]:
    """What became of each slot, newest first."""
    last = position(cursor, BY_SLOT)
    found = await caller.client.schedule_history(schedule_id, until=last and last[0], limit=limit + 3)
    # A range of missed slots and a backfill of its first may share one time, so the time alone is no position.
    rest = [slot for slot in found if not last or slot.scheduled_fire_time < last[0] or slot.count > last[1]]
    return page(rest, limit, lambda slot: (slot.scheduled_fire_time, slot.count))


@router.get("/{schedule_id:text}/slot")
async def get_slot(caller: Viewer, schedule_id: str, at: Annotated[Moment, Query()]) -> Slot:
    """What became of the slot at that time. A 404 says why there is none."""
    return await caller.client.schedule_slot(schedule_id, at)
