"""What became of a schedule's slots, in plain words. It includes those that are past but not yet recorded."""

from datetime import UTC, datetime

from runlane.ledger.ops import Op, Row
from runlane.ledger.slots import schedules as ledger
from runlane.scheduler import stored
from runlane.scheduler.planner import Policy, Reason, plan_paused, unhandled
from runlane.schemas.errors import NotFound
from runlane.schemas.slots import Slot

_EARLIEST, _LATEST = datetime(1969, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)

_WHY_MISSED = {
    Reason.LATE: "no scheduler reached it within its grace",
    Reason.SUPERSEDED: "no scheduler reached it within its grace, and a newer slot took its place",
    Reason.CATCH_UP_LIMIT: "no scheduler reached it within its grace, and it was not among the newest max_catch_up",
    Reason.PAUSED: "the schedule was paused",
    Reason.OVERLAP: "an earlier task of the schedule was unfinished, and overlap is skip",
    Reason.REJECTED: "it was late, and a person rejected running it",
    Reason.WITHDRAWN: "it was late, and the schedule was removed before anyone approved running it",
    Reason.REMOVED: "the schedule was removed before a scheduler reached it",
    Reason.BROKEN: "the schedule was broken",
}
_HOW_FIRED = {
    Policy.ON_TIME: "Fired on time",
    Policy.RUN_LATEST: "Fired late, as the newest missed slot",
    Policy.RUN_ALL: "Fired late, catching up",
    Policy.PROMPT: "Fired late, once approved",
    Policy.BACKFILL: "Fired by a backfill",
    Policy.TRIGGER: "Triggered by hand",
}


def history(schedule_id: str, since: datetime | None, until: datetime | None, *, limit: int) -> Op[list[Slot]]:
    """Newest first."""
    schedule = yield from ledger.one(schedule_id, or_removed=True)
    now = yield from ledger.now()
    rows = yield from _between(schedule, since or _EARLIEST, until or _LATEST, now, limit)
    return [_described(row, schedule) for row in rows]


def slot_at(schedule_id: str, at: datetime) -> Op[Slot]:
    """The slot at that time, or the range that holds it. Otherwise `NotFound` says why there is none."""
    schedule = yield from ledger.one(schedule_id, or_removed=True)
    now = yield from ledger.now()
    timing = stored.readable(schedule)
    is_slot = timing is not None and stored.timetable(schedule).count_between(at, at) == 1
    edited_at = schedule["changed_at"] if schedule["changed_at"] > schedule["anchor"] else _EARLIEST
    for row in (yield from _between(schedule, at, at, now, 1)):
        # A range from before an edit holds the times of a definition that is gone.
        if row["count"] == 1 or is_slot or row["last_fire_time"] <= edited_at:
            return _described(row, schedule)
    began = min(schedule["anchor"], (timing and timing.start) or _LATEST)
    if is_slot and at > now and not schedule["removed_at"]:
        why = "That slot is still ahead."
    elif schedule["pruned_until"] and at <= schedule["pruned_until"]:
        raise NotFound(
            f"Whether schedule {schedule_id!r} ran at {_text(at)} is no longer known. "
            f"Retention has deleted its records up to {_text(schedule['pruned_until'])}."
        )
    elif at < began:
        why = f"The schedule was created later, at {_text(schedule['anchor'])}."
    elif schedule["removed_at"] and at > schedule["removed_at"]:
        why = f"The schedule was removed at {_text(schedule['removed_at'])}."
    elif at < edited_at:
        why = f"That was not one of its times then. It was last changed at {_text(edited_at)}."
    else:
        why = "That is not one of its times."
        if timing and (following := stored.timetable(schedule).next_after(at)):
            why += f" The next is {_text(following)}."
    raise NotFound(f"Schedule {schedule_id!r} has no run for {_text(at)}. {why}")


def _between(schedule: Row, since: datetime, until: datetime, now: datetime, limit: int) -> Op[list[Row]]:
    rows = yield from ledger.slots(schedule["id"], since, until, limit=limit)
    known = {(row["scheduled_fire_time"], row["count"]) for row in rows}
    rows += [
        row
        for row in _unrecorded(schedule, since, min(until, now))
        if (row["scheduled_fire_time"], row["count"]) not in known
    ]
    rows.sort(key=lambda row: (row["scheduled_fire_time"], -row["count"]), reverse=True)
    return rows[:limit]


def _described(row: Row, schedule: Row) -> Slot:
    return Slot.model_validate({**row, "explanation": _explain(row, schedule)})


def _unrecorded(schedule: Row, since: datetime, until: datetime) -> list[Row]:
    """A paused schedule's slots are stored at the resume, and the others when a scheduler reaches them."""
    if schedule["next_slot"] is None or (first := max(schedule["next_slot"], since)) > until:
        return []
    timing, anchor = stored.readable(schedule), schedule["anchor"]
    ranges: list[tuple[datetime, datetime, int, Reason | None]]
    if timing is None:
        ranges = [(first, first, 1, None)] if first == schedule["next_slot"] else []
    elif schedule["paused_at"]:
        missed = plan_paused(timing, first, until, anchor=anchor, paused_at=schedule["paused_at"]).missed
        ranges = [(each.first, each.last, each.count, each.reason) for each in missed]
    else:
        ranges = [(each.first, each.last, each.count, None) for each in unhandled(timing, first, until, anchor=anchor)]
    return [
        {"schedule_id": schedule["id"], "scheduled_fire_time": start, "last_fire_time": end, "count": count}
        | ({"outcome": "missed", "policy_applied": Policy.PAUSE, "missed_reason": why} if why else {"outcome": "due"})
        for start, end, count, why in ranges
    ]


def _explain(row: Row, schedule: Row) -> str:
    match row["outcome"]:
        case "fired":
            earlier = row["missed_reason"] if row["policy_applied"] == Policy.BACKFILL else None
            aside = f" It was first missed: {_WHY_MISSED[earlier]}." if earlier else ""
            return f"{_HOW_FIRED[row['policy_applied']]}; its task {_fate(row)}.{aside}"
        case "asking":
            return f"Missed, and a person must decide: `runlane approvals approve {row['approval_id']}` runs it."
        case "due" if schedule["error"] or not stored.readable(schedule):
            return f"Not run: the schedule is broken. {schedule['error'] or ''}".strip()
        case "due":
            return "Not run yet: no scheduler has reached it. Is `runlane scheduler` running?"
    since = f" {row['backfilled']:,} of them were backfilled since." if row.get("backfilled") else ""
    many = f" all {row['count']:,} up to {_text(row['last_fire_time'])}" if row["count"] > 1 else ""
    skip = ", and misfire is skip" if row["policy_applied"] == Policy.SKIP else ""
    return f"Missed{many}: {_WHY_MISSED[row['missed_reason']]}{skip}.{since}"


def _fate(row: Row) -> str:
    if row["blocked"]:
        return "waits for the schedule's task before it"
    match state := row["task_state"]:
        case None:
            return "has since been deleted by retention"
        case "succeeded":
            return "succeeded"
        case "failed" | "dead_letter" | "cancelled" | "expired":
            first_line = (row["task_error"] or "").partition("\n")[0]
            return f"ended as {state} ({first_line[:200].rstrip('.')})"
    return f"is {state}"


def _text(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")
