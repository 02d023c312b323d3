"""Reads the figures of `/metrics`. They are all in the ledger, so any one server gives those of every process."""

from datetime import datetime
from typing import NamedTuple

from runlane.ledger.ops import Op, Query, Row, call
from runlane.ledger.reading import health

MOST_ROWS = 10_000
SAMPLED_PAGES = 512

_QUEUES = "SELECT * FROM runlane.measure_queues(%(tenant)s, %(most)s, %(pages)s)"
_TOTALS = """
SELECT name, labels, sum(value) AS value, max(raised_at) AS raised_at FROM runlane.counter {}
GROUP BY 1, 2 ORDER BY 1, 2
"""
_SUCCESSES = """
SELECT tenant, id, coalesce(extract(epoch FROM last_success_at), 0)::float8 AS at FROM runlane.schedule
WHERE removed_at IS NULL AND tenant = coalesce(%(tenant)s, tenant) ORDER BY tenant, id
"""


class Queue(NamedTuple):
    queue: str
    depth: int = 0
    age: float = 0
    lag: float = 0


class Total(NamedTuple):
    name: str
    labels: list[str]
    value: float
    raised_at: datetime


class Figures(NamedTuple):
    """Ages are in seconds."""

    queues: list[Queue]
    totals: list[Total]
    running: int
    in_review: int
    approvals: int
    schedule_lag: float
    unacknowledged: int
    most_unacknowledged: int
    quiet: float
    workers: int
    workers_on_broker: int
    unserved: list[str]
    """The queues in which tasks wait that no live worker can run."""
    relays: int
    attempts: int | None
    """Known only for all tenants together."""
    buckets: list[str]
    oldest_transaction: float
    successes: list[Row]
    """Each schedule's last, in seconds since 1970."""
    undelivered: int | None = None
    """Notices, which are no one tenant's."""


def measure_work(tenant: str | None) -> Op[Row]:
    return call("measure_work", of_tenant=tenant, most=MOST_ROWS)


def figures(tenant: str | None) -> Op[Figures]:
    """None is all tenants together."""
    work = yield from measure_work(tenant)
    measured = yield Query(_QUEUES, {"tenant": tenant, "most": MOST_ROWS, "pages": SAMPLED_PAGES})
    queues = {name: Queue(name) for name in work.pop("queues")} | {row["queue"]: Queue(**row) for row in measured}
    totals = yield Query(_TOTALS.format("" if tenant is None else "WHERE tenant = %(tenant)s"), {"tenant": tenant})
    work["successes"] = yield Query(_SUCCESSES, {"tenant": tenant})
    oldest = yield from health.oldest_transaction()
    return Figures(sorted(queues.values()), [Total(**row) for row in totals], oldest_transaction=oldest, **work)
