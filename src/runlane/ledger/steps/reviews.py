"""Reads the questions that tasks have for people, and answers them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runlane.ledger.ops import Op, Query, call
from runlane.ledger.tasks.interventions import once_stopped
from runlane.schemas.ids import new_id
from runlane.schemas.reviews import ReviewQuestion
from runlane.schemas.values.packing import Packed

BATCH = 50  # each answer is a subtransaction, and more than 64 in one transaction slow every other
MOST_UNMET = 100

_FILTERS = ("task_id", "tenant", "session", "name", "effect", "kind", "id", "after")
_QUESTIONS = f"""
WITH chosen AS MATERIALIZED (
    SELECT s, t.name AS task_name, t.state AS task_state, t.session, t.created_by, q.*
    FROM runlane.step s
    CROSS JOIN LATERAL (SELECT * FROM runlane.task WHERE id = s.task_id OFFSET 0) t
    CROSS JOIN LATERAL runlane.question_in(s) q
    WHERE {{}} AND s.tenant = coalesce(%(tenant)s, s.tenant) AND t.name = coalesce(%(name)s, t.name)
      AND (%(session)s::text IS NULL OR t.session = %(session)s) AND q.kind = coalesce(%(kind)s, q.kind)
      AND (%(effect)s::text IS NULL OR %(effect)s IN (q.subject, q.subject || '#' || q.occurrence))
      AND q.id = coalesce(%(id)s, q.id) AND s.position > coalesce(split_part(%(after)s, '-', 1)::bigint, 0)
    ORDER BY s.position LIMIT %(limit)s)
SELECT c.id, (s).task_id, c.task_name, c.task_state, (s).tenant, c.session, c.created_by, c.kind, c.name, c.occurrence,
    (s).started_at AS asked_at, told.call ->> 'function' AS function, told.call ->> 'key' AS key,
    (told.call ->> 'arguments')::json AS arguments, (s).call -> 'schema' AS result_schema,
    CASE WHEN c.kind <> 'doubt' THEN (s).failure ->> 'summary' ELSE format(
        'The effect %%s%%L may or may not have happened.', CASE WHEN (s).kind = 'undo' THEN 'that undoes ' END, c.name)
    END AS message, (s).kind = 'undo' AS is_undo, runlane.answers_to(s) AS answers,
    CASE WHEN c.kind = 'doubt' THEN coalesce((s).failure ->> 'summary', (
        SELECT r.error FROM runlane.task_run r WHERE (r.task_id, r.attempt) = ((s).task_id, (s).attempt))) END AS error,
    CASE WHEN c.kind <> 'doubt' THEN coalesce((s).call -> 'changed', '[]') ELSE '[]' END AS changed,
    runlane.possible_caller(s), ARRAY(
        SELECT json_build_object(
            'id', runlane.call_id(u), 'kind', CASE WHEN u.effect THEN 'effect' ELSE u.kind END, 'name', u.name,
            'occurrence', u.occurrence, 'function', u.call ->> 'function', 'arguments', (u.call ->> 'arguments')::json)
        FROM runlane.keys_in(((s).call -> 'unmet')::json) WITH ORDINALITY k,
            runlane.stored_call((s).task_id, k.kind, k.name, k.occurrence) u
        ORDER BY k.ordinality LIMIT {MOST_UNMET}) AS unmet
FROM chosen c CROSS JOIN LATERAL (
    SELECT CASE WHEN c.kind = 'doubt' THEN (s).call ELSE coalesce((s).call -> 'new', (
        SELECT a.call FROM runlane.stored_call((s).task_id, (s).call #>> '{{{{about,0}}}}', c.name, c.occurrence) a)
    ) END AS call OFFSET 0) told
ORDER BY (s).position
"""
_OPEN = "s.status = 'unknown' AND t.state IN ('needs_review', 'cancelled')"
LISTED = f"{_OPEN} AND t.fence IS NULL"  # the effect of a cancelled run that is still stopping may yet end
_OF_TASK = " AND s.task_id = %(task_id)s"
_REVIEWER = "SELECT by FROM runlane.review WHERE task_id = %(id)s AND call = %(call)s ORDER BY reviewed_at DESC LIMIT 1"


class Finding(NamedTuple):
    word: str  # happened, not_happened, same or go_on
    result: Packed
    by: str
    note: str | None


def questions(equal: Mapping[str, str], limit: int | None = None) -> Op[list[ReviewQuestion]]:
    """Oldest first."""
    return _questions(LISTED + (_OF_TASK if "task_id" in equal else ""), equal, limit)


def answerable(equal: Mapping[str, str], *, again: bool) -> Op[list[ReviewQuestion]]:
    """One task's open questions, or with `again` those whose answers can still be corrected."""
    return _questions(("runlane.can_correct(s, t.attempt)" if again else _OPEN) + _OF_TASK, equal, None)


def reviewer(task_id: str, call_id: str) -> Op[str | None]:
    rows = yield Query(_REVIEWER, {"id": task_id, "call": call_id})
    return rows[0]["by"] if rows else None


def answer(task_id: str, call_id: str, given: Finding, same_as: str | None, *, corrects: bool) -> Op[str | None]:
    """Gives the worker that ran the effect, if it might still be making the call."""
    return once_stopped(
        "answer_review", wanted=task_id, of_call=call_id, same_as=same_as, corrects=corrects, **_arguments(given)
    )


def answer_all(chosen: Sequence[ReviewQuestion], given: Finding) -> Op[dict[str, str]]:
    """Gives the reason for each question that it left, by id. Each batch is a transaction of its own."""
    refused: dict[str, str] = {}
    for start in range(0, len(chosen), BATCH):
        batch = chosen[start : start + BATCH]
        ids, calls = [it.task_id for it in batch], [it.id for it in batch]
        refused |= yield from call("answer_batch", ids=ids, calls=calls, **_arguments(given))
    return refused


def _arguments(given: Finding) -> dict[str, object]:
    return {
        "review_id": new_id(),
        "answer": given.word,
        "returned": given.result.text,
        "returned_types": given.result.types,
        "person": given.by,
        "remark": given.note,
    }


def _questions(condition: str, equal: Mapping[str, str], limit: int | None) -> Op[list[ReviewQuestion]]:
    rows = yield Query(_QUESTIONS.format(condition), {**dict.fromkeys(_FILTERS), **equal, "limit": limit})
    return [ReviewQuestion.model_validate(row) for row in rows]
