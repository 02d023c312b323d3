"""Adds a task's decisions to its timeline."""

from runlane.decisions import reads
from runlane.ledger.ops import Op
from runlane.schemas.records import Timeline


def extend(task_id: str, timeline: Timeline) -> Op[Timeline]:
    newest_first = yield from reads.records({"task_id": task_id}, None)
    return timeline.model_copy(update={"decisions": newest_first[::-1]})
