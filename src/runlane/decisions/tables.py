"""Decision points' policies, the records that decisions leave, and what became of each."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, Text, Uuid

from runlane.ledger.metadata import Moment, Name, index, required, table

# Every version is kept, since records name theirs.
decision_policy = table(
    "decision_policy",
    required("point", Name, primary_key=True),
    required("version", Integer, primary_key=True, autoincrement=False),
    required("revision", BigInteger),  # of all the policies together: it rises with each `apply` that changes one
    required("mode", Name),
    Column("policy", JSON),  # null for the version that removed the point
    required("applied_at", Moment),
    index("decision_policy_revision", "revision"),
)

# The columns are the fields of `DecisionRecord`.
decision = table(
    "decision",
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
    Column("inverted", Boolean),
    # The conditions keep a lookup by id or task off these. See ledger/common.sql.
    index("decision_age", "at", "id", where="at IS NOT NULL"),
    index("decision_point", "point", "at", "id", where="point IS NOT NULL"),
    index("decision_tenant", "tenant", "at", "id", where="tenant IS NOT NULL"),
    index("decision_tenant_point", "tenant", "point", "at", "id", where="tenant IS NOT NULL AND point IS NOT NULL"),
    index("decision_task", "task_id", where="task_id IS NOT NULL"),
)

# A record with no row here is pending.
decision_outcome = table(
    "decision_outcome",
    required("decision_id", Uuid, primary_key=True),
    required("outcome", Name),
    required("at", Moment),
    Column("task_id", Uuid),  # with `fence`, the run that wrote it
    Column("fence", BigInteger),
    required("flagged", Boolean),
    Column("cleared_at", Moment),  # when a person had looked at the flag
    Column("cleared_by", Text),
    index("decision_outcome_age", "at"),
    index("decision_outcome_flag", "at", where="flagged AND cleared_at IS NULL"),
)

# The opt-in dataset: the only place that holds inputs. A row whose state is null is there for its question's wording.
decision_example = table(
    "decision_example",
    required("decision_id", Uuid, primary_key=True),
    required("point", Name),
    required("tenant", Name),
    required("question", JSON),
    required("state", JSON),
    required("at", Moment),
    index("decision_example_age", "at"),
)

# The right answer to a decision, as a person gave it.
decision_label = table(
    "decision_label",
    required("decision_id", Uuid, primary_key=True),
    required("point", Name),
    required("tenant", Name),
    required("label", JSON),
    required("labelled_by", Text),
    required("at", Moment),
    index("decision_label_point", "point", "at"),
)

# Shadow questions that were not evaluated. Each write adds rows, so that processes never wait for each other.
decision_drop = table(
    "decision_drop",
    required("id", Uuid, primary_key=True),
    required("point", Name),
    required("policy_version", Integer),
    required("tenant", Name),
    required("count", BigInteger),
    required("at", Moment),
    index("decision_drop_age", "at"),
)
