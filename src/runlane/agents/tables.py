"""Agents as last applied."""

from sqlalchemy import Index, Table
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import JSON

from runlane.ledger.metadata import Name, metadata, required
from runlane.ledger.steps.tables import step

agent = Table(
    "agent",
    metadata,
    required("id", Name, primary_key=True),
    required("spec", JSON),
    required("policy", JSON),  # the little of it that every worker polls
)

Index(
    "step_history",
    step.c.tenant,
    step.c.name,
    step.c.position,
    postgresql_where=sql("kind = 'history' AND occurrence = 1"),
)
