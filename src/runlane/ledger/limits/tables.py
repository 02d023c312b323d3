"""Budgets, tenants' policies, the buckets that meter rates, named limits and pauses."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Numeric, Text, Uuid
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import ARRAY, INT8MULTIRANGE, JSONB, NUMMULTIRANGE

from runlane.ledger.metadata import Moment, Name, index, required, table

budget = table(
    "budget",
    required("task_id", Uuid, primary_key=True),  # the task that was given it
    required("tenant", Name),
    required("granted", JSONB),  # the limits as first given, which is also the size of a top-up
    required("limits", JSONB),  # a measure that is absent is unlimited
    required("tokens", Numeric, default="0"),
    required("tool_calls", Numeric, default="0"),
    required("cost", Numeric, default="0"),
    required("asks", Boolean),
    required("top_ups", ARRAY(Uuid), default="{}"),  # the approvals already used
    Column("overdrawn_to", JSONB),  # how far model calls, which are charged after the fact, took it past its limits
)

tenant_policy = table(
    "tenant_policy",
    required("tenant", Name, primary_key=True),
    Column("enqueues_per_second", Double),
    Column("session_enqueues_per_second", Double),
    Column("max_backlog", Integer),
    Column("max_running", Integer),
    Column("pause_after_failures", Integer),
    Column("on_failure", Name),
    Column("session_budget", JSONB),
)

bucket = table(
    "bucket",
    required("tenant", Name, primary_key=True),
    required("kind", Name, primary_key=True),
    required("name", Name, primary_key=True),
    required("draws", BigInteger, default="0", primary_key=True, autoincrement=False),  # see `bucket_of`
    required("debt", Double, default="0"),  # units drawn that the rate has not yet paid back
    required("drawn_at", Moment),
    Column("writers", INT8MULTIRANGE),  # see backlog.sql
)

named_limit = table(
    "named_limit",  # as the code last declared it
    required("name", Name, primary_key=True),
    Column("concurrency", Integer),
    Column("rate", Double),
    required("per", Double),
    required("across_tenants", Boolean),
    Column("overlap", Name),
    Column("debounce", Double),
    Column("max_debounce", Double),
)

limit_change = table(
    "limit_change",  # an operator's numbers, which no declaration replaces
    required("name", Name, primary_key=True),
    required("tenant", Name, primary_key=True),  # empty for all
    Column("concurrency", Integer),
    Column("rate", Double),
)

limit_line = table(
    "limit_line",  # one key of a limit, while it is in use
    required("id", Uuid, primary_key=True),  # a hash of the name, the tenant and the key
    required("name", Name),
    required("tenant", Name),  # empty across tenants
    required("debt", Double),
    required("drawn_at", Moment),
    Column("newest", BigInteger),  # tasks with a lower ticket have been dropped or replaced
    Column("newest_at", Moment),
    Column("burst_began", Moment),  # when the first came of the tasks that a debounce is gathering
    # See lines.sql.
    required("version", BigInteger, default="0", primary_key=True, autoincrement=False),
    required("first_look", BigInteger, default="0"),
    required("waiting", NUMMULTIRANGE, default="{}"),
    required("called", NUMMULTIRANGE, default="{(,)}"),
    required("held", NUMMULTIRANGE, default="{(,)}"),
)

limit_look = table(
    "limit_look",  # a time at which a line may be able to move
    required("line", Uuid, primary_key=True),
    Column("id", BigInteger, primary_key=True, autoincrement=False, server_default=sql("nextval('runlane.ticket')")),
    required("due_at", Moment),
    Column("ticket", BigInteger),  # drawn as a task that had the key ended, so tasks with a lower one overlapped it
    index("limit_look_due", "due_at"),
)

_PRESENT = "nullif(state, 'away')"  # spelt so that no plan but the listing's can choose its index

permit = table(
    "permit",
    required("task_id", Uuid, primary_key=True),
    required("call", Name, primary_key=True),  # the step, or empty for the task itself
    required("line", Uuid, primary_key=True),
    required("name", Name),
    required("tenant", Name),
    Column("key", Text),
    required("state", Name),  # see lines.sql
    required("cost", Double),
    required("place", Numeric),
    required("ticket", BigInteger),
    required("whole", Boolean),  # it is held until the task ends
    Column("not_before", Moment),
    Column("called_until", Moment),
    Column("paid_in", Text),  # the try that its cost was drawn for. Null until it has first been held
    index("permit_line", sql("uuid_hash_extended(line, 0)"), "state", "place"),
    index("permit_listed", "name", sql(_PRESENT), "tenant", where=f"{_PRESENT} IS NOT NULL"),
)

pause = table(
    "pause",  # an empty tenant, queue or name is any
    required("tenant", Name, primary_key=True),
    required("queue", Name, primary_key=True),
    required("name", Name, primary_key=True),
    required("by_operator", Boolean, primary_key=True),  # else by the tenant's own admin
    required("paused_at", Moment),
)
