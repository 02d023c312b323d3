"""The clients' operations on schedules. An id is enough to name one while no other tenant has the same."""

import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Unpack

from runlane.ledger.access import Forbidden, Scope, allow
from runlane.ledger.audit_log.writing import Subject
from runlane.ledger.ops import Op, Row, call
from runlane.ledger.reading import tasks as task_reads
from runlane.ledger.slots import schedules as ledger
from runlane.ledger.slots.schedules import Key
from runlane.platform.declared_schedules import ScheduleOptions, checked, schedule_of
from runlane.scheduler import by_hand, edits, history, stored
from runlane.schemas import checks
from runlane.schemas.errors import Conflict, InvalidInput, NotFound
from runlane.schemas.options import Arguments, TaskRef
from runlane.schemas.records import Task
from runlane.schemas.roles import Role
from runlane.schemas.schedules import Schedule
from runlane.schemas.slots import Backfill, Slot, StoredSchedule

if TYPE_CHECKING:
    from runlane.goals.plans import Plan

_DAY = timedelta(days=1)
_LONGEST_AGENDA = 32 * _DAY


def set_schedule(
    self: Scope, /, id: str, task: "TaskRef | Plan", args: Arguments | None = None, **options: Unpack[ScheduleOptions]
) -> Op[StoredSchedule]:
    """Creates the schedule, or replaces its whole definition. `options` are the keys of an entry in the apply file."""
    return _store(self, schedule_of(checks.name(id, "id"), task, args, options))


@allow(Role.ADMIN, action="set_schedule")
def set_entry(self: Scope, /, entry: Mapping[str, Any], *, tenant: str = "default") -> Op[StoredSchedule]:
    """`entry` is as in the file for `apply`."""
    if self.account and entry.get("args_env"):
        raise Forbidden("args_env reads the workers' environment, so only an apply file or a Python client may set it.")
    return _store(self, checked({**entry, "tenant": tenant}))


def _store(self: Scope, wanted: Schedule) -> Op[StoredSchedule]:
    def put(edit: edits.Edit) -> None:
        edit.put(wanted, edit.origin_of(Key(wanted.tenant, wanted.id)) or "client")

    storing = edits.change(edits.ids_in([wanted]), put)
    yield from self.audited("schedule.set", [Subject(wanted.id, wanted.tenant)], storing)
    return (yield from schedule(self, wanted.id, tenant=wanted.tenant))


@allow(Role.VIEWER, "schedule")
def schedule(self: Scope, /, id: str, *, tenant: str | None = None) -> Op[StoredSchedule]:
    """One schedule, also if it was removed."""
    return stored.describe((yield from ledger.one(id, tenant, or_removed=True)))


@allow(Role.VIEWER)
def schedules(
    self: Scope, /, *, tenant: str | None = None, after: str | None = None, limit: int = 1000
) -> Op[list[StoredSchedule]]:
    """In order of id. For the next page, pass the last one's id as `after`.

    A page has all tenants' schedules of its last id, even beyond `limit`.
    """
    tenant = None if tenant is None else checks.name(tenant, "tenant")
    start = ("", "") if after is None else (checks.name(after, "id"), chr(sys.maxunicode))
    rows = yield from ledger.listed(tenant, after=start, limit=checks.integer(limit, "limit", least=0))
    if rows and len(rows) == limit and tenant is None:
        namesakes = yield from ledger.some([rows[-1]["id"]])
        rows += [
            it for key, it in sorted(namesakes.items()) if key.tenant > rows[-1]["tenant"] and not it["removed_at"]
        ]
    return list(map(stored.describe, rows))


@allow(Role.ADMIN, "schedule")
def remove_schedule(self: Scope, /, id: str, *, tenant: str | None = None) -> Op[StoredSchedule]:
    """Fires no further slot. Its tasks go on, and its history stays."""
    key = stored.key_of((yield from ledger.one(id, tenant, or_removed=True)))
    removing = edits.change([id], lambda edit: edit.remove(key))
    yield from self.audited("schedule.remove", [Subject(key.id, key.tenant)], removing)
    return (yield from schedule(self, id, tenant=key.tenant))


@allow(Role.ADMIN, "schedule")
def pause_schedule(
    self: Scope,
    /,
    id: str,
    *,
    tenant: str | None = None,
    start: datetime | None = None,
    until: datetime | None = None,
    reason: str | None = None,
) -> Op[StoredSchedule]:
    """Its slots are missed from `start` or now, up to `until` or a resume. Tasks that it has already made go on."""
    return (yield from _pause(self, [(yield from ledger.one(id, tenant))], start, until, reason))[0]


@allow(Role.ADMIN)
def pause_schedules(
    self: Scope,
    /,
    ids: list[str],
    *,
    tenant: str | None = None,
    start: datetime | None = None,
    until: datetime | None = None,
    reason: str | None = None,
) -> Op[list[StoredSchedule]]:
    """As `pause_schedule`, for all or none. `ids` may have patterns, such as `etl-*`."""
    return (yield from _pause(self, (yield from _matching(ids, tenant)), start, until, reason))


def _pause(self: Scope, rows: list[Row], start: object, until: object, reason: object) -> Op[list[StoredSchedule]]:
    since = None if start is None else checks.moment(start, "start")
    end = None if until is None else checks.moment(until, "until")
    if end and end <= max(since or rows[0]["now"], rows[0]["now"]):
        raise InvalidInput("until must lie ahead, and after start.")
    why = None if reason is None else checks.sentence(reason, "reason")
    ids, tenants = [it["id"] for it in rows], [it["tenant"] for it in rows]
    pausing = call("pause_schedules", ids=ids, tenants=tenants, since=since, until=end, reason=why)
    yield from self.audited("schedule.pause", map(Subject, ids, tenants), pausing)
    return (yield from _again(rows))


@allow(Role.ADMIN, "schedule")
def resume_schedule(self: Scope, /, id: str, *, tenant: str | None = None) -> Op[StoredSchedule]:
    """Goes on from the next slot, and starts nothing by itself. It also brings back an app's removed schedule."""
    row = yield from ledger.one(id, tenant, or_removed=True)
    return (yield from _resume(self, [row if row["origin"] == "app" else (yield from ledger.one(id, tenant))]))[0]


@allow(Role.ADMIN)
def resume_schedules(self: Scope, /, ids: list[str], *, tenant: str | None = None) -> Op[list[StoredSchedule]]:
    """As `resume_schedule`, for all or none. `ids` may have patterns."""
    return (yield from _resume(self, (yield from _matching(ids, tenant))))


def _resume(self: Scope, rows: list[Row]) -> Op[list[StoredSchedule]]:
    def resume(edit: edits.Edit) -> None:
        for row in rows:
            edit.resume(stored.key_of(row))

    resuming = edits.change([row["id"] for row in rows], resume)
    yield from self.audited("schedule.resume", [Subject(row["id"], row["tenant"]) for row in rows], resuming)
    return (yield from _again(rows))


def _matching(ids: Iterable[str], tenant: str | None) -> Op[list[Row]]:
    everything, rows = (yield from ledger.listed(tenant and checks.name(tenant, "tenant"))), []
    for id in checks.names(ids, "ids"):
        is_pattern = "*" in id and all(it["id"] != id for it in everything)
        if not is_pattern:
            rows.append((yield from ledger.one(id, tenant)))
        elif not (matches := [it for it in everything if fnmatchcase(it["id"], id)]):
            raise NotFound(f"No schedule matches {id!r}.")
        elif len({it["tenant"] for it in matches}) > 1:
            raise InvalidInput(f"Schedules of several tenants match {id!r}. Say which tenant's you mean.")
        else:
            rows += matches
    if not rows:
        raise InvalidInput("ids is empty.")
    return list({stored.key_of(row): row for row in rows}.values())


def _again(rows: list[Row]) -> Op[list[StoredSchedule]]:
    found = yield from ledger.some([row["id"] for row in rows])
    return [stored.describe(found[stored.key_of(row)]) for row in rows]


@allow(Role.ADMIN, "schedule")
def trigger_schedule(self: Scope, /, id: str, *, tenant: str | None = None, key: str | None = None) -> Op[Task]:
    """Runs the schedule's task now, also while it is paused. No slot is used up. `key` is as for `enqueue`."""
    return _run(self, id, tenant, key, None)


@allow(Role.ADMIN, "schedule")
def rerun_slot(self: Scope, /, id: str, at: datetime, *, tenant: str | None = None, key: str | None = None) -> Op[Task]:
    """Runs a slot again, also one that succeeded, as a new task with the same `ctx.slot` and today's arguments."""
    return _run(self, id, tenant, key, checks.moment(at, "at"))


def _run(self: Scope, id: str, tenant: str | None, key: str | None, slot: datetime | None) -> Op[Task]:
    key = None if key is None else checks.name(key, "key")

    def attempt() -> Op[str]:
        while True:
            row = yield from ledger.one(id, tenant)
            if key is not None and (first := (yield from task_reads.keyed(row["tenant"], key))):
                if first["schedule_id"] != id:
                    raise Conflict(f"The key {key!r} already names task {first['id']}, which is not this schedule's.")
                return str(first["id"])
            entry = (yield from by_hand.rerun(row, slot)) if slot else by_hand.trigger(row)
            firing = by_hand.fire(row, [entry | {"key": key}], self.account_id)
            subject = Subject(row["id"], row["tenant"], entry["task_id"])
            # Otherwise another run took the same microsecond.
            if (yield from self.audited("schedule.rerun" if slot else "schedule.trigger", [subject], firing)):
                return str(entry["task_id"])

    task = yield from task_reads.task((yield from edits.afresh(attempt)))
    if slot and task.scheduled_fire_time and task.scheduled_fire_time.replace(microsecond=0) != slot:
        raise Conflict(f"The key {key!r} already names task {task.id}, which is not this slot's.")
    return task


@allow(Role.ADMIN, "schedule")
def backfill(
    self: Scope,
    /,
    id: str,
    first: datetime,
    last: datetime,
    *,
    tenant: str | None = None,
    dry_run: bool = False,
    progress: Callable[[Backfill], object] | None = None,
) -> Op[Backfill]:
    """Runs each past slot from `first` to `last`, both included, that has not run. `progress` follows each batch.

    Each batch commits by itself, so a backfill that is interrupted is finished by running it again.
    """
    span, by = (checks.moment(first, "first"), checks.moment(last, "last")), self.account_id
    checks.flag(dry_run, "dry_run")
    row = yield from ledger.one(id, tenant)
    subject = Subject(row["id"], row["tenant"], "/".join(it.isoformat() for it in span))
    return (
        yield from self.audited("schedule.backfill", [subject], by_hand.backfill(row, *span, by, dry_run, progress))
    )


@allow(Role.VIEWER, "schedule")
def schedule_history(
    self: Scope,
    /,
    id: str,
    *,
    tenant: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: int = 200,
) -> Op[list[Slot]]:
    """What became of each slot, newest first."""
    span = _span(since, until)
    checks.integer(limit, "limit", least=0, most=1_000_000)
    return (yield from history.between((yield from ledger.one(id, tenant, or_removed=True)), *span, limit=limit))


@allow(Role.VIEWER, "schedule")
def schedule_slot(self: Scope, /, id: str, at: datetime, *, tenant: str | None = None) -> Op[Slot]:
    """What became of the slot at that time. `NotFound` says why there is none."""
    at = checks.moment(at, "at")
    return (yield from history.slot_at((yield from ledger.one(id, tenant, or_removed=True)), at))


@allow(Role.VIEWER)
def agenda(
    self: Scope, /, *, tenant: str | None = None, since: datetime | None = None, until: datetime | None = None
) -> Op[list[Slot]]:
    """All schedules' slots, oldest first: by default from a day ago to a day ahead.

    Where a schedule has more than six, those with the same fate are one entry with a `count`.
    """
    (since, until), now = _span(since, until), (yield from ledger.now())
    since = since or min(now, until or now) - _DAY
    until = until or max(now, since) + _DAY
    if until - since > _LONGEST_AGENDA:
        raise InvalidInput(
            f"An agenda spans up to {_LONGEST_AGENDA.days} days. A schedule's history goes back further."
        )
    return (
        yield from history.agenda((yield from ledger.listed(tenant and checks.name(tenant, "tenant"))), since, until)
    )


def _span(since: datetime | None, until: datetime | None) -> tuple[datetime | None, datetime | None]:
    since = None if since is None else checks.moment(since, "since")
    until = None if until is None else checks.moment(until, "until")
    if since and until and until < since:
        raise InvalidInput("until is before since.")
    return since, until
