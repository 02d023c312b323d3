"""Runs that a person asks for: one now, or the slots of a past range."""

from collections.abc import Callable
from datetime import datetime
from itertools import islice

from runlane.ledger.ops import Op, Row
from runlane.ledger.reading import tasks as task_reads
from runlane.ledger.slots import schedules as ledger
from runlane.scheduler import entries, spans, stored
from runlane.scheduler.planner import Policy
from runlane.schemas.errors import Conflict, InvalidInput
from runlane.schemas.slots import Backfill

MAX_BACKFILL = 100_000
_BATCH = 500


def trigger(schedule_id: str, by: str | None, key: str | None) -> Op[str]:
    """Gives the task's id. Its fire time is never a whole second, so it takes no slot's place."""
    while True:
        schedule = yield from ledger.one(schedule_id)
        if key is not None and (first := (yield from task_reads.keyed(schedule["tenant"], key))):
            if first["schedule_id"] != schedule_id:
                raise Conflict(f"The key {key!r} already names task {first['id']}, which is not this schedule's.")
            return str(first["id"])
        now = yield from ledger.now()
        moment = now.replace(microsecond=now.microsecond or 1)
        (entry,) = entries.by_hand(schedule, [moment], Policy.TRIGGER)
        yield from _fire(schedule, [entry | {"key": key}], by)
        written = yield from ledger.slots(schedule_id, moment, moment, limit=1)
        if written and written[0]["task_id"] == entry["task_id"]:  # else another trigger had the same microsecond
            return str(entry["task_id"])


def backfill(
    schedule_id: str,
    first: datetime,
    last: datetime,
    *,
    by: str | None,
    dry_run: bool,
    progress: Callable[[Backfill], object] | None,
) -> Op[Backfill]:
    """Each batch commits by itself, so one that is interrupted is finished by running it again."""
    schedule = yield from ledger.one(schedule_id)
    now = yield from ledger.now()
    timetable = stored.timetable(schedule)
    if first > now:
        raise InvalidInput(f"The range starts at {first.isoformat()}, and a backfill runs only past slots.")
    last = min(last, now)
    so_far = Backfill(total=timetable.count_between(first, last))
    if so_far.total > MAX_BACKFILL:
        raise InvalidInput(f"The range has {so_far.total:,} slots; the limit is {MAX_BACKFILL:,}. Split it.")
    slots = timetable.between(first, last)
    while batch := list(islice(slots, min(_BATCH, entries.fitting(len(schedule["args"]))))):
        fired = 0
        if not dry_run:
            fired = yield from _fire(schedule, entries.by_hand(schedule, batch, Policy.BACKFILL), by)
        seen = yield from ledger.tally(schedule_id, batch)
        so_far = Backfill(
            total=so_far.total,
            fired=so_far.fired + (len(batch) - sum(seen) if dry_run else fired),
            already_fired=so_far.already_fired + seen.fired - fired,
            rejected=so_far.rejected + seen.rejected,
            pruned=so_far.pruned + seen.pruned,
        )
        if progress:
            progress(so_far)
    return so_far


def _fire(schedule: Row, rows: list[Row], by: str | None) -> Op[int]:
    """The account that asked is the tasks' creator, and so cannot approve them."""
    rows = [row | {"created_by": by} for row in rows]
    return spans.firing(rows, lambda: ledger.fire_by_hand(schedule, rows))
