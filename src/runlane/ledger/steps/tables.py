"""What a task's runs have recorded, and what people and other tasks have told it."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Identity, Integer, LargeBinary, Text, Uuid
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import JSONB

from runlane.ledger.metadata import Moment, Name, index, required, table

_TASK = sql("coalesce(task_id, task_id)")  # see `task_of`

step = table(
    "step",
    required("task_id", Uuid, primary_key=True),
    required("kind", Name, primary_key=True),
    required("name", Name, primary_key=True),
    required("occurrence", Integer, primary_key=True, autoincrement=False),
    # Not 0 once a retry from an earlier step, or a restart, has voided it. It stays as evidence and is never replayed.
    required("voided", BigInteger, primary_key=True, default="0", autoincrement=False),
    required("position", BigInteger, Identity()),
    required("tenant", Name),
    required("attempt", Integer),
    required("status", Name),  # see `Status` in schemas/runs.py
    required("effect", Boolean, default="false"),
    required("reconcilable", Boolean, default="false"),
    required("started_at", Moment),
    Column("ended_at", Moment),
    Column("due_at", Moment),
    Column("awaits", JSON),  # what would end a wait
    Column("value", JSON),
    Column("failure", JSON),
    Column("digest", Text),  # of its arguments. One with none is matched by its number
    Column("origin", Text),  # the call that came before it in its branch
    Column("arrival", Double),  # its place in the order in which the handler was given results
    Column("types", Text),  # what restores the Python value, if it is not plain JSON
    Column("call", JSONB),  # see `Details` in schemas/runs.py
    Column("excused", Boolean),  # a reviewer let the task go on without meeting it
    # An open join's countdown. See joins.sql.
    Column("to_end", Integer),
    Column("to_fail", Integer),
    Column("first_child", Uuid),
    Column("last_child", Uuid),
    index("step_unknown", _TASK, where="status = 'unknown'"),
    index("step_waiting", _TASK, "position", where="status = 'waiting'"),
)


review = table(
    "review",
    required("task_id", Uuid, primary_key=True),
    required("id", Uuid, primary_key=True),
    required("tenant", Name),
    required("effect", Name),
    required("occurrence", Integer),
    required("happened", Boolean),
    required("by", Text),
    Column("note", Text),
    required("reviewed_at", Moment),
    Column("call", Text),  # the id that it answered
    Column("answer", Name),  # happened, not_happened, same or go_on
    Column("task_session", Name),  # set as retention takes the task, so that `remains_of` still finds it
)

signal = table(
    "signal",
    required("task_id", Uuid, primary_key=True),
    required("id", Uuid, primary_key=True),
    required("position", BigInteger, Identity()),
    required("tenant", Name),
    required("name", Name),
    required("value", JSON),
    required("sent_at", Moment),
    Column("consumed_at", Moment),
    Column("types", Text),
    Column("refusal", Text),  # why a wait set it aside
    index("signal_unread", _TASK, "name", "position", where="consumed_at IS NULL"),
)

artifact = table(
    "artifact",
    required("task_id", Uuid, primary_key=True),
    required("name", Name, primary_key=True),
    required("tenant", Name),
    required("attempt", Integer),
    required("size", BigInteger),
    required("sha256", Text),
    required("is_text", Boolean),
    Column("data", LargeBinary),
    Column("payload_ref", Text),  # in place of `data`, when the payload store holds it
    required("stored_at", Moment),
)
