"""The schema as this release expects it. A test holds it equal to what the migrations build."""

from runlane.ledger.tables import (
    accounts,
    agents,
    channels,
    counters,
    decisions,
    goals,
    journal,
    limits,
    operations,
    routing,
    schedules,
    tasks,
)
from runlane.ledger.tables.base import metadata

__all__ = [
    "accounts",
    "agents",
    "channels",
    "counters",
    "decisions",
    "goals",
    "journal",
    "limits",
    "metadata",
    "operations",
    "routing",
    "schedules",
    "tasks",
]
