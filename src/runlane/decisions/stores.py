"""Where policies come from and where records go. Both are called on the event loop, and must not block it."""

from typing import Protocol

from runlane.decisions.models import DecisionRecord, Example, OutcomeRecord
from runlane.decisions.policies import Policy


class PolicySource(Protocol):
    def policy(self, point: str) -> Policy | None:
        """The point's current policy, from memory; None if it is undeclared. It is read for every decision."""


class Sink(Protocol):
    def record(self, record: DecisionRecord) -> None: ...

    def outcome(self, outcome: OutcomeRecord) -> None: ...

    def example(self, example: Example) -> None: ...

    def dropped(self, point: str, policy_version: int, tenant: str, count: int) -> None:
        """`count` shadow questions were not evaluated."""
