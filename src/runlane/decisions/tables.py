"""Decision points' policies, the records that decisions leave, and what became of each."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, Table, Text, Uuid
from sqlalchemy import text as sql

from runlane.ledger.metadata import Moment, Name, metadata, required

# Every version is kept, since records name theirs.
decision_policy = Table(
    "decision_policy",
    metadata,
    required("point", Name, primary_key=True),
    required("version", Integer, primary_key=True, autoincrement=False),
    required("revision", BigInteger),  # of all the policies together: it rises with each `apply` that changes one
    required("mode", Name),
    Column("policy", JSON),  # null for the version that removed the point
    required("applied_at", Moment),
    Index("decision_policy_revision", "revision"),
)

# The columns are the fields of `DecisionRecord`.
decision = Table(
    "decision",
    metadata,
    required("id", Uuid, primary_key=True),
    required("request_id", Uuid),
    required("at", Moment),
    required("point", Name),
    required("policy_version", Integer),
    required("mode", Name),
    required("tenant", Name),
    Column("session", Name),
    Column("task_id", Uuid),
    Column("trace_id", Text),
    Column("risk", Name),
    required("question", Name),
    required("question_type", Name),
    required("question_version", Name),
    required("options", JSON),
    Column("input_digest", Text),
    Column("baseline", JSON),
    Column("suggestion", JSON),
    Column("effective", JSON),
    Column("enforced", JSON),
    Column("fallback", Name),
    required("source", Name),
    required("status", Name),
    Column("reason", Name),
    Column("detail", Text),
    Column("probabilities", JSON),
    Column("raw_probabilities", JSON),
    Column("confidence", Double),
    required("threshold", Double),
    required("provider", Name),
    Column("model", Text),
    required("cached", Boolean),
    required("latency_ms", Double),
    Index("decision_age", "at", "id"),
    Index("decision_point", "point", "at", "id"),
    Index("decision_tenant", "tenant", "at", "id"),
    Index("decision_tenant_point", "tenant", "point", "at", "id"),
    Index("decision_task", "task_id", postgresql_where=sql("task_id IS NOT NULL")),
)

# A record with no row here is pending.
decision_outcome = Table(
    "decision_outcome",
    metadata,
    required("decision_id", Uuid, primary_key=True),
    required("outcome", Name),
    required("at", Moment),
    Column("task_id", Uuid),  # with `fence`, the run that wrote it
    Column("fence", BigInteger),
    required("flagged", Boolean),
    Column("cleared_at", Moment),  # when a person had looked at the flag
    Column("cleared_by", Text),
    Index("decision_outcome_age", "at"),
    Index("decision_outcome_flag", "at", postgresql_where=sql("flagged AND cleared_at IS NULL")),
)

# The opt-in dataset: the only place that holds inputs.
decision_example = Table(
    "decision_example",
    metadata,
    required("decision_id", Uuid, primary_key=True),
    required("point", Name),
    required("tenant", Name),
    required("question", JSON),
    required("state", JSON),
    required("at", Moment),
    Index("decision_example_age", "at"),
)

# Shadow questions that were not evaluated. Each write adds rows, so that processes never wait for each other.
decision_drop = Table(
    "decision_drop",
    metadata,
    required("id", Uuid, primary_key=True),
    required("point", Name),
    required("policy_version", Integer),
    required("tenant", Name),
    required("count", BigInteger),
    required("at", Moment),
    Index("decision_drop_age", "at"),
)
