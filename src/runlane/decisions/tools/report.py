"""Sums up a point's records, and says whether they meet its graduation criteria."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from runlane.decisions.models import DecisionRecord, Fallback, Mode, Outcome, Status
from runlane.decisions.policies import Graduation


@dataclass(frozen=True)
class Report:
    """A rate with nothing to measure is None, which meets no criterion."""

    decisions: int
    dropped: int
    missing_outcomes: int
    statuses: dict[str, int]
    reasons: dict[str, int]
    guarded: int
    agreement: float | None  # with the baseline, of the answers that passed the threshold
    error_rate: float | None  # of the questions put to the provider: no answer, for whatever reason
    unsure_rate: float | None
    drop_rate: float | None
    p95_ms: float | None  # of the calls that the cache did not answer
    days: float
    # What enforce would have done with the shadow records:
    would_change: int
    would_block: int  # of those changes, a true turned false
    would_review: int
    would_flag: int


@dataclass(frozen=True)
class Check:
    criterion: str
    required: float
    measured: float | None
    met: bool


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def summarise(entries: Iterable[tuple[DecisionRecord, Outcome]], dropped: int = 0) -> Report:
    """Reads the entries once, so they may be streamed."""
    statuses: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    count: Counter[str] = Counter()
    latencies, first, last = [], math.inf, -math.inf
    for record, outcome in entries:
        statuses[record.status.value] += 1
        count["missing"] += outcome == Outcome.PENDING
        first, last = min(first, record.at.timestamp()), max(last, record.at.timestamp())
        if record.reason:
            reasons[record.reason.value] += 1
        if record.status == Status.DECIDED and record.probabilities is None:
            count["guarded"] += 1
            continue
        count["asked"] += 1
        count["errors"] += record.probabilities is None
        count["unsure"] += record.probabilities is not None and record.status == Status.INCONCLUSIVE
        if record.status == Status.DECIDED and record.baseline is not None:
            count["compared"] += 1
            count["agreed"] += record.suggestion == record.baseline
        if not record.cached:
            latencies.append(record.latency_ms)
        if record.mode == Mode.SHADOW and record.fallback in (Fallback.REVIEW, Fallback.FLAG):
            count[record.fallback] += 1
        elif record.mode == Mode.SHADOW and record.enforced != record.baseline:
            count["change"] += 1
            count["block"] += record.baseline is True and record.enforced is False
    return Report(
        decisions=statuses.total(),
        dropped=dropped,
        missing_outcomes=count["missing"],
        statuses=dict(statuses),
        reasons=dict(reasons),
        guarded=count["guarded"],
        agreement=_share(count["agreed"], count["compared"]),
        error_rate=_share(count["errors"], count["asked"]),
        unsure_rate=_share(count["unsure"], count["asked"]),
        drop_rate=_share(dropped, dropped + statuses.total()),
        p95_ms=sorted(latencies)[math.ceil(0.95 * len(latencies)) - 1] if latencies else None,
        days=max(0.0, last - first) / 86_400,
        would_change=count["change"],
        would_block=count["block"],
        would_review=count[Fallback.REVIEW],
        would_flag=count[Fallback.FLAG],
    )


def graduation(criteria: Graduation, report: Report) -> list[Check]:
    """The point has graduated when every check is met."""
    checks = []
    for name, required in criteria:
        if required is not None:
            bound, _, measure = name.partition("_")
            # What a guard settled is no evidence about the provider.
            measured = report.decisions - report.guarded if measure == "decisions" else getattr(report, measure)
            met = measured is not None and (measured >= required if bound == "min" else measured <= required)
            checks.append(Check(name, required, measured, met))
    return checks
