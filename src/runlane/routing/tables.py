"""Models and routes as last applied, how each model has been faring, and the receipts of routed calls."""

from sqlalchemy import BigInteger, Boolean, Column, Identity, Index, Integer, Text, Uuid, text
from sqlalchemy.dialects.postgresql import ARRAY, JSON, JSONB

from runlane.ledger.metadata import Moment, Name, index, required, table

model = table(
    "model",
    required("id", Name, primary_key=True),
    required("spec", JSON),
)

# A removed route keeps its row, so that a later one of that name never repeats a version.
route = table(
    "route",
    required("id", Name, primary_key=True),
    required("version", Integer),
    Column("spec", JSON),
    required("models", ARRAY(Text)),
)

# Only for a model that has failed since it last answered. It is advice, so all tenants may share it.
cooldown = table(
    "cooldown",
    required("model", Name, primary_key=True),
    required("failures", Integer),
    required("until", Moment),
    Column("asked_until", Moment),  # by Retry-After
)

receipt = table(
    "receipt",
    required("id", Uuid, primary_key=True),
    required("position", BigInteger, Identity()),
    required("revision", Integer),  # of this receipt, so that a write that is sent twice charges once
    required("tenant", Name),
    Column("task_id", Uuid),
    required("route", Name),
    required("conversation", Name),  # a digest of the tenant, the route, and the session or else the task
    required("message", Name),  # a digest of that and the turn's user message
    required("answered", Boolean),
    required("unknown_cost", Boolean),
    required("record", JSONB),
    required("standing", JSONB),  # where its turn stands after it
    Column("rating", JSONB),
    required("started_at", Moment),
    Column("ended_at", Moment),
    Column("stored", ARRAY(Text)),  # digests of the tenant and the ids of what a provider keeps of the answer
    Column("answer", Name),  # with no session or task, a digest of what the next request will repeat
    index("receipt_answer", "answer", "position", where="answer IS NOT NULL"),
    index("receipt_task", "task_id", "position"),
    index("receipt_message", "message", "position"),
    # The conditions keep other lookups off these. See ledger/common.sql.
    index("receipt_conversation", "conversation", "position", where="answered AND conversation IS NOT NULL"),
    index("receipt_tenant", "tenant", "started_at", "id", where="tenant IS NOT NULL"),
    index("receipt_tenant_route", "tenant", "route", "started_at", "id", where="route IS NOT NULL"),
    index("receipt_age", "started_at"),
    Index(
        "receipt_stored",
        "stored",
        postgresql_using="gin",
        postgresql_with={"fastupdate": "off"},
        postgresql_where=text("stored IS NOT NULL"),
    ),
)

# A model call that is under way, and what it is charged if its run ends first.
open_call = table(
    "open_call",
    required("task_id", Uuid, primary_key=True),
    required("id", Uuid, primary_key=True),
    required("charge", JSONB),
    required("budgets", ARRAY(Text)),  # the keys of those that cover it
    Column("reserved", JSONB),  # the most that it may use. The gateway's has a lease, `until`
)
