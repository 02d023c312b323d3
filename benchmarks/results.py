"""The samples of one invocation, and the targets that they are held to."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.processes import OURS, System
from benchmarks.workloads import Metric


class Target(NamedTuple):
    metric: Metric
    times: float
    """How many times better runlane must be than the best of the peers that it is held to."""
    peer: str | None = None
    feature: str | None = None

    def peers(self, systems: Sequence[System]) -> list[System]:
        others = [system for system in systems if system.name != OURS]
        return [s for s in others if self.peer in (None, s.name) and self.feature in (None, *s.features)]


TARGETS = [
    Target(workloads.DRAIN, 1, peer="pgqueuer"),
    Target(workloads.DRAIN, 10, peer="dbos"),
    Target(workloads.ORDERED, 10),
    Target(workloads.STEPS, 15),
    Target(workloads.LATENCY_P50, 1 / 1.1),
    Target(workloads.SINGLE_ENQUEUES, 0.9),
    Target(workloads.BATCH_ENQUEUES, 0.7),
    Target(workloads.BATCH_ENQUEUES, 3, feature="results"),
    Target(workloads.HOT_SESSION, 1),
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
    word: str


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

    def verdicts(self, systems: Sequence[System]) -> list[Verdict]:
        verdicts = []
        for target in TARGETS:
            if peers := [peer for peer in target.peers(systems) if self.advantage(target.metric, peer.name)]:
                verdicts.append(self._judge(target, min(peers, key=lambda p: self.advantage(target.metric, p.name))))
        if growth := _ratio(self.values(OURS, workloads.LARGE_BACKLOG), self.values(OURS, workloads.SMALL_BACKLOG)):
            word = "met" if growth <= MEMORY_GROWTH_ALLOWED else "MISSED"
            verdicts.append(
                Verdict(f"peak RSS: at most {MEMORY_GROWTH_ALLOWED}x with 200 times the backlog", growth, word)
            )
        return [verdict._replace(word="not judged") for verdict in verdicts] if self.quick else verdicts

    def _judge(self, target: Target, best: System) -> Verdict:
        """It is a tie if some pairs of runs meet the target and others miss it."""
        pairs = product(self.values(OURS, target.metric), self.values(best.name, target.metric))
        met = {(a / b if target.metric.higher_is_better else b / a) >= target.times for a, b in pairs}
        word = "tie" if len(met) > 1 else "met" if met.pop() else "MISSED"
        wording = f"{target.metric.label}: {target.times:.2g}x as good as {best.title}"
        return Verdict(wording, self.advantage(target.metric, best.name), word)


def _ratio(above: list[float], below: list[float]) -> float | None:
    return statistics.median(above) / statistics.median(below) if above and below else None
