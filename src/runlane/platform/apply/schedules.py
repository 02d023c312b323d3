"""The `schedules` section. It takes over any schedule that it names, and prunes only those that came from a file."""

from runlane.ledger.ops import Op, Query
from runlane.scheduler.edits import Edit
from runlane.schemas.changes import Change
from runlane.schemas.schedules import Schedule


def plan(entries: list[Schedule], prune: bool) -> Op[tuple[list[Change], list[Query]]]:
    named = {entry.id for entry in entries}
    edit = yield from Edit.begin(named, also_from="file" if prune else None)
    changes = [edit.put(entry, "file") for entry in entries]
    changes += [edit.remove(edit.found[id]) for id in sorted(edit.found.keys() - named)]
    return changes, edit.statements()
