"""Agents as last applied."""

from sqlalchemy import Table
from sqlalchemy.dialects.postgresql import JSON

from runlane.ledger.metadata import Name, metadata, required

agent = Table(
    "agent",
    metadata,
    required("id", Name, primary_key=True),
    required("spec", JSON),
    required("policy", JSON),  # the little of it that every worker polls
)
