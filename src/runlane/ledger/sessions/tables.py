"""A session's pause and its spending. Its line is the `place` of its tasks."""

from sqlalchemy import Column, Index, Integer, Numeric, Table, Text
from sqlalchemy import text as sql

from runlane.ledger.metadata import Moment, Name, metadata, required

session = Table(
    "session",
    metadata,
    required("tenant", Name, primary_key=True),
    required("name", Name, primary_key=True),
    Column("paused_at", Moment),
    Column("pause_reason", Text),
    Column("pause_cause", Name),  # manual, failure, budget, or a feature's own
    required("failures", Integer, default="0"),  # in a row
    required("tokens", Numeric, default="0"),
    required("tool_calls", Numeric, default="0"),
    required("cost", Numeric, default="0"),
    Index("session_paused", "tenant", "name", postgresql_where=sql("paused_at IS NOT NULL")),
)
