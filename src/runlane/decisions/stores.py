"""Where policies come from and where records go. Both are called on the event loop, and must not block it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

from runlane.decisions.models import DecisionRecord, Example, Outcome, OutcomeRecord
from runlane.decisions.policies import DecisionsSection, Policy
from runlane.decisions.versions import revise


class PolicySource(Protocol):
    def policy(self, point: str) -> Policy | None:
        """The point's current policy, from memory; None if it is undeclared. It is read for every decision."""


class Sink(Protocol):
    def record(self, record: DecisionRecord) -> None: ...

    def outcome(self, outcome: OutcomeRecord) -> None: ...

    def example(self, example: Example) -> None: ...

    def dropped(self, point: str, policy_version: int, tenant: str, count: int) -> None:
        """`count` shadow questions were not evaluated."""


class StaticPolicies:
    """Policies from a `decisions` section, with no ledger, for tests and benchmarks."""

    def __init__(self, section: DecisionsSection | Mapping[str, Any]) -> None:
        self._policies: dict[str, Policy] = {}
        self.apply(section)

    def apply(self, section: DecisionsSection | Mapping[str, Any]) -> None:
        """Replaces every policy, from the next decision on."""
        parsed = DecisionsSection.parse(section)
        current = self._policies | revise(parsed, self._policies).changed
        self._policies = {name: current[name] for name in parsed.points}

    def policy(self, point: str) -> Policy | None:
        return self._policies.get(point)


class MemorySink:
    """Keeps everything, for tests and benchmarks."""

    def __init__(self) -> None:
        self.records: list[DecisionRecord] = []
        self.outcomes: dict[str, Outcome] = {}
        self.examples: list[Example] = []
        self.drops: Counter[str] = Counter()

    def record(self, record: DecisionRecord) -> None:
        self.records.append(record)

    def outcome(self, outcome: OutcomeRecord) -> None:
        self.outcomes[outcome.decision_id] = outcome.outcome

    def example(self, example: Example) -> None:
        self.examples.append(example)

    def dropped(self, point: str, policy_version: int, tenant: str, count: int) -> None:
        self.drops[point] += count
