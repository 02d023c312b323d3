"""Notify rules and their notices."""

from sqlalchemy import Column, Double, Index, Table, Uuid
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import JSONB

from runlane.ledger.metadata import Name, metadata, required

notify_rule = Table(
    "notify_rule",
    metadata,
    required("id", Name, primary_key=True),
    required("definition", JSONB),  # the entry of the apply file, which names secrets and holds none
    Column("after_seconds", Double),
)

# Only the ledger writes here, so a task that someone enqueued under the sender's name is never signed or sent.
notice = Table(
    "notice",
    metadata,
    required("task_id", Uuid, primary_key=True),
    required("rule", Name),
    Column("unanswered", Uuid),  # for a reminder, its approval
    Index("notice_reminder", "unanswered", postgresql_where=sql("unanswered IS NOT NULL")),
)
