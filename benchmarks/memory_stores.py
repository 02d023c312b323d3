"""A decider's policies and records in memory, for the benchmarks and the tests."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from runlane.decisions.models import DecisionRecord, Example, Outcome, OutcomeRecord
from runlane.decisions.policies import DecisionsSection, Policy
from runlane.decisions.versions import revise


class StaticPolicies:
    """Policies from a `decisions` section, with no ledger."""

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
    """Keeps everything."""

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
