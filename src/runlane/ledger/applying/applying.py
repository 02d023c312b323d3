"""The ledger's name, the sources of its entries, and the names that entries may use."""

from collections.abc import Mapping

from runlane.ledger.access import Scope
from runlane.ledger.audit_log.writing import OPERATORS, Subject
from runlane.ledger.ops import Op, Query, Row, invocation, together
from runlane.ledger.sections import Entry
from runlane.schemas.values import to_json

_SOURCES = """
SELECT section, id, NULL AS tenant, source FROM runlane.applied
UNION ALL SELECT 'schedules', id, tenant, source FROM runlane.schedule
WHERE origin = 'file' AND source IS NOT NULL AND removed_at IS NULL
"""
_KNOWN = {
    "schedule": "SELECT DISTINCT id AS name FROM runlane.schedule WHERE removed_at IS NULL",
    "tenant": """SELECT tenant AS name FROM runlane.tenant_policy
        UNION SELECT tenant FROM runlane.schedule UNION SELECT tenant FROM runlane.counter""",
}


def name() -> Op[str | None]:
    return next((row["name"] for row in (yield Query("SELECT name FROM runlane.identity"))), None)


def set_name(new: str) -> Op[None]:
    sql = "INSERT INTO runlane.identity VALUES (true, %(new)s) ON CONFLICT (single) DO UPDATE SET name = excluded.name"
    if new != (yield from name()):
        yield from Scope().audited("ledger.name", [Subject(new, OPERATORS)], together([Query(sql, {"new": new})]))


def sources() -> Op[dict[Entry, str]]:
    return {Entry(row["section"], row["id"], row["tenant"]): row["source"] for row in (yield Query(_SOURCES))}


def set_sources(moved: Mapping[Entry, str | None]) -> list[Query]:
    """None is for an entry that is removed."""
    rows = [entry._asdict() | {"source": source} for entry, source in moved.items() if entry.section != "schedules"]
    return [invocation("set_sources", moved=to_json(rows))] if rows else []


def handlers() -> Op[dict[str, Row | None]]:
    """The parameters of each task that a worker has served."""
    return {row["name"]: row["parameters"] for row in (yield Query("SELECT name, parameters FROM runlane.handler"))}


def known(kind: str) -> Op[set[str]]:
    return {row["name"] for row in (yield Query(_KNOWN[kind]))}
