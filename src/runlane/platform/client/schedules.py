"""The clients' operations on schedules."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack

from runlane.ledger.access import Scope, allow
from runlane.ledger.ops import Op
from runlane.ledger.reading import tasks as task_reads
from runlane.ledger.slots import schedules as ledger
from runlane.platform.schedule_options import ScheduleOptions, checked, schedule_of
from runlane.scheduler import by_hand, stored
from runlane.scheduler.edits import Edit, afresh
from runlane.scheduler.history import history, slot_at
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput, NotFound
from runlane.schemas.options import Arguments, TaskRef
from runlane.schemas.records import Task
from runlane.schemas.roles import Role
from runlane.schemas.schedules import Schedule
from runlane.schemas.slots import Backfill, Slot, StoredSchedule

if TYPE_CHECKING:
    from runlane.goals.plans import Plan


def set_schedule(
    self: Scope, /, id: str, task: "TaskRef | Plan", args: Arguments | None = None, **options: Unpack[ScheduleOptions]
) -> Op[StoredSchedule]:
    """Creates the schedule, or replaces its whole definition. `options` are the keys of an entry in the apply file."""
    return (yield from _store(self, schedule_of(_id(id), task, args, options)))


@allow(Role.ADMIN)
def set_entry(self: Scope, /, entry: Mapping[str, Any], *, tenant: str = "default") -> Op[StoredSchedule]:
    """`entry` is as in the file for `apply`."""
    return _store(self, checked({**entry, "tenant": tenant, "args": self.own_args(entry.get("args"))}))


def _store(self: Scope, wanted: Schedule) -> Op[StoredSchedule]:
    """All tenants share one set of ids, so an account may not take over another tenant's."""

    def attempt() -> Op[None]:
        edit = yield from Edit.begin([wanted.id])
        old = edit.found.get(wanted.id)
        if old and self.account and old["tenant"] != self.account.tenant:
            raise NotFound(f"There is no schedule {wanted.id!r}, and that id is not free.")
        edit.put(wanted, old["origin"] if old and not old["removed_at"] else "client")
        yield from edit.commit()

    yield from afresh(attempt)
    return (yield from schedule(self, wanted.id))


@allow(Role.VIEWER, "schedule")
def schedule(self: Scope, /, id: str) -> Op[StoredSchedule]:
    """One schedule, also if it was removed."""
    row = yield from ledger.one(_id(id), or_removed=True)
    return stored.describe(row, (yield from ledger.now()))


@allow(Role.VIEWER)
def schedules(
    self: Scope, /, *, tenant: str | None = None, after: str | None = None, limit: int = 1000
) -> Op[list[StoredSchedule]]:
    """In order of id. For the next page, pass the last one's id as `after`."""
    tenant = None if tenant is None else checks.name(tenant, "tenant")
    rows = yield from ledger.listed(
        tenant, after="" if after is None else _id(after), limit=checks.integer(limit, "limit", least=0)
    )
    now = yield from ledger.now()
    return [stored.describe(row, now) for row in rows]


@allow(Role.ADMIN, "schedule")
def remove_schedule(self: Scope, /, id: str) -> Op[StoredSchedule]:
    """Fires no further slot. Its tasks go on, and its history stays."""

    def attempt() -> Op[None]:
        edit = yield from Edit.begin([_id(id)])
        if (old := edit.found.get(id)) and not old["removed_at"]:
            edit.remove(old)
            yield from edit.commit()

    yield from afresh(attempt)
    return (yield from schedule(self, id))


@allow(Role.ADMIN, "schedule")
def pause_schedule(self: Scope, /, id: str) -> Op[StoredSchedule]:
    """Its slots are missed until it is resumed. Tasks that it has already made go on."""
    yield from ledger.one(_id(id))
    yield from ledger.pause(id)
    return (yield from schedule(self, id))


@allow(Role.ADMIN, "schedule")
def resume_schedule(self: Scope, /, id: str) -> Op[StoredSchedule]:
    """Goes on from the next slot, and starts nothing by itself."""

    def attempt() -> Op[None]:
        old = yield from ledger.one(_id(id))
        edit = Edit({id: old}, (yield from ledger.now()))
        edit.resume(old)
        yield from edit.commit()

    yield from afresh(attempt)
    return (yield from schedule(self, id))


@allow(Role.ADMIN, "schedule")
def trigger_schedule(self: Scope, /, id: str, *, key: str | None = None) -> Op[Task]:
    """Runs the schedule's task now, also while it is paused. No slot is used up. `key` is as for `enqueue`."""
    key = None if key is None else checks.name(key, "key")
    return (yield from task_reads.task((yield from afresh(lambda: by_hand.trigger(_id(id), _asker(self), key)))))


@allow(Role.ADMIN, "schedule")
def backfill(
    self: Scope,
    /,
    id: str,
    first: datetime,
    last: datetime,
    *,
    dry_run: bool = False,
    progress: Callable[[Backfill], object] | None = None,
) -> Op[Backfill]:
    """Runs each past slot from `first` to `last`, both included, that has not run. `progress` follows each batch."""
    first, last = checks.moment(first, "first"), checks.moment(last, "last")
    dry_run = checks.flag(dry_run, "dry_run")
    return by_hand.backfill(_id(id), first, last, by=_asker(self), dry_run=dry_run, progress=progress)


@allow(Role.VIEWER, "schedule")
def schedule_history(
    self: Scope, /, id: str, *, since: datetime | None = None, until: datetime | None = None, limit: int = 200
) -> Op[list[Slot]]:
    """What became of each slot, newest first."""
    since = None if since is None else checks.moment(since, "since")
    until = None if until is None else checks.moment(until, "until")
    if since and until and until < since:
        raise InvalidInput("until is before since.")
    return history(_id(id), since, until, limit=checks.integer(limit, "limit", least=0, most=1_000_000))


@allow(Role.VIEWER, "schedule")
def schedule_slot(self: Scope, /, id: str, at: datetime) -> Op[Slot]:
    """What became of the slot at that time. `NotFound` says why there is none."""
    return slot_at(_id(id), checks.moment(at, "at"))


def _asker(self: Scope) -> str | None:
    return self.account.id if self.account else None


def _id(value: object) -> str:
    return checks.name(value, "id")
