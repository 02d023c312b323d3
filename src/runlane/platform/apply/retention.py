"""The `retention` setting."""

from runlane.ledger.ops import Op
from runlane.ledger.retention import retention
from runlane.ledger.sections import Planned
from runlane.schemas.changes import Change
from runlane.schemas.retention import Retention, written
from runlane.schemas.spec import Spec


class Sections(Spec):
    retention: Retention | None = None


def plan(file: Sections, prune: bool) -> Op[Planned]:
    if (window := file.retention) is None:
        return Planned()
    old, new = (yield from retention.window()), None if window == "forever" else window
    if old == new:
        return Planned([Change(section="retention", id=written(window), action="unchanged")])
    shorter = new is not None and (old is None or new < old)
    change = Change(
        section="retention",
        id=written(window),
        action="update",
        differences={"retention": (written(old or "forever"), written(window))},
        note=f"Finished work and its records will be deleted for good once {written(window)} old." if shorter else None,
    )
    return Planned([change], [retention.set_window(new)])
