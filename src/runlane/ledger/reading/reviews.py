"""The questions that tasks have for people."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from runlane.ledger.ops import Op, select, select_as
from runlane.schemas.reviews import ReviewQuestion

MOST_UNMET = 100

_FILTERS = ("task_id", "tenant", "session", "name", "effect", "kind", "id", "after")
# The entries are sorted first, so that a page looks up only its own tasks.
_CHOSEN = """
    SELECT s::runlane.step, t.name AS task_name, t.state AS task_state, t.session, t.created_by, q.*
    FROM (SELECT * FROM runlane.step ORDER BY position) s
    CROSS JOIN LATERAL (SELECT * FROM runlane.task_row WHERE id = s.task_id OFFSET 0) t
    CROSS JOIN LATERAL runlane.question_in(s) q
    WHERE {} AND s.tenant = coalesce(%(tenant)s, s.tenant) AND t.name = coalesce(%(name)s, t.name)
      AND (%(session)s::text IS NULL OR t.session = %(session)s) AND (%(kind)s::text IS NULL OR q.kind = %(kind)s)
      AND (%(effect)s::text IS NULL OR %(effect)s IN (q.subject, q.subject || '#' || q.occurrence))
      AND (%(id)s::text IS NULL OR q.id = %(id)s)
      AND s.position > coalesce(split_part(%(after)s, '-', 1)::bigint, 0)
    ORDER BY s.position LIMIT %(limit)s"""
_ASKED = f"""
SELECT c.id, (s).task_id, (s).tenant, c.kind, c.created_by, (s).call -> 'schema' AS result_schema,
    CASE WHEN %(callers)s THEN runlane.possible_caller(s) END AS possible_caller
FROM ({_CHOSEN}) c ORDER BY (s).position
"""
_QUESTIONS = f"""
WITH chosen AS MATERIALIZED ({_CHOSEN})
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


class Asked(NamedTuple):
    """What an answer needs of its question."""

    id: str
    task_id: str
    tenant: str
    kind: str
    created_by: str | None
    result_schema: dict[str, Any] | None
    possible_caller: str | None


def asked(equal: Mapping[str, str], *, callers: bool) -> Op[list[Asked]]:
    """All the open questions, oldest first. Only with `callers` does it look for each `possible_caller`."""
    return select_as(Asked, _ASKED.format(LISTED), **{**dict.fromkeys(_FILTERS), **equal}, limit=None, callers=callers)


def questions(equal: Mapping[str, str], limit: int | None = None) -> Op[list[ReviewQuestion]]:
    """Oldest first."""
    return _questions(LISTED + (_OF_TASK if "task_id" in equal else ""), equal, limit)


def answerable(equal: Mapping[str, str], *, again: bool) -> Op[list[ReviewQuestion]]:
    """One task's open questions, or with `again` those whose answers can still be corrected."""
    return _questions(("runlane.can_correct(s, t.attempt)" if again else _OPEN) + _OF_TASK, equal, None)


def reviewer(task_id: str, call_id: str) -> Op[str | None]:
    rows = yield from select(_REVIEWER, id=task_id, call=call_id)
    return rows[0]["by"] if rows else None


def _questions(condition: str, equal: Mapping[str, str], limit: int | None) -> Op[list[ReviewQuestion]]:
    return select_as(ReviewQuestion, _QUESTIONS.format(condition), **{**dict.fromkeys(_FILTERS), **equal}, limit=limit)
