"""The `retention` setting."""

from runlane.ledger.ops import Op, Query
from runlane.ledger.retention import retention
from runlane.schemas.changes import Change
from runlane.schemas.retention import Window, written


def plan(window: Window, prune: bool) -> Op[tuple[list[Change], list[Query]]]:
    old, new = (yield from retention.window()), None if window == "forever" else window
    if old == new:
        return [Change(section="retention", id=written(window), action="unchanged")], []
    shorter = new is not None and (old is None or new < old)
    change = Change(
        section="retention",
        id=written(window),
        action="update",
        differences={"retention": (written(old or "forever"), written(window))},
        note=f"Finished work and its records will be deleted for good once {written(window)} old." if shorter else None,
    )
    return [change], [retention.set_window(new)]
