"""The rule for schedules, each of which has a slot at every second from its start to its end."""

import math
from collections.abc import Iterator

from chaos.checker.history import History, grouped


def each_slot_is_accounted_for(history: History) -> Iterator[str]:
    runs, records = grouped(history["fired"], "schedule"), grouped(history["slot seen"], "schedule")
    owed_until = {removal["schedule"]: removal["owed_until"] for removal in history["schedule removed"]}
    for declared in history["schedule"]:
        id, start, end = declared["schedule"], declared["start"], declared["end"]
        ran = {slot: {run["task"] for run in each} for slot, each in grouped(runs.get(id, []), "slot").items()}
        fired = {record["slot"]: record["task"] for record in records.get(id, []) if record["outcome"] == "fired"}
        missed = {
            record["slot"] + second
            for record in records.get(id, [])
            if record["outcome"] == "missed"
            for second in range(record["count"])
        }
        for slot, tasks in ran.items():
            if len(tasks) > 1:
                yield f"Slot {slot} of {id!r} fired {len(tasks)} times."
            elif not start <= slot <= end or (slot - start) % 1:
                yield f"{id!r} fired at {slot}, which is not one of its slots."
            elif {fired.get(slot)} != tasks:
                yield f"Slot {slot} of {id!r} ran, but its history does not name that task."
        for slot in sorted(fired.keys() - ran.keys()):
            yield f"Slot {slot} of {id!r} is recorded as fired, but never ran."
        for second in range(math.floor(min(owed_until.get(id, end), end) - start) + 1):
            if (slot := start + second) not in fired and slot not in missed:
                yield f"Slot {slot} of {id!r} is recorded neither as fired nor as missed."
