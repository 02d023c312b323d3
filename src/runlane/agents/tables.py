"""Agents as last applied, and LangGraph's checkpoints."""

from sqlalchemy import Integer, LargeBinary, Text, Uuid, func, literal_column
from sqlalchemy.dialects.postgresql import JSON, JSONB

from runlane.ledger.metadata import Name, index, required, table
from runlane.ledger.steps.tables import step

agent = table(
    "agent",
    required("id", Name, primary_key=True),
    required("spec", JSON),
    required("policy", JSON),  # the little of it that every worker polls
)

checkpoint = table(
    "checkpoint",
    required("tenant", Name, primary_key=True),
    required("thread", Name, primary_key=True),
    required("namespace", Name, primary_key=True),
    required("id", Name, primary_key=True),
    required("writer", Name, primary_key=True),  # the node's run whose write this is. Empty for the checkpoint itself
    required("position", Integer, primary_key=True),
    required("task_id", Uuid),
    required("facts", JSONB),
    required("encoding", Text),
    required("value", LargeBinary),
)

index("checkpoint_task", checkpoint.c.task_id)
# Spelt so that the table's key cannot serve their statements, nor they any other. See ledger/common.sql.
_BY_NAME = step.c.tenant, func.hashtextextended(step.c.name, literal_column("0")), step.c.position
index("step_history", *_BY_NAME, where="(kind = 'history' AND occurrence = 1) IS TRUE")
index("step_mcp", *_BY_NAME, where="(kind = 'mcp') IS TRUE")
