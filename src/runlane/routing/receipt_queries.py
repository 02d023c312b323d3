"""What a routed call reads and writes, and the reports on its receipts."""

from datetime import datetime

from runlane.ledger.ops import Op, Query, Row, call
from runlane.routing.receipts import Receipt, RouteUsage
from runlane.schemas.errors import NotFound
from runlane.schemas.runs import Claim, Entry
from runlane.schemas.values import to_json

_RECEIPTS = "SELECT r.record, r.rating, r.started_at, r.ended_at FROM runlane.receipt r WHERE {}"
_FILTER = """r.route = coalesce(%(route)s, r.route) AND r.tenant = coalesce(%(tenant)s, r.tenant)
    AND r.started_at >= coalesce(%(since)s::timestamptz, '-infinity')"""
_USAGE = f"""
SELECT r.route, c.model, count(*) AS calls, count(*) FILTER (WHERE c.outcome IN ('failed', 'timed_out')) AS failed,
    sum(c.input_tokens) AS input_tokens, sum(c.output_tokens) AS output_tokens, sum(c.cost) AS cost,
    count(*) FILTER (WHERE c.cost IS NULL AND (c.outcome <> 'failed' OR c.input_tokens IS NOT NULL)) AS unknown_costs
FROM runlane.receipt r, jsonb_to_recordset(r.record -> 'candidates')
    AS c (model text, outcome text, input_tokens bigint, output_tokens bigint, cost numeric)
WHERE c.outcome <> 'skipped' AND {_FILTER} GROUP BY 1, 2 ORDER BY 1, 2
"""
_RATED_STAGES = f"""
SELECT r.record, r.rating, r.started_at, r.ended_at, d.raw_probabilities
FROM runlane.receipt r LEFT JOIN runlane.decision d ON d.id = (r.record ->> 'decision_id')::uuid
WHERE r.rating IS NOT NULL AND r.record ->> 'stage' = r.id::text AND {_FILTER} ORDER BY r.position
"""


def look(**arguments: object) -> Op[Row]:
    found: Row = yield from call("look_at_route", **arguments)
    return found


def store(claim: Claim | None, entry: Row, step: Entry | None = None) -> Op[Row]:
    """Gives the budget's `bar`, the models' `cooldowns`, and whether the task is `cancelled`. May raise `Fenced`."""
    reply: Row = yield from call(
        "store_receipt",
        of_task=claim and claim.task_id,
        run=claim and claim.fence,
        entry=to_json(entry),
        step=step and to_json(step),
    )
    return reply


def of_task(task_id: str) -> Op[list[Receipt]]:
    return _receipts("r.task_id = %(id)s ORDER BY r.position", {"id": task_id})


def one(receipt_id: str) -> Op[Receipt]:
    if found := (yield from _receipts("r.id = %(id)s", {"id": receipt_id})):
        return found[0]
    raise NotFound(f"There is no receipt {receipt_id}.")


def latest(route: str | None, tenant: str | None, since: datetime | None, limit: int) -> Op[list[Receipt]]:
    params = {"route": route, "tenant": tenant, "since": since, "limit": limit}
    return _receipts(f"{_FILTER} ORDER BY r.started_at DESC LIMIT %(limit)s", params)


def page(tenant: str, route: str | None, before: tuple[datetime, str] | None, limit: int) -> Op[list[Receipt]]:
    """Newest first. Each filter is a clause of its own, so that an index serves it."""
    conditions, params = ["r.tenant = %(tenant)s"], {"tenant": tenant, "route": route, "limit": limit}
    if route is not None:
        conditions.append("r.route = %(route)s")
    if before:
        conditions.append("(r.started_at, r.id) < (%(at)s, %(id)s::uuid)")
    at, id = before or (None, None)
    order = "ORDER BY r.started_at DESC, r.id DESC LIMIT %(limit)s"
    return _receipts(f"{' AND '.join(conditions)} {order}", params | {"at": at, "id": id})


def usage(route: str | None, tenant: str | None, since: datetime | None) -> Op[list[RouteUsage]]:
    rows = yield Query(_USAGE, {"route": route, "tenant": tenant, "since": since})
    return [RouteUsage.model_validate(row) for row in rows]


def rated_stages(route: str, tenant: str | None, since: datetime | None) -> Op[list[tuple[Receipt, Row | None]]]:
    """The first receipt of each rated stage, with its decision's probabilities before calibration if they are kept."""
    rows = yield Query(_RATED_STAGES, {"route": route, "tenant": tenant, "since": since})
    return [(_receipt(row), row["raw_probabilities"]) for row in rows]


def _receipts(condition: str, params: Row) -> Op[list[Receipt]]:
    return [_receipt(row) for row in (yield Query(_RECEIPTS.format(condition), params))]


def _receipt(row: Row) -> Receipt:
    return Receipt.model_validate(row["record"] | row)
