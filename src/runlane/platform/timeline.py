"""A task's whole timeline. A feature adds its part in `timeline.py`, by `extend(task_id, timeline)`."""

from runlane.ledger.ops import Op
from runlane.ledger.reading.timeline import timeline
from runlane.platform import features
from runlane.schemas.records import Timeline


def timeline_of(task_id: str) -> Op[Timeline]:
    found = yield from timeline(task_id)
    for feature in features.parts("timeline"):
        found = yield from feature.extend(task_id, found)
    return found
