"""The features' lookups keep to their own indexes after a vacuum has found their tables empty. Buffers are counted."""

from contextlib import suppress

import pytest

from runlane import NewTask, NotFound
from runlane.ledger.access import Scope
from runlane.ledger.ops import call, select
from runlane.platform.client import tasks as task_ops
from runlane.schemas.ids import new_id
from runlane.schemas.values import to_json
from tests.ledger.test_plans import DEPTH, Meter, keep_autovacuum_away, mislead_the_planner

pytestmark = [pytest.mark.slow, pytest.mark.feature, pytest.mark.breaks_the_ledger]

_TABLES = [f"runlane.{name}" for name in ("goal", "goal_task", "receipt", "decision", "step")]
# Row 0 is that of the run, which is its goal's evaluation.
_PAST = """
SET LOCAL session_replication_role = replica;
WITH past AS (
    SELECT CASE WHEN n = 0 THEN '{task}' ELSE md5(n::text)::uuid END AS id, n FROM generate_series({first}, {last}) n
), goals AS (
    INSERT INTO runlane.goal (
        id, tenant, session, status, revision, title, criteria, cooldown, task, args, priority, created_at)
    SELECT id, 'default', id, 'active', 1, '', '{{"met": ""}}', 0, 'job', '{{}}', 0, now() FROM past
), goal_tasks AS (
    INSERT INTO runlane.goal_task (task_id, goal_id, tenant, role, turn, inherits_args, revision)
    SELECT id, '{task}', 'default', 'evaluation', n, false, 1 FROM past
), receipts AS (
    INSERT INTO runlane.receipt (
        id, revision, tenant, task_id, route, conversation, message, answered, unknown_cost, record, standing,
        started_at)
    SELECT id, 1, 'default', id, 'chat', n, n, true, false, '{{}}', '{{}}', now() FROM past
), decisions AS (
    INSERT INTO runlane.decision (
        id, request_id, at, point, policy_version, mode, tenant, task_id, question, question_type, question_version,
        options, source, status, threshold, provider, cached, latency_ms)
    SELECT id, id, now(), 'guard', 1, 'shadow', 'default', id, '', '', '', '[]', '', '', 0, '', false, 0 FROM past
)
INSERT INTO runlane.step (task_id, kind, name, occurrence, tenant, attempt, status, started_at)
SELECT id, kind, n, 1, 'default', 1, 'done', now() FROM past, unnest(ARRAY['history', 'mcp']) kind;
SELECT pg_stat_force_next_flush()
"""


def lookups(run):
    from runlane.agents import history
    from runlane.decisions import reads as decisions
    from runlane.goals import queries as goals
    from runlane.routing import operations as receipts

    own, absent, access = run.task_id, new_id(), goals.run_access(run._replace(goal_id=run.task_id))
    route = {"of_route": "chat", "original": None, "of_task": None, "of_step": None, "continues": True}
    record = {"id": new_id(), "tenant": "default", "route": "chat", "status": "failed", "previous": {"stage": "a"}}
    receipt = {
        "record": record,
        "revision": 1,
        "conversation": "",
        "message": "",
        "unknown_cost": False,
        "standing": {},
    }
    return {
        "read a goal": goals.goal(absent),
        "lock a goal": access.call("locked_goal"),
        "keep a goal's receipts": access.call("keep_goal_receipts", agent="writer", kept="[]"),
        "mark a criterion": access.mark("met", True, ""),
        "look for a slot's goal": select("SELECT * FROM runlane.live_work('default', 'nightly')"),
        "read a receipt": receipts.receipt(Scope(), absent),
        "look at a route": call("look_at_route", **route, of_conversation="0", of_message="0", message_before="0"),
        "rate a stage": call(
            "store_receipt", of_task=None, run=None, entry=to_json(receipt | {"rates": "0"}), step=None
        ),
        "read a decision": decisions.records({"id": absent}, 1),
        "read a task's decisions": decisions.records({"task_id": absent}, 100),
        "label a decision": call("label_decision", wanted=absent, answer="true", person="ada"),
        "read a conversation": select(history._TURNS, tenant="default", task=absent, conversation="0", turns=9),
        "note an MCP server": call("note_mcp_instance", of_task=own, run=run.fence, holder="0", instance=absent),
    }


@pytest.mark.parametrize("shortest", ["key", "other indexes"])
def test_a_lookup_keeps_to_its_own_index(lane, sql, shortest):
    def costs():
        measuring = Meter(lane)
        for what, operation in lookups(run).items():
            with measuring(what), suppress(NotFound):
                lane.run(operation)
        return measuring.costs

    keep_autovacuum_away(sql)
    lane.run(task_ops.enqueue_many(Scope(), [NewTask("job")]))
    [run] = lane.claim()
    sql("UPDATE runlane.task_row SET goal_id = id; INSERT INTO runlane.route VALUES ('chat', 1, '{}', '{}')")
    sql(pile := _PAST.format(task=run.task_id, first=1, last=DEPTH))
    mislead_the_planner(sql, _TABLES, shortest)
    sql(_PAST.format(task=run.task_id, first=0, last=0))
    costs()  # which makes the plans
    sql(pile)
    costs()
    misled = costs()
    sql(f"ANALYZE {', '.join(_TABLES)}; SELECT pg_stat_force_next_flush()")
    costs()
    grown = [
        f"{what}: {misled[what]}, against {cost} with true statistics"
        for what, cost in costs().items()
        # A scan by an index's later column counts no more rows, so only the buffers show it.
        if misled[what]["rows"] > min(cost["rows"] + 20, 50) or misled[what]["buffers"] > 1.5 * cost["buffers"] + 6
    ]
    assert not grown, "\n".join(grown)
