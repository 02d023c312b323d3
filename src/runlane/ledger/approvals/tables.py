"""Approvals, and each person's answer."""

from sqlalchemy import JSON, Boolean, Column, Index, Integer, Table, Text, Uuid
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import ARRAY

from runlane.ledger.metadata import Moment, Name, metadata, required

approval = Table(
    "approval",
    metadata,
    required("id", Uuid, primary_key=True),
    Column("task_id", Uuid),
    required("tenant", Name),
    required("name", Name),
    required("details", JSON),
    required("digest", Text),
    Column("approvers", ARRAY(Text)),
    required("quorum", Integer, default="1"),
    Column("barred", Text),  # the task's creator, who may reject but not approve
    required("status", Name, default="pending"),  # then approved, rejected, expired or withdrawn
    required("requested_at", Moment),
    Column("expires_at", Moment),
    Column("decided_at", Moment),
    Index("approval_task", "task_id"),
    Index("approval_inbox", "tenant", "requested_at", "id", postgresql_where=sql("status = 'pending'")),
    Index("approval_pending", "requested_at", postgresql_where=sql("status = 'pending'")),
)

approval_answer = Table(
    "approval_answer",
    metadata,
    required("approval_id", Uuid, primary_key=True),
    required("by", Name, primary_key=True),
    required("approved", Boolean, primary_key=True),
    required("tenant", Name),
    Column("note", Text),
    required("answered_at", Moment),
)
