"""Published events, who wants them, and callbacks."""

from sqlalchemy import JSON, BigInteger, Column, Identity, Index, LargeBinary, Text, Uuid
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from runlane.ledger.metadata import Moment, Name, index, required, table

event = table(
    "event",
    required("id", Uuid, primary_key=True),
    required("position", BigInteger, Identity()),
    required("tenant", Name),
    required("name", Name),
    Column("key", Name),
    Column("data", JSON),  # null once erased
    Column("terms", ARRAY(BigInteger)),  # see `terms_of`
    required("started", JSONB),  # the id of each subscriber's task, by its name
    Column("published_by", Text),
    Column("task_id", Uuid),  # that published it
    required("published_at", Moment),
    required("committed_by", Moment),  # infinity from an application's transaction, until `deliver` has seen it
    index("event_key", "tenant", "name", "key", unique=True, where="key IS NOT NULL"),
    index("event_recent", "tenant", "name", "committed_by", where="committed_by IS NOT NULL"),  # see common.sql
    index("event_publisher", "task_id", where="task_id IS NOT NULL"),
    Index("event_terms", "terms", postgresql_using="gin", postgresql_with={"fastupdate": "off"}),
)

subscription = table(
    "subscription",
    required("event", Name, primary_key=True),
    required("task", Name, primary_key=True),
    Column("doubted_at", Moment),  # since when only workers that lack it have spoken
)

# The numbers are hashes. One that collides only costs a task a look.
listener = table(
    "listener",
    required("task_id", Uuid, primary_key=True),
    required("topic", BigInteger, primary_key=True, autoincrement=False),  # the tenant and the event's name
    required("match", BigInteger, primary_key=True, autoincrement=False),
    required("shape", BigInteger),  # of `fields`
    required("fields", ARRAY(Text)),
    index("listener_match", sql("(topic + 0)"), "shape", sql("(match + 0)")),
)

nudge = table(
    "nudge",
    required("kind", Name, primary_key=True),  # event or task
    required("at", Moment, primary_key=True),
    required("id", Uuid, primary_key=True),
)

callback = table(
    "callback",
    required("id", Uuid, primary_key=True),
    required("task_id", Uuid),
    required("tenant", Name),
    required("name", Name),
    required("url", Text),  # a secret, which only the task's own replay reads
    required("digest", LargeBinary),  # of the URL's token
    Column("value_schema", JSON),
    Column("expires_at", Moment),
    Column("signal_id", Uuid),  # of its latest call
    index("callback_token", "digest", unique=True),
    index("callback_task", "task_id"),
)
