"""Adds a task's decisions to its timeline."""

from runlane.decisions import reads
from runlane.decisions.models import StoredDecision
from runlane.ledger.ops import Op
from runlane.schemas import records


class Timeline(records.Timeline):
    decisions: list[StoredDecision]


def extend(task_id: str, timeline: records.Timeline) -> Op[Timeline]:
    newest_first = yield from reads.records({"task_id": task_id}, None)
    return Timeline(**dict(timeline), decisions=newest_first[::-1])
