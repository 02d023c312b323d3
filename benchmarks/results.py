"""The samples of one invocation, and the targets that they are held to."""

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.processes import OURS
from benchmarks.workloads import Metric

# (metric, peer, how many times better runlane must be)
SPEED_TARGETS = [
    (workloads.DRAIN, "dbos", 6),
    (workloads.ORDERED, "dbos", 8),
    (workloads.STEPS, "dbos", 8),
    (workloads.LATENCY_P50, "dbos", 1),
]
# "Does not grow", with room for the allocator's noise, while the backlog grows 200 times.
MEMORY_GROWTH_ALLOWED = 1.1


class Failure(NamedTuple):
    system: str
    workload: str
    reason: str


class Verdict(NamedTuple):
    target: str
    measured: float | None
    met: bool | None


@dataclass
class Results:
    quick: bool
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)

    def add(self, system: str, metric: Metric, value: float) -> None:
        self.samples.setdefault(system, {}).setdefault(metric.label, []).append(value)

    def fail(self, system: str, workload: workloads.Workload, reason: str) -> None:
        """One failed run also voids the repeats that passed."""
        self.failures.append(Failure(system, workload.name, reason))
        for metric in workload.metrics:
            self.samples.get(system, {}).pop(metric.label, None)

    def failed(self, system: str, workload: workloads.Workload) -> bool:
        return any((failure.system, failure.workload) == (system, workload.name) for failure in self.failures)

    def values(self, system: str, metric: Metric) -> list[float]:
        return self.samples.get(system, {}).get(metric.label, [])

    def advantage(self, metric: Metric, peer: str) -> float | None:
        """How many times better runlane's median is than the peer's."""
        ours, theirs = self.values(OURS, metric), self.values(peer, metric)
        return _ratio(ours, theirs) if metric.higher_is_better else _ratio(theirs, ours)

    def verdicts(self) -> list[Verdict]:
        verdicts = []
        for metric, peer, times in SPEED_TARGETS:
            ratio = self.advantage(metric, peer)
            met = None if ratio is None or self.quick else ratio >= times
            verdicts.append(Verdict(f"{metric.label}: at least {times}x as good as {peer}", ratio, met))
        growth = _ratio(self.values(OURS, workloads.LARGE_BACKLOG), self.values(OURS, workloads.SMALL_BACKLOG))
        met = None if growth is None or self.quick else growth <= MEMORY_GROWTH_ALLOWED
        target = f"peak RSS: at most {MEMORY_GROWTH_ALLOWED}x with 200 times the backlog"
        return [*verdicts, Verdict(target, growth, met)]


def _ratio(above: list[float], below: list[float]) -> float | None:
    return statistics.median(above) / statistics.median(below) if above and below else None
