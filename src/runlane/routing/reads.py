"""Reads receipts, and the reports on them."""

from datetime import datetime

from runlane.ledger.ops import Op, Query, Row
from runlane.routing.receipts import Receipt, RouteUsage
from runlane.schemas.errors import NotFound

_RECEIPTS = "SELECT r.record, r.rating, r.started_at, r.ended_at FROM runlane.receipt r WHERE {}"
# Each filter is a clause of its own, so that an index serves it.
_FILTERS = {
    "route": "r.route = %(route)s",
    "tenant": "r.tenant = %(tenant)s",
    "since": "r.started_at >= %(since)s",
    "at": "(r.started_at, r.id) < (%(at)s, %(id)s::uuid)",
}
_USAGE = """
SELECT r.route, c.model, count(*) AS calls, count(*) FILTER (WHERE c.outcome IN ('failed', 'timed_out')) AS failed,
    sum(c.input_tokens) AS input_tokens, sum(c.output_tokens) AS output_tokens, sum(c.cost) AS cost,
    count(*) FILTER (WHERE c.cost IS NULL AND (c.outcome <> 'failed' OR c.input_tokens IS NOT NULL)) AS unknown_costs
FROM runlane.receipt r, jsonb_to_recordset(r.record -> 'candidates')
    AS c (model text, outcome text, input_tokens bigint, output_tokens bigint, cost numeric)
WHERE c.outcome <> 'skipped' AND {} GROUP BY 1, 2 ORDER BY 1, 2
"""
_RATED_STAGES = """
SELECT r.record, r.rating, r.started_at, r.ended_at, d.raw_probabilities
FROM runlane.receipt r LEFT JOIN runlane.decision d ON d.id = (r.record ->> 'decision_id')::uuid
WHERE r.rating IS NOT NULL AND r.record ->> 'stage' = r.id::text AND {} ORDER BY r.position
"""
_NTH_RECEIPT = """
SELECT started_at FROM runlane.receipt WHERE tenant = %(tenant)s ORDER BY started_at DESC OFFSET %(skip)s LIMIT 1
"""


def of_task(task_id: str) -> Op[list[Receipt]]:
    return _receipts("r.task_id = %(id)s ORDER BY r.position", {"id": task_id})


def one(receipt_id: str) -> Op[Receipt]:
    if found := (yield from _receipts("r.id = %(id)s", {"id": receipt_id})):
        return found[0]
    raise NotFound(f"There is no receipt {receipt_id}.")


def page(
    tenant: str | None,
    route: str | None,
    before: tuple[datetime, str] | None,
    limit: int,
    since: datetime | None = None,
) -> Op[list[Receipt]]:
    """Newest first."""
    at, id = before or (None, None)
    params = {"tenant": tenant, "route": route, "since": since, "at": at, "id": id, "limit": limit}
    return _receipts(f"{_where(params)} ORDER BY r.started_at DESC, r.id DESC LIMIT %(limit)s", params)


def start_of_newest(tenant: str, count: int) -> Op[datetime | None]:
    """None if the tenant has fewer."""
    rows = yield Query(_NTH_RECEIPT, {"tenant": tenant, "skip": count - 1})
    return rows[0]["started_at"] if rows else None


def usage(route: str | None, tenant: str | None, since: datetime | None) -> Op[list[RouteUsage]]:
    params = {"route": route, "tenant": tenant, "since": since}
    rows = yield Query(_USAGE.format(_where(params)), params)
    return [RouteUsage.model_validate(row) for row in rows]


def rated_stages(route: str, tenant: str | None, since: datetime | None) -> Op[list[tuple[Receipt, Row | None]]]:
    """The first receipt of each rated stage, with its decision's probabilities before calibration if they are kept."""
    params = {"route": route, "tenant": tenant, "since": since}
    rows = yield Query(_RATED_STAGES.format(_where(params)), params)
    return [(_receipt(row), row["raw_probabilities"]) for row in rows]


def _where(params: Row) -> str:
    return " AND ".join(clause for name, clause in _FILTERS.items() if params.get(name) is not None) or "true"


def _receipts(condition: str, params: Row) -> Op[list[Receipt]]:
    return [_receipt(row) for row in (yield Query(_RECEIPTS.format(condition), params))]


def _receipt(row: Row) -> Receipt:
    return Receipt.model_validate(row["record"] | row)
