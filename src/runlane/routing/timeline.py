"""Adds to a task's timeline how many of its routed calls, and its descendants', have an unknown cost."""

from runlane.ledger.ops import Op, Query
from runlane.schemas.records import Timeline

_UNKNOWN_COSTS = """
SELECT count(*) AS unknown_costs FROM runlane.receipt
WHERE task_id = ANY (ARRAY(SELECT id FROM runlane.family_of(ARRAY[%(id)s::uuid]))) AND unknown_cost
"""


def extend(task_id: str, timeline: Timeline) -> Op[Timeline]:
    (counted,) = yield Query(_UNKNOWN_COSTS, {"id": task_id})
    return timeline.model_copy(update={"usage": timeline.usage.model_copy(update=counted)})
