"""Notify rules and their notices."""

from sqlalchemy import Column, Double, Uuid
from sqlalchemy.dialects.postgresql import JSONB

from runlane.ledger.metadata import Name, index, required, table

notify_rule = table(
    "notify_rule",
    required("id", Name, primary_key=True),
    required("definition", JSONB),  # the entry of the apply file, which names secrets and holds none
    Column("after_seconds", Double),
)

# Only the ledger writes here, so a task that someone enqueued under the sender's name is never signed or sent.
notice = table(
    "notice",
    required("task_id", Uuid, primary_key=True),
    required("rule", Name),
    Column("unanswered", Uuid),  # for a reminder, its approval
    Column("about", Uuid),  # the task that it tells of
    index("notice_about", "about", where="about IS NOT NULL"),
    index("notice_reminder", "unanswered", where="unanswered IS NOT NULL"),
)
