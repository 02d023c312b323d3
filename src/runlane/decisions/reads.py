"""Reads decision records with their outcomes and labels, and the opt-in dataset."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from runlane.decisions.models import StoredDecision, Unlabelled
from runlane.decisions.policies import Policy
from runlane.ledger.ops import Op, Query, Row

MOST_FLAGS = 500
MOST_CANDIDATES = 10_000
"""How many of the newest decisions are considered for a label."""

_RECORDS = """
SELECT d.*, coalesce(o.outcome, 'pending') AS outcome, coalesce(o.flagged, false) AS flagged, o.cleared_by,
    l.label, l.labelled_by
FROM runlane.decision d LEFT JOIN runlane.decision_outcome o ON o.decision_id = d.id
LEFT JOIN runlane.decision_label l ON l.decision_id = d.id
"""
_FILTERS = {
    "id": "d.id = %(id)s",
    "point": "d.point = %(point)s",
    "version": "d.policy_version = %(version)s",
    "tenant": "d.tenant = %(tenant)s",
    "task_id": "d.id = ANY (ARRAY(SELECT id FROM runlane.decision WHERE task_id = %(task_id)s))",
    "since": "d.at >= %(since)s",
    "flagged": "o.flagged AND o.cleared_at IS NULL",
    "disagreed": """d.mode = 'shadow' AND (d.fallback = 'review'
        OR d.enforced::jsonb IS DISTINCT FROM d.effective::jsonb
        OR d.status = 'decided' AND d.suggestion::jsonb <> d.effective::jsonb)""",
    "blocked": """d.mode = 'shadow' AND (d.fallback = 'review'
        OR d.enforced::jsonb = to_jsonb(d.inverted IS TRUE) AND d.enforced::jsonb <> d.effective::jsonb)""",
    "labelled": "l.point = %(point)s",
    "after_id": "(d.at, d.id) >= (%(after_at)s, %(after_id)s::uuid)",
    "before_id": "(d.at, d.id) < (%(before_at)s, %(before_id)s::uuid)",
}
# The groups are by all that `sum_up` reads.
_TALLIES = f"""
SELECT r.*, g.* FROM (
    SELECT max(d.id::text)::uuid AS example, min(d.at) AS first, max(d.at) AS last,
        array_agg(d.latency_ms) AS latencies
    FROM ({_RECORDS} WHERE {{}}) d
    GROUP BY d.status, d.reason, d.outcome, d.mode, d.fallback, d.cached, d.inverted, json_typeof(d.probabilities),
        d.suggestion::text, d.baseline::text, d.enforced::text, d.label::text
) g, LATERAL ({_RECORDS} WHERE d.id = g.example OFFSET 0) r ORDER BY g.last DESC
"""
# Enforced answers are offered only in the order of their ids, which are random, so their labels are a fair sample.
_UNLABELLED = f"""
WITH labelled AS MATERIALIZED (
    SELECT d.* FROM runlane.decision_label l,
        LATERAL (SELECT * FROM runlane.decision WHERE id = l.decision_id OFFSET 0) d
    WHERE l.point = %(point)s AND (l.tenant = %(tenant)s) IS NOT FALSE
), recent AS (
    SELECT d.id, d.policy_version, d.question_version, d.input_digest, d.confidence,
        d.mode = 'enforce' AND d.status = 'decided' AND d.policy_version = %(version)s
            AND d.at > now() - interval '7 days' AS watched,
        CASE WHEN d.probabilities IS NULL THEN 4 WHEN d.status <> 'decided' THEN 3
            WHEN d.mode = 'shadow' AND d.suggestion::jsonb <> d.baseline::jsonb THEN 2 ELSE 5 END AS rank
    FROM runlane.decision d
    WHERE d.point = %(point)s AND (d.tenant = %(tenant)s) IS NOT FALSE AND d.source <> 'guard'
      AND d.input_digest IS NOT NULL
      AND NOT EXISTS (SELECT FROM runlane.decision_label WHERE decision_id = d.id OFFSET 0)
    ORDER BY d.at DESC LIMIT %(most)s
), sampled AS (
    SELECT id, policy_version, 1 AS rank, confidence FROM recent WHERE watched
    ORDER BY id LIMIT greatest(0, %(sample)s - (
        SELECT count(*) FROM labelled
        WHERE mode = 'enforce' AND status = 'decided' AND policy_version = %(version)s
          AND at > now() - interval '7 days'))
), others AS (  -- the same input is asked for once, and again only to measure a newer version
    SELECT DISTINCT ON (question_version, input_digest) id, policy_version, rank, confidence FROM (
        SELECT question_version, input_digest, id, policy_version, rank, confidence FROM recent
        UNION ALL SELECT question_version, input_digest, id, policy_version, 0, confidence FROM labelled) both_kinds
    ORDER BY question_version, input_digest, policy_version DESC, rank, id
), chosen AS (
    SELECT *, CASE WHEN rank = 3 THEN confidence END AS doubt
    FROM (TABLE sampled UNION ALL SELECT * FROM others WHERE rank > 0 AND id NOT IN (SELECT id FROM sampled)) c
    ORDER BY policy_version DESC, rank, doubt, id LIMIT %(limit)s
)
SELECT r.*, (ARRAY['sampled', 'disagreed', 'unsure', 'unanswered', 'other'])[c.rank] AS why,
    e.question AS wording, e.state
FROM chosen c CROSS JOIN LATERAL ({_RECORDS} WHERE d.id = c.id OFFSET 0) r
LEFT JOIN runlane.decision_example e ON e.decision_id = c.id AND json_typeof(e.state) <> 'null'
ORDER BY c.policy_version DESC, c.rank, c.doubt, c.id
"""
_DROPS = """
SELECT coalesce(sum(count), 0)::bigint AS count FROM runlane.decision_drop
WHERE point = %(point)s AND policy_version = %(version)s
  AND (tenant = %(tenant)s) IS NOT FALSE AND (at >= %(since)s) IS NOT FALSE
"""
_EXAMPLES = """
SELECT l.label, e.decision_id, e.at, e.tenant, d.question AS name, e.question, e.state,
    d.status, d.baseline, d.suggestion, d.raw_probabilities
FROM runlane.decision_example e JOIN runlane.decision d ON d.id = e.decision_id
LEFT JOIN runlane.decision_label l ON l.decision_id = e.decision_id
WHERE e.point = %(point)s AND (e.tenant = %(tenant)s) IS NOT FALSE AND (d.question = %(name)s) IS NOT FALSE
  AND json_typeof(e.state) <> 'null' AND e.decision_id > %(after)s AND (l.label IS NOT NULL OR NOT %(labelled)s)
ORDER BY e.decision_id LIMIT 200
"""
_QUESTIONS = """
WITH newest AS (SELECT * FROM runlane.decision_example WHERE point = %(point)s ORDER BY at DESC LIMIT 200)
SELECT DISTINCT ON (d.question) d.question AS name, e.question, e.state
FROM newest e JOIN runlane.decision d ON d.id = e.decision_id
WHERE e.at > (SELECT max(at) FROM newest) - interval '1 day' ORDER BY d.question, d.at DESC
"""
_EXTENT = """
WITH own AS NOT MATERIALIZED (
    SELECT d.* FROM runlane.decision d WHERE tenant = %(tenant)s AND point = %(point)s AND policy_version = %(version)s
      AND at >= (SELECT applied_at FROM runlane.decision_policy WHERE point = %(point)s AND version = %(version)s))
SELECT (SELECT min(at) FROM own) AS first,
    count(*) FILTER (WHERE status <> 'decided' OR probabilities IS NOT NULL) AS asked
FROM (SELECT status, probabilities FROM own ORDER BY at DESC LIMIT %(most)s) newest
"""
_FLAGGED = """
SELECT count(*) FROM (
    SELECT FROM runlane.decision_outcome o JOIN runlane.decision d ON d.id = o.decision_id
    WHERE o.flagged AND o.cleared_at IS NULL AND d.tenant = %(tenant)s LIMIT %(most)s) counted
"""
_EDGE = "SELECT at, id FROM runlane.decision d WHERE {} ORDER BY at DESC, id DESC OFFSET %(size)s - 1 LIMIT 2"
_INPUTS = """
SELECT decision_id, question AS wording, state FROM runlane.decision_example
WHERE decision_id = ANY (%(ids)s::uuid[]) AND tenant = %(tenant)s
"""
_NO_ID = "00000000-0000-0000-0000-000000000000"


class Tally(NamedTuple):
    """Records that a report cannot tell apart but by their times."""

    example: StoredDecision
    first: datetime
    last: datetime
    latencies: list[float]


def records(
    filters: Mapping[str, object], limit: int | None, before: tuple[datetime, str] | None = None
) -> Op[list[StoredDecision]]:
    """Newest first. A filter that is None or false selects everything. `before` is a record's `at` and id."""
    where, given = _where(filters, before)
    rows = yield Query(
        f"{_RECORDS} WHERE {where} ORDER BY d.at DESC, d.id DESC LIMIT %(limit)s", given | {"limit": limit}
    )
    return [StoredDecision.model_validate(row) for row in rows]


def tallies(filters: Mapping[str, object]) -> Op[list[Tally]]:
    where, given = _where(filters, None)
    rows = yield Query(_TALLIES.format(where), given)
    return [Tally(StoredDecision.model_validate(row), row["first"], row["last"], row["latencies"]) for row in rows]


def window(tenant: str, point: str | None, before: tuple[datetime, str] | None, size: int) -> Op[Row | None]:
    """The `at` and `id` of the last of the next `size` records, if there are more than that."""
    where, given = _where({"tenant": tenant, "point": point}, before)
    rows: list[Row] = yield Query(_EDGE.format(where), given | {"size": size})
    return rows[0] if rows[1:] else None


def inputs(tenant: str, ids: list[str]) -> Op[dict[str, Row]]:
    """The `wording` and `state` of those that have them kept."""
    return {row["decision_id"]: row for row in (yield Query(_INPUTS, {"tenant": tenant, "ids": ids}))}


def _where(filters: Mapping[str, object], before: tuple[datetime, str] | None) -> tuple[str, Row]:
    given = {name: value for name, value in filters.items() if value}
    if before:
        given["before_at"], given["before_id"] = before
    where = " AND ".join(["d.at > '-infinity'", *(clause for name, clause in _FILTERS.items() if name in given)])
    if key := next((name for name in ("id", "task_id") if name in given), None):  # so that only its index can serve
        where = f"{_FILTERS[key]} AND ({where}) IS TRUE"
    return where, given


def unlabelled(policy: Policy, tenant: str | None, limit: int) -> Op[list[Unlabelled]]:
    """Among the point's newest decisions, those whose labels would tell the most."""
    params = {"point": policy.name, "version": policy.version, "sample": policy.sample, "most": MOST_CANDIDATES}
    rows = yield Query(_UNLABELLED, params | {"tenant": tenant, "limit": limit})
    return [Unlabelled.model_validate(row) for row in rows]


def questions(point: str) -> Op[list[Row]]:
    """The latest wording of each question that the point has asked lately, with its state if that was kept."""
    rows: list[Row] = yield Query(_QUESTIONS, {"point": point})
    return rows


def extent(tenant: str, point: str, version: int, most: int) -> Op[tuple[datetime | None, int]]:
    """For one version: the first decision's time, and how many of the newest `most` no guard settled."""
    [row] = yield Query(_EXTENT, {"tenant": tenant, "point": point, "version": version, "most": most})
    return row["first"], row["asked"]


def count_flagged(tenant: str) -> Op[int]:
    """It stops at `MOST_FLAGS`."""
    count: int = (yield Query(_FLAGGED, {"tenant": tenant, "most": MOST_FLAGS}))[0]["count"]
    return count


def drops(point: str, version: int, tenant: str | None, since: datetime | None) -> Op[int]:
    [row] = yield Query(_DROPS, {"point": point, "version": version, "tenant": tenant, "since": since})
    return int(row["count"])


def examples(point: str, tenant: str | None, name: str | None, after: str | None, labelled: bool) -> Op[list[Row]]:
    """One page, in the order of their ids."""
    params = {"point": point, "tenant": tenant, "name": name, "after": after or _NO_ID, "labelled": labelled}
    rows: list[Row] = yield Query(_EXAMPLES, params)
    return rows
