"""Notify rules and their notices, and where retention stands."""

from sqlalchemy import Boolean, Column, Double, Index, Interval, Table, Text, Uuid
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from runlane.ledger.tables.base import Moment, Name, metadata, required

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

retention = Table(
    "retention",
    metadata,
    required("single", Boolean, primary_key=True),
    Column("keep", Interval),  # null keeps for ever
    required("due_at", Moment),  # when the next batch is
    Column("stage", Name),  # null between passes
    Column("position", ARRAY(Text)),  # the last key that this stage has looked at
    required("payloads_due_at", Moment),
)
