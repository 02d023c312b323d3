"""Goals, the tasks that serve them, and their evidence.

A turn adds a fixed number of rows, and reads only the newest of them, so a long goal costs the same at every turn.
"""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Identity, Integer, Text, Uuid
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from runlane.ledger.metadata import Moment, Name, index, required, table
from runlane.ledger.tasks.tables import task_row

goal = table(
    "goal",
    required("id", Uuid, primary_key=True),  # also the id of its first turn, whose budget so covers them all
    required("tenant", Name),
    required("session", Name),
    Column("owner", Text),
    required("status", Name),
    Column("reason", Text),  # why it is paused, or how it ended
    required("revision", BigInteger),
    required("title", Text),
    required("criteria", JSON),
    Column("evaluator", Name),
    Column("max_turns", Integer),
    Column("max_calls", Integer),
    required("cooldown", Double),
    required("max_idle_turns", Integer, default="5"),
    required("max_versions", Integer, default="32"),
    required("once", ARRAY(Text), default="{}"),
    required("repeatable", ARRAY(Text), default="{}"),
    required("task", Name),
    required("args", JSON),
    Column("queue", Name),
    required("priority", Integer),
    Column("deadline", Moment),
    Column("budgets", ARRAY(Uuid)),
    Column("plan", JSON),
    Column("planner", Name),
    Column("reasoner", Name),
    Column("max_adaptations", Integer),
    Column("schedule_id", Name),
    Column("scheduled_fire_time", Moment),
    required("turns", Integer, default="0"),  # that have begun
    required("calls", Integer, default="0"),
    Column("current_task", Uuid),  # its one unfinished turn or evaluation
    Column("last_turn", Uuid),
    required("asked", Boolean, default="false"),  # for completion, and the gate has yet to answer
    required("interrupted", Boolean, default="false"),  # the last turn ended with the loss of its worker
    required("failures", Integer, default="0"),  # turns in a row that failed, or whose evaluation did
    required("reevaluations", Integer, default="0"),  # of the last turn
    required("course", JSONB, default="{}"),  # see course.sql
    required("recheck", ARRAY(Text), default="{}"),
    required("created_at", Moment),
    Column("ended_at", Moment),
    # The conditions keep a lookup by id off these. See ledger/common.sql.
    index("goal_tenant", "tenant", "id", where="tenant IS NOT NULL"),
    index("goal_tenant_status", "tenant", "status", "id", where="tenant IS NOT NULL AND status IS NOT NULL"),
    index("goal_status", "status", "id", where="status IS NOT NULL"),
    index("goal_age", "ended_at", where="ended_at IS NOT NULL"),
    index("goal_failing", "tenant", "failures", where="status = 'active' AND failures > 0"),
    index("goal_deadline", "tenant", "deadline", where="status = 'active' AND deadline IS NOT NULL"),
    index("goal_given_up", "tenant", "ended_at", where="status IN ('conceded', 'exhausted')"),
    index(
        "goal_slot_live",
        "schedule_id",
        "tenant",
        "scheduled_fire_time",
        where="schedule_id IS NOT NULL AND ended_at IS NULL",
    ),
)

goal_task = table(
    "goal_task",
    required("task_id", Uuid, primary_key=True),
    required("goal_id", Uuid),
    required("position", BigInteger, Identity()),
    required("tenant", Name),
    required("role", Name),  # turn, evaluation, step or planner
    required("turn", Integer),
    required("inherits_args", Boolean),
    Column("revision", BigInteger),  # the goal's, when this task first ran
    Column("critique", JSON),
    Column("asked", JSON),  # for completion: in which attempt, and inside which step
    Column("concession", Text),
    Column("advice", JSON),  # of the decision point, with the attempt that asked it
    Column("failure_kind", Name),
    Column("choice", Text),  # the reasoner's, if the goal stalls with this task
    required("stands_in", Boolean, default="false"),  # an adaptation brought it in
    Column("follows", JSON),  # the tasks of the steps before it, by name
    Column("receipts", JSONB),  # of the tool calls of each agent that worked for it
    index("goal_task_goal", "goal_id", "role", where="goal_id IS NOT NULL"),
)

# Each effect that a task of a goal has come to. Its entry in the journal says what became of it.
goal_effect = table(
    "goal_effect",
    required("task_id", Uuid, primary_key=True),
    required("key", Name, primary_key=True),  # its idempotency key
    required("goal_id", Uuid),
    required("position", BigInteger, Identity()),
    required("tenant", Name),
    required("work_id", Uuid),  # the goal_task that its task is, or descends from
    required("step", Name),  # the entry's name
    required("occurrence", Integer),
    required("name", Name),  # its own, or its tool's
    required("digest", Name),  # of its goal, its name and its arguments. Empty if revision 0010 made it
    required("named_digest", Name),  # the same, by parameter and without times. After a ~, also without new ids
    Column("times", JSONB),  # those times, each as `runlane.follow_the_clock` reads it
    required("is_tool", Boolean),
    Column("fence", BigInteger),  # of the run that was let make it
    index("goal_effect_goal", "goal_id", "position"),
    index("goal_effect_digest", "digest"),
    index("goal_effect_named_digest", "named_digest"),
)

goal_event = table(
    "goal_event",
    required("goal_id", Uuid, primary_key=True),
    required("position", BigInteger, Identity(), primary_key=True),
    required("tenant", Name),
    required("kind", Name),
    required("turn", Integer),
    required("revision", BigInteger),
    required("at", Moment),
    required("details", JSONB),
    Column("request", Uuid),  # makes a repeat after a lost reply harmless
    index("goal_event_request", "goal_id", "request", where="request IS NOT NULL"),
)

goal_mark = table(
    "goal_mark",
    required("goal_id", Uuid, primary_key=True),
    required("criterion", Name, primary_key=True),
    required("evaluation", BigInteger, primary_key=True, autoincrement=False),  # its position in goal_task
    required("tenant", Name),
    required("task_id", Uuid),
    required("turn", Integer),
    required("revision", BigInteger),
    required("passed", Boolean),
    required("evidence", Text),
    required("marked_at", Moment),
)

goal_requirement = table(
    "goal_requirement",
    required("goal_id", Uuid, primary_key=True),
    required("key", Name, primary_key=True),
    required("tenant", Name),
    required("revision", BigInteger),
    required("slot", Name),
    required("fields", ARRAY(Text)),
)

goal_version = table(
    "goal_version",
    required("goal_id", Uuid, primary_key=True),
    required("slot", Name, primary_key=True),
    required("generation", Integer, primary_key=True, autoincrement=False),
    required("id", Uuid),
    required("tenant", Name),
    required("sha256", Text),
    required("content", Text),
    Column("task_id", Uuid),
    Column("account", Text),
    required("published_at", Moment),
    required("expires_at", Moment),
)

# A requirement's latest check. If it found nothing wrong, it is the binding.
goal_check = table(
    "goal_check",
    required("goal_id", Uuid, primary_key=True),
    required("key", Name, primary_key=True),
    required("tenant", Name),
    required("goal_revision", BigInteger),
    required("revision", BigInteger),
    required("version_id", Uuid),
    required("sha256", Text),
    required("missing", ARRAY(Text)),
    required("checked_at", Moment),
)

index("task_goal", task_row.c.goal_id, where="goal_id IS NOT NULL AND (ended_at IS NULL OR state = 'cancelled')")
