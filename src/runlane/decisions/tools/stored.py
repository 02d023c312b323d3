"""The tools' view of the ledger: a point's policy, the report on its records, and its dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from runlane.decisions import queries as ledger
from runlane.decisions import reads
from runlane.decisions.models import StoredDecision
from runlane.decisions.policies import Policy
from runlane.decisions.tools.report import Check, Report, graduation, summarise
from runlane.ledger.connections.database import Database
from runlane.ledger.ops import Row
from runlane.schemas.errors import NotFound, suggestion

_PAGE = 2000
_SHAPES_ANSWERS = {"spec", "threshold", "temperature", "questions", "timeout_ms", "redact", "max_state_bytes"}


@dataclass(frozen=True)
class PointReport:
    policy: Policy
    report: Report
    graduation: list[Check]

    @property
    def graduated(self) -> bool | None:
        return all(check.met for check in self.graduation) if self.graduation else None


def policies(database: Database, point: str | None = None) -> list[Policy]:
    """Every declared point's, or only that of `point`."""
    found = {name: it.policy for name, it in database.run(ledger.latest()).items() if it.policy}
    if point is not None and point not in found:
        raise NotFound(f"No decision point {point!r:.80} is declared.{suggestion(point, found)}")
    return list(found.values()) if point is None else [found[point]]


def report(database: Database, policy: Policy, tenant: str | None, since: datetime | None) -> PointReport:
    """Graduation counts only the versions that would answer as the current one does."""
    drops = database.run(reads.drops(policy.name, tenant, since))
    versions = database.run(reads.versions(policy.name))

    def over(wanted: set[int]) -> Report:
        records = _records(database, {"point": policy.name, "tenant": tenant, "since": since})
        entries = ((record, record.outcome) for record in records if record.policy_version in wanted)
        return summarise(entries, sum(count for version, count in drops.items() if version in wanted))

    whole = over({version.version for version in versions})
    if policy.graduation is None:
        return PointReport(policy, whole, [])
    alike = versions_alike(policy, versions)
    evidence = whole if len(alike) == len(versions) else over(alike)
    return PointReport(policy, whole, graduation(policy.graduation, evidence))


def versions_alike(policy: Policy, versions: list[Policy]) -> set[int]:
    shape = policy.model_dump(include=_SHAPES_ANSWERS)
    return {version.version for version in versions if version.model_dump(include=_SHAPES_ANSWERS) == shape}


def dataset(database: Database, point: str, tenant: str | None, name: str | None) -> Iterator[Row]:
    """Rows that `calibrate` and `train` read, once each has its `label`."""
    after = reads.NO_ID
    while page := database.run(reads.examples(point, tenant, name, after)):
        yield from ({"label": None} | row for row in page)
        after = page[-1]["decision_id"]


def _records(database: Database, filters: dict[str, object]) -> Iterator[StoredDecision]:
    last = None
    while page := database.run(reads.records(filters, _PAGE, last)):
        yield from page
        last = page[-1]
