"""Tags and failures. Only a task that has one has a row here."""

from sqlalchemy import Uuid

from runlane.ledger.metadata import Moment, Name, index, required, table

_BY_TENANT = "tenant IS NOT NULL"  # see common.sql

tag = table(
    "tag",
    required("task_id", Uuid, primary_key=True),
    required("name", Name, primary_key=True),
    required("tenant", Name),
    index("tag_listed", "tenant", "name", "task_id", where=_BY_TENANT),
)

failure = table(
    "failure",
    required("task_id", Uuid, primary_key=True),
    required("tenant", Name),
    required("name", Name),  # the task's
    required("cause", Name),  # a digest of what `pattern_of` makes of its error
    required("failed_at", Moment),
    index("failure_listed", "tenant", "task_id", where=_BY_TENANT),
    index("failure_cause", "tenant", "cause", "task_id", where=_BY_TENANT),
    index("failure_time", "tenant", "failed_at"),
)
