"""The `calendars` and `schedules` sections. A file takes over any schedule that it names."""

import json
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from runlane.ledger.ops import Op, Row, invocation
from runlane.ledger.sections import Entry, Mention, Planned, Sources, after, changes_to, distinct
from runlane.ledger.slots import schedules as ledger
from runlane.ledger.slots.schedules import Key
from runlane.platform import features
from runlane.platform.words import timetable_of
from runlane.scheduler.edits import Edit, ids_in
from runlane.scheduler.timetable import Timetable, check_fires
from runlane.schemas import schedules
from runlane.schemas.calendars import Calendar
from runlane.schemas.fields import Name
from runlane.schemas.spec import Spec
from runlane.schemas.values import to_json

if TYPE_CHECKING:
    from runlane.schemas.schedules import Schedule
else:
    Schedule = features.extended("schedules", schedules.Schedule)


class Sections(Spec):
    calendars: dict[Name, Calendar] | None = None
    schedules: Annotated[list[Annotated[Schedule, AfterValidator(check_fires)]], AfterValidator(distinct)] | None = None


def plan(file: Sections, sources: Sources) -> Op[Planned]:
    if file.schedules is None and file.calendars is None:
        return Planned()
    entries, old = file.schedules or [], (yield from ledger.calendars())
    given = None if file.calendars is None else {id: it.model_dump_json() for id, it in file.calendars.items()}
    new = after(old, given, sources.prunable("calendars"))
    touched = {id for id in old | new if old.get(id) != new.get(id)}
    listed = {Entry("schedules", it.id, it.tenant): it for it in entries}
    own = [it for it in sources.own if it.section == "schedules" and file.schedules is not None]
    unlisted = sorted(Key(str(it.tenant), it.id) for it in own if it not in listed)
    edit = yield from Edit.begin(ids_in(entries) | {key.id for key in unlisted}, calendars=touched)
    edit.calendars = new
    before, later = ({id: json.loads(days) for id, days in it.items()} for it in (old, new))
    changes = changes_to("calendars", before, later, given)
    changes += [edit.put(it, "file", sources.given.get(entry)) for entry, it in listed.items()]
    changes += [edit.remove(key) for key in unlisted if edit.origin_of(key) == "file"]
    edit.follow_calendars()
    changed = to_json({id: new[id] for id in touched & new.keys()})
    calendars = [invocation("set_calendars", changed=changed, removed=list(touched - new.keys()))] if touched else []
    return Planned(
        changes,
        calendars + edit.statements(),
        mentions=[
            Mention(entry, "task", it.task, it.args | dict.fromkeys(it.args_env or (), ...))
            for entry, it in listed.items()
        ],
        declares=[pair for it in entries for pair in (("schedule", it.id), ("tenant", it.tenant))],
        details=lambda entry: _in_words(listed[entry], edit) if entry in listed else {},
    )


def _in_words(schedule: Schedule, edit: Edit) -> Row:
    anchor = old["anchor"] if (old := edit.found.get(Key(schedule.tenant, schedule.id))) else edit.now
    timetable = Timetable.of(schedule, anchor, edit.calendars.get(schedule.calendar or ""))
    return {"timing": timetable_of(schedule, timetable, anchor, edit.now), "timezone": schedule.timezone}
