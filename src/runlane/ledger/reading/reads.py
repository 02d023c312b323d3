"""Reads one task and what hangs from it, and approvals."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from runlane.decisions import reads
from runlane.ledger.ops import Op, Query, Row
from runlane.schemas.errors import NotFound, suggestion
from runlane.schemas.records import Approval, Artifact, Review, Run, Signal, StepRecord, Task, Timeline, Undo, Usage
from runlane.schemas.states import State

_ENDING = "CASE WHEN state = 'cancelled' OR ending IS NOT NULL THEN runlane.bound_for(id) END"
_IS_OVER = f"(ended_at IS NOT NULL AND {_ENDING} IS NULL)"
TASK_COLUMNS = {name: name for name in Task.model_fields} | {
    "ending": f"{_ENDING} AS ending",
    "restarts": "coalesce(restarts, 0) AS restarts",
}
"""What to select for each field of a `Task`."""

_TASK = f"SELECT {', '.join(TASK_COLUMNS.values())} FROM runlane.task WHERE id = %(id)s"
_STATE = f"SELECT state, {_IS_OVER} AS is_over FROM runlane.task WHERE id = %(id)s"
_KEYED = "SELECT id::text, schedule_id FROM runlane.task WHERE tenant = %(tenant)s AND key = %(key)s"
_CREATOR = "SELECT created_by FROM runlane.task WHERE id = %(id)s"
_PROGRESS = f"""
SELECT t.id, (
    SELECT coalesce(max(s.position), 0) FROM runlane.step s WHERE s.task_id = t.id AND s.kind = 'emit') AS last
FROM unnest(%(ids)b::text[]::uuid[]) AS wanted (id)
CROSS JOIN LATERAL (SELECT id, {_IS_OVER} AS is_over FROM runlane.task WHERE id = wanted.id OFFSET 0) t
WHERE NOT t.is_over
"""
_RUNS = """
SELECT id::text, attempt, outcome, worker, started_at, ended_at, error, traceback, cut
FROM runlane.task_run WHERE task_id = %(id)s ORDER BY attempt
"""
# The marker of a clean-up's start, and timers that only hold a place in the order, are the replay's own business.
_STEPS = """
SELECT runlane.call_id(s) AS id, CASE WHEN effect AND kind <> 'undo' THEN 'effect' ELSE kind END AS kind, name,
    occurrence, attempt, CASE WHEN timed_out THEN 'timed_out' ELSE status END AS status, voided <> 0 AS voided,
    excused IS TRUE AS excused, coalesce(call -> 'changed', '[]') AS changed, started_at, ended_at, due_at,
    CASE WHEN timed_out IS NOT TRUE THEN value END AS value,
    failure ->> 'summary' AS error, failure ->> 'traceback' AS traceback
FROM runlane.step s, LATERAL (SELECT kind IN ('signal', 'join') AND value::text = '{}' AS timed_out) wait
WHERE task_id = %(id)s AND kind <> 'ending' AND (kind <> 'timer' OR due_at IS NOT NULL) ORDER BY position
"""
_SIGNALS = """
SELECT name, value, sent_at, CASE WHEN refusal IS NULL THEN 'unread' ELSE 'set_aside' END AS status, refusal AS reason
FROM runlane.signal WHERE task_id = %(id)s AND (consumed_at IS NULL OR refusal IS NOT NULL) ORDER BY position
"""
_UNDOS = """
SELECT u.name, u.occurrence, coalesce(u.status, 'pending') AS status
FROM runlane.task t, runlane.undos(t.id) u, runlane.stored_call(t.id, u.kind, u.name, u.occurrence) done
WHERE t.id = %(id)s AND (t.ending IS NOT NULL OR t.state = 'cancelled') ORDER BY done.arrival DESC, done.position DESC
"""
_REVIEWS = """
SELECT effect, occurrence, happened, by, note, reviewed_at, call,
    coalesce(answer, CASE WHEN happened THEN 'happened' ELSE 'not_happened' END) AS answer
FROM runlane.review WHERE task_id = %(id)s ORDER BY reviewed_at
"""
_USAGE = """
WITH family AS (SELECT id FROM runlane.family_of(ARRAY[%(id)s::uuid]))
SELECT coalesce(sum((s.value ->> 'tokens')::numeric), 0) AS tokens,
    coalesce(sum((s.value ->> 'tool_calls')::numeric), 0) AS tool_calls,
    coalesce(sum((s.value ->> 'cost')::numeric), 0) AS cost,
    (SELECT count(*) FROM runlane.receipt r WHERE r.task_id = ANY (ARRAY(SELECT id FROM family)) AND r.unknown_cost)
        AS unknown_costs,
    coalesce((SELECT b.limits FROM runlane.budget b WHERE b.task_id = %(id)s), '{}') AS limits
FROM runlane.step s WHERE s.task_id = ANY (ARRAY(SELECT id FROM family)) AND s.kind = 'spend' AND s.status = 'done'
"""
# An approval is expired from its moment on, whether or not a sweep has said so yet.
_APPROVALS = """
SELECT a.id, a.task_id, a.tenant, a.name, a.details, a.digest, a.approvers, a.quorum, a.requested_at, a.expires_at,
    a.decided_at, CASE WHEN a.status = 'pending' AND a.expires_at <= now() THEN 'expired' ELSE a.status END AS status,
    ARRAY(SELECT to_json(w) FROM runlane.approval_answer w WHERE w.approval_id = a.id ORDER BY w.answered_at) AS answers
FROM {} a WHERE {} ORDER BY a.requested_at, a.id
"""
_PENDING = "a.status = 'pending' AND (a.expires_at > now()) IS NOT FALSE AND a.tenant = coalesce(%(tenant)s, a.tenant)"
_INBOX = "runlane.approval_page(%(tenant)s, %(at)s, %(id)s, %(limit)s)"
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
_APPROVAL_TRACE = """
SELECT a.name, coalesce(
    (SELECT t.traceparent FROM runlane.task t WHERE t.id = a.task_id),
    (SELECT l.proposed_task ->> 'traceparent' FROM runlane.slot l WHERE l.approval_id = a.id)) AS traceparent
FROM runlane.approval a WHERE a.id = %(id)s
"""


def task(task_id: str) -> Op[Task]:
    return Task.model_validate((yield from _of_task(_TASK, task_id)))


def state(task_id: str) -> Op[State]:
    return (yield from standing(task_id))[0]


def standing(task_id: str) -> Op[tuple[State, bool]]:
    """Its state, and `Task.is_over`."""
    row = yield from _of_task(_STATE, task_id)
    return State(row["state"]), row["is_over"]


def keyed(tenant: str, key: str) -> Op[Row | None]:
    """The id and schedule of the task that has the key."""
    rows = yield Query(_KEYED, {"tenant": tenant, "key": key})
    return rows[0] if rows else None


def creator(task_id: str) -> Op[str | None]:
    created_by: str | None = (yield from _of_task(_CREATOR, task_id))["created_by"]
    return created_by


def progress(task_ids: Collection[str]) -> Op[dict[str, int]]:
    """The position of the last event of each of these tasks that is not over."""
    return {row["id"]: row["last"] for row in (yield Query(_PROGRESS, {"ids": list(task_ids)}))}


def runs(task_id: str) -> Op[list[Run]]:
    return [Run.model_validate(row) for row in (yield from _under_task(_RUNS, task_id))]


def timeline(task_id: str) -> Op[Timeline]:
    of_task = {"id": task_id}
    return Timeline(
        runs=(yield from runs(task_id)),
        steps=[StepRecord.model_validate(row) for row in (yield Query(_STEPS, of_task))],
        approvals=(yield from _approvals("a.task_id = %(id)s", of_task)),
        reviews=[Review.model_validate(row) for row in (yield Query(_REVIEWS, of_task))],
        decisions=(yield from reads.of_task(task_id)),
        usage=Usage.model_validate((yield Query(_USAGE, of_task))[0]),
        signals=[Signal.model_validate(row) for row in (yield Query(_SIGNALS, of_task))],
        undos=(yield from undos(task_id)),
    )


def undos(task_id: str) -> Op[list[Undo]]:
    return [Undo.model_validate(row) for row in (yield Query(_UNDOS, {"id": task_id}))]


def pending_approvals(tenant: str | None) -> Op[list[Approval]]:
    return _approvals(_PENDING, {"tenant": tenant})


def inbox(tenant: str, after: tuple[datetime, str] | None, limit: int) -> Op[list[Approval]]:
    """A page of one tenant's pending approvals."""
    at, id = after or ("-infinity", reads.NO_ID)
    return _approvals("true", {"tenant": tenant, "at": at, "id": id, "limit": limit}, source=_INBOX)


def approval_trace(approval_id: str) -> Op[tuple[str, str | None]]:
    """Its name, and the traceparent of what waits for it."""
    rows = yield Query(_APPROVAL_TRACE, {"id": approval_id})
    return (rows[0]["name"], rows[0]["traceparent"]) if rows else ("", None)


def approval(approval_id: str) -> Op[Approval]:
    found = yield from _approvals("a.id = %(id)s", {"id": approval_id})
    if not found:
        raise NotFound(f"There is no approval {approval_id}.")
    return found[0]


def artifacts(task_id: str) -> Op[list[Artifact]]:
    return [Artifact.model_validate(row) for row in (yield from _under_task(_ARTIFACTS, task_id))]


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


def _approvals(condition: str, params: dict[str, Any], source: str = "runlane.approval") -> Op[list[Approval]]:
    return [Approval.model_validate(row) for row in (yield Query(_APPROVALS.format(source, condition), params))]


def _of_task(sql: str, task_id: str) -> Op[Row]:
    rows: list[Row] = yield Query(sql, {"id": task_id})
    if not rows:
        raise NotFound(f"There is no task {task_id}.")
    return rows[0]


def _under_task(sql: str, task_id: str) -> Op[list[Row]]:
    rows: list[Row] = yield Query(sql, {"id": task_id})
    if not rows:
        yield from state(task_id)  # tells a task with none from no task
    return rows
