"""Tasks and the outbox.

A plain task is at first only its outbox row, which costs a third of a `task_row` and an envelope. See views.sql.
The hot tables have no foreign keys: each would cost a lookup and a row lock for every task.
"""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Identity, Integer, Sequence, Text, Uuid
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from runlane.ledger.metadata import Moment, Name, index, metadata, required, table

Sequence("ticket", metadata=metadata)
Sequence("flush", metadata=metadata)  # see `enqueue_plain`

_NOT_RUNNING = "nullif(state, 'running') IS NOT NULL"  # see reading/pages.sql
# An index of numbers takes a third of the time of one of texts to write. Readers compare the texts too.
_HASHES = sql("hashtextextended(tenant, 0)"), sql("hashtextextended(name, 0)")
_LANE = "hashtextextended(queue, hashtextextended(tenant, hashtextextended(name, isolated::integer)))"

task_row = table(
    "task_row",
    required("id", Uuid, primary_key=True),
    required("tenant", Name),
    Column("session", Name),
    required("name", Name),
    Column("queue", Name),  # null: whichever queue its handler declares
    Column("key", Name),
    required("state", Name),
    required("priority", Integer),
    required("ticket", BigInteger),  # drawn anew each time that it joins its session's line
    Column("place", BigInteger),  # its ticket while in line, the session's floor while it holds that, else null
    required("attempt", Integer, default="0"),
    required("failures", Integer, default="0"),  # attempts that used up a retry
    required("losses", Integer, default="0"),  # attempts whose worker was lost
    Column("max_attempts", Integer),  # copied at the claim, since whoever recovers it may lack the handler
    required("isolated", Boolean, default="false"),  # suspected of killing workers, so it runs alone
    required("hold_on_failure", Boolean, default="false"),
    required("in_backlog", Boolean, default="false"),  # unused, but a user's view of every column depends on it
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
    Column("slot_facts", JSONB),  # for `ctx.slot`, which children inherit, and the schedule's own `policy`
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
    Column("leased_by", BigInteger),  # the transaction that claimed it
    # A run that is under way or has succeeded is kept here, and any other in `past_run`.
    Column("started_at", Moment),
    Column("final_fence", BigInteger),
    Column("final_worker", Name),
    Column("deleted_at", Moment),  # its contents are gone, and the row stays for its key, its slot and the audit
    Column("key_space", Uuid),  # for a child, what its idempotency keys are made from in place of its id
    Column("limited", Boolean),  # it has asked for a permit under a named limit
    Column("skewed", Boolean),  # the time in its id is not when it was made. See reading/sift.sql
    Column("counted_by", BigInteger),  # under a limit on its tenant's backlog, the transaction that added it
    # Unique, so the database itself refuses a second holder (promise 4).
    index("task_line", "tenant", "session", "place", unique=True, where="place IS NOT NULL"),
    index("task_key", "tenant", "key", unique=True, where="key IS NOT NULL"),
    index("task_slot", "schedule_id", "tenant", "scheduled_fire_time", unique=True, where="schedule_id IS NOT NULL"),
    # One condition, spelt so that no other statement's plan can choose them. See runs/leased.sql.
    index("task_leased", "leased_by", where="coalesce(fence, 0) > 0"),
    index("task_running", *_HASHES, "leased_by", where="coalesce(worker, '') <> ''"),
    index("task_due", "due_at", "ticket", where="due_at IS NOT NULL"),
    index("task_deadline", "deadline", where="deadline IS NOT NULL AND ended_at IS NULL"),
    index("task_children", "parent_id", where="parent_id IS NOT NULL"),
    index("task_backlog", _HASHES[0], "counted_by", where="counted_by IS NOT NULL AND ended_at IS NULL"),
    index("task_skewed", "tenant", "created_at", "id", where="skewed"),
    index("task_unusual", "state", "id", where="state NOT IN ('queued', 'running', 'succeeded')"),
    index("task_listed", "tenant", "state", "name", "id", where=_NOT_RUNNING),
    index("task_of_session", "tenant", "session", "state", "id", where=f"session IS NOT NULL AND {_NOT_RUNNING}"),
)


# Not the bare column, or a planner that takes the table for empty may meet a bound on it by reading the whole key.
_POSITION = sql("(position + 0)")

outbox = table(
    "outbox",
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
    Column("offered_by", BigInteger, nullable=False, server_default=sql("(pg_current_xact_id())::text::bigint")),
    # The rest of a task that has no `task_row` yet. Otherwise they are all null.
    Column("ticket", BigInteger),
    Column("chose_queue", Boolean),
    Column("args", JSON),
    Column("arg_types", Text),
    Column("created_by", Text),
    Column("traceparent", Text),
    Column("skewed", Boolean),
    index("outbox_arrivals", "offered_by"),
    index("outbox_skewed", "tenant", "offered_at", "task_id", where="skewed"),
    index("outbox_listed", *_HASHES, "task_id", where="chose_queue IS NOT NULL"),
    # A lane is the rows of one queue, tenant, name and `isolated`. Workers read only lanes that they can serve.
    index("outbox_lane", sql(_LANE), sql("priority DESC"), _POSITION),
    index("outbox_session", "tenant", "session", _POSITION, where="session IS NOT NULL"),
    index("outbox_isolated", "queue", "name", where="isolated"),
)
