"""What a task has put out: its artifacts, and its stream of events."""

from collections.abc import Collection
from typing import Any

from runlane.ledger.ops import Op, Query, Row
from runlane.ledger.reading.tasks import IS_OVER, rows_under
from runlane.schemas.errors import NotFound, suggestion
from runlane.schemas.records import Artifact

_ARTIFACTS = "SELECT name, size, sha256, attempt, stored_at FROM runlane.artifact WHERE task_id = %(id)s ORDER BY name"
_ARTIFACT = "SELECT data, payload_ref, is_text FROM runlane.artifact WHERE task_id = %(id)s AND name = %(name)s"
# A task's entries are written under its row's lock, so within one task positions commit in order.
_EVENTS = """
SELECT position, value FROM runlane.step WHERE task_id = %(id)s AND kind = 'emit' AND position > %(position)s
ORDER BY position OFFSET %(skip)s LIMIT %(limit)s
"""
_EVENT_COUNT = """
SELECT count(*), coalesce(max(position), %(position)s) AS position FROM (
    SELECT position FROM runlane.step WHERE task_id = %(id)s AND kind = 'emit' AND position > %(position)s
    ORDER BY position LIMIT %(limit)s) counted
"""
_PROGRESS = f"""
SELECT t.id, (
    SELECT coalesce(max(s.position), 0) FROM runlane.step s WHERE s.task_id = t.id AND s.kind = 'emit') AS last
FROM unnest(%(ids)b::text[]::uuid[]) AS wanted (id)
CROSS JOIN LATERAL (SELECT id, {IS_OVER} AS is_over FROM runlane.task WHERE id = wanted.id OFFSET 0) t
WHERE NOT t.is_over
"""


def artifacts(task_id: str) -> Op[list[Artifact]]:
    return [Artifact.model_validate(row) for row in (yield from rows_under(_ARTIFACTS, task_id))]


def artifact(task_id: str, name: str) -> Op[Row]:
    rows: list[Row] = yield Query(_ARTIFACT, {"id": task_id, "name": name})
    if not rows:
        names = [stored.name for stored in (yield from artifacts(task_id))]
        raise NotFound(f"Task {task_id} has no artifact {name!r}.{suggestion(name, names)}")
    return rows[0]


def events(task_id: str, *, after_position: int, skip: int, limit: int) -> Op[list[tuple[int, Any]]]:
    rows = yield Query(_EVENTS, {"id": task_id, "position": after_position, "skip": skip, "limit": limit})
    return [(row["position"], row["value"]) for row in rows]


def event_count(task_id: str, after_position: int, *, at_most: int) -> Op[tuple[int, int]]:
    """Also gives the position of the last one counted."""
    (row,) = yield Query(_EVENT_COUNT, {"id": task_id, "position": after_position, "limit": at_most})
    return row["count"], row["position"]


def progress(task_ids: Collection[str]) -> Op[dict[str, int]]:
    """The position of the last event of each of these tasks that is not over."""
    return {row["id"]: row["last"] for row in (yield Query(_PROGRESS, {"ids": list(task_ids)}))}
