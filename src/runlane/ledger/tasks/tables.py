"""Tasks and the outbox.

The hot tables have no foreign keys: each would cost a lookup and a row lock for every task.
"""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Identity, Index, Integer, Sequence, Table, Text, Uuid
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from runlane.ledger.metadata import Moment, Name, metadata, required

Sequence("ticket", metadata=metadata)

_NOT_RUNNING = "nullif(state, 'running') IS NOT NULL"  # see reading/pages.sql

task = Table(
    "task",
    metadata,
    required("id", Uuid, primary_key=True),
    required("tenant", Name),
    Column("session", Name),
    required("name", Name),
    Column("queue", Name),  # null: whichever queue its handler declares
    Column("key", Name),
    required("state", Name),
    required("priority", Integer),
    required("ticket", BigInteger),  # drawn anew each time that it joins its session's line
    Column("place", BigInteger),  # its ticket while in line, 0 while it holds the session, else null
    required("attempt", Integer, default="0"),
    required("failures", Integer, default="0"),  # attempts that used up a retry
    required("losses", Integer, default="0"),  # attempts whose worker was lost
    Column("max_attempts", Integer),  # copied at the claim, since whoever recovers it may lack the handler
    required("isolated", Boolean, default="false"),  # suspected of killing workers, so it runs alone
    required("hold_on_failure", Boolean, default="false"),
    required("in_backlog", Boolean, default="false"),  # counts towards its tenant's backlog limit
    Column("fence", BigInteger),
    Column("worker", Name),
    Column("lease_until", Moment),  # in no index, so that a renewal writes to none
    Column("timeout_at", Moment),
    Column("due_at", Moment),  # when a timer next moves it
    Column("deadline", Moment),
    required("created_at", Moment),
    required("joined_at", Moment),  # the start of the transaction that drew its ticket
    Column("ended_at", Moment),
    Column("created_by", Text),
    Column("parent_id", Uuid),
    Column("goal_id", Uuid),  # of the goal that started it, or an ancestor of it
    Column("budgets", ARRAY(Uuid)),  # every budget that covers it: its own and its ancestors'
    Column("charged_session", Name),  # for a child, the session whose budget covers it
    Column("schedule_id", Name),
    Column("scheduled_fire_time", Moment),
    Column("traceparent", Text),
    Column("retry_request", Uuid),  # of its latest retry by hand, which is harmless if it is sent again
    required("args", JSON),  # json, not jsonb, keeps key order and the spelling of numbers
    Column("result", JSON),
    Column("error", Text),
    Column("arg_types", Text),  # what restores the Python values, if they are not plain JSON
    Column("result_types", Text),
    Column("restarts", Integer),  # how often it has begun again with an empty journal
    Column("deferrals", Integer),  # failures that said when to come back, and so used up no retry
    Column("has_cleanup", Boolean),  # its handler used the context as it was last unwound, or may have
    Column("ending", JSONB),  # from the start of its clean-up: the state, error and deadline that it ends with
    Column("overspent", Uuid),  # the budget that it failed for want of
    # Unique, so the database itself refuses a second holder (promise 4).
    Index("task_line", "tenant", "session", "place", unique=True, postgresql_where=sql("place IS NOT NULL")),
    Index("task_key", "tenant", "key", unique=True, postgresql_where=sql("key IS NOT NULL")),
    Index(
        "task_slot", "schedule_id", "scheduled_fire_time", unique=True, postgresql_where=sql("schedule_id IS NOT NULL")
    ),
    Index("task_leased", "tenant", "name", postgresql_where=sql("worker IS NOT NULL")),
    Index("task_due", "due_at", "ticket", postgresql_where=sql("due_at IS NOT NULL")),
    Index("task_deadline", "deadline", postgresql_where=sql("deadline IS NOT NULL AND ended_at IS NULL")),
    Index("task_children", "parent_id", postgresql_where=sql("parent_id IS NOT NULL")),
    Index("task_backlog", "tenant", postgresql_where=sql("in_backlog AND ended_at IS NULL")),
    Index("task_unusual", "state", "id", postgresql_where=sql("state NOT IN ('queued', 'running', 'succeeded')")),
    Index("task_listed", "tenant", "state", "name", "id", postgresql_where=sql(_NOT_RUNNING)),
    Index(
        "task_of_session",
        "tenant",
        "session",
        "state",
        "id",
        postgresql_where=sql(f"session IS NOT NULL AND {_NOT_RUNNING}"),
    ),
)


outbox = Table(
    "outbox",
    metadata,
    required("task_id", Uuid, primary_key=True),
    # Part of the key, so that offering a task never waits for a worker that is taking an older offer.
    required("position", BigInteger, Identity(), primary_key=True),
    required("attempt", Integer),
    required("priority", Integer),
    required("isolated", Boolean),
    required("queue", Name),
    required("tenant", Name),
    required("name", Name),
    Column("session", Name),
    Column("offered_at", Moment, nullable=False, server_default=sql("clock_timestamp()")),
    Column("published_at", Moment),
    Column("deferred_until", Moment),  # set when a worker declines a published envelope
    # A lane is the rows of one queue, tenant, name and `isolated`. Workers read only lanes that they can serve.
    Index("outbox_lane", "queue", "tenant", "name", "isolated", sql("priority DESC"), "position"),
    Index("outbox_session", "tenant", "session", postgresql_where=sql("session IS NOT NULL")),
    Index("outbox_isolated", "queue", "name", postgresql_where=sql("isolated")),
)
