"""Every check of `audit` passes on a ledger that has seen much, and fails on rows bent to break it."""

from datetime import UTC, datetime, timedelta

import pytest

from runlane import Budget, NewTask
from runlane.decisions import Noul
from runlane.decisions.decision import outcomes
from runlane.ledger.audit import checks
from runlane.platform.features import parts
from runlane.routing import router
from runlane.scheduler.service import tick
from runlane.schemas.ids import new_id
from tests.decisions.tasks import MUTE, declare
from tests.goals.support import CRITERIA, REQUIRED, Run
from tests.support.lane import approval, approval_id, join, live, signal, sleep
from tests.support.reused import reused_url, url  # noqa: F401

# Tasks are named by their keys, as `:key`.
CORRUPTIONS = {
    "Every task that can run has an envelope": [
        "DELETE FROM outbox WHERE task_id = :queued",
        "UPDATE outbox SET attempt = 7 WHERE task_id = :queued",
        "UPDATE session SET paused_at = NULL",
    ],
    "No decision was made at a point that was off, and none in shadow changed a value": [
        "UPDATE decision_policy SET mode = 'off'",
        "UPDATE decision_policy SET mode = 'shadow'",
        "UPDATE decision SET mode = 'shadow'",
    ],
    "Every decision without an answer followed its failure semantics": [
        "UPDATE decision SET fallback = 'open', source = 'baseline', effective = baseline",
        "UPDATE decision SET source = 'provider'",
    ],
    "Every decision that a task applied was enforced, and applied by a run that held the task": [
        "UPDATE decision_outcome SET fence = -1",
        "UPDATE decision_outcome SET at = at - interval '1 h'",
        "UPDATE decision SET mode = 'shadow'",
    ],
    "No slot has two tasks": [
        "DROP INDEX task_slot; "
        "UPDATE task_row SET schedule_id = 'daily', scheduled_fire_time = now() WHERE id IN (:first, :second)"
    ],
    "Every schedule's task is the one that its slot records": [
        "DELETE FROM slot WHERE outcome = 'fired'",
        "UPDATE slot SET task_id = :queued WHERE outcome = 'fired'",
        "UPDATE slot SET fired_at = scheduled_fire_time - interval '1 s' WHERE outcome = 'fired'",
    ],
    "Every slot that did not fire has a reason or a pending approval": [
        "UPDATE slot SET missed_reason = NULL WHERE outcome = 'missed'",
        "UPDATE slot SET outcome = 'asking' WHERE outcome = 'missed'",
    ],
    "Every attempt has one run, and every success one result": [
        "UPDATE task_row SET started_at = NULL WHERE id = :second",
        "UPDATE past_run SET outcome = 'succeeded' WHERE task_id = :first",
        "UPDATE past_run SET ended_at = NULL WHERE task_id = :first",
        "UPDATE past_run SET attempt = 2 WHERE task_id = :first",
        "UPDATE task_row SET fence = NULL WHERE id = :running",
    ],
    "A session's tasks never interleave": [
        "UPDATE task_row SET started_at = (SELECT min(ended_at) FROM task_run WHERE task_id = :first) "
        "WHERE id = :second"
    ],
    "Tasks that joined a line together start in order": [
        "UPDATE task_row SET started_at = started_at - interval '1 h', ended_at = ended_at - interval '1 h' "
        "WHERE id = :second"
    ],
    "A task's runs never overlap": [
        "UPDATE past_run SET ended_at = now() WHERE task_id = :first",
        "UPDATE task_row SET final_fence = 0 WHERE id = :first",
    ],
    "No run wrote after its end": [
        "UPDATE step SET ended_at = now() WHERE task_id = :first",
        "UPDATE step SET attempt = 9 WHERE task_id = :first",
        "INSERT INTO artifact VALUES (:first, 'late', 'default', 1, 0, '', false, '', NULL, now())",
    ],
    "Only a run holds a lease, and a task that waits keeps its place": [
        "UPDATE task_row SET fence = 99, lease_until = now() WHERE id = :sleeping",
        "UPDATE task_row SET lease_until = NULL WHERE id = :running",
        "UPDATE task_row SET place = NULL WHERE id = :asking",
        "UPDATE task_row SET place = 0 WHERE id = :first",
        "UPDATE task_row SET ended_at = NULL WHERE id = :first",
    ],
    "Every task that waits has something to wake it": [
        "UPDATE task_row SET due_at = NULL WHERE id = :scheduled",
        "UPDATE task_row SET due_at = NULL WHERE id = :sleeping",
        "DELETE FROM step WHERE task_id = :sleeping",
        "UPDATE approval SET status = 'withdrawn' WHERE task_id = :asking",
        "INSERT INTO signal (task_id, id, tenant, name, value, sent_at) "
        "VALUES (:listening, gen_random_uuid(), 'default', 'go', '1', now())",
        "UPDATE task_row SET state = 'succeeded', ended_at = now() WHERE id = :child",
        "UPDATE task_row SET state = 'failed', ended_at = now() WHERE parent_id = :parent",
    ],
    "Every effect of unknown outcome waits for a person": [
        "UPDATE task_row SET state = 'dead_letter', ended_at = now() WHERE id = :doubtful",
        "UPDATE step SET status = 'done' WHERE task_id = :doubtful",
    ],
    "Every approval was decided by its rules": [
        "UPDATE approval SET status = 'approved' WHERE task_id = :asking",
        "UPDATE approval SET quorum = 1 WHERE task_id = :asking",
        "UPDATE approval SET barred = 'auditor' WHERE task_id = :asking",
        "UPDATE approval_answer SET by = 'intern'",
        "UPDATE approval_answer SET approved = false",
        "UPDATE task_row SET state = 'cancelled', ended_at = now() WHERE id = :asking",
    ],
    "Every approval that a live run waits for has a limit, and ends with that run": [
        "UPDATE approval SET expires_at = NULL WHERE task_id = :delegated",
        "UPDATE task_row SET state = 'needs_review' WHERE id = :delegated",
        "UPDATE task_row SET attempt = 2 WHERE id = :delegated",
    ],
    "No budget is overdrawn": ["UPDATE budget SET tokens = tokens + 1"],
    "No goal completed past its gate": [
        "UPDATE goal SET status = 'completed' WHERE status = 'active'",
        "UPDATE goal SET revision = 2",
        "UPDATE goal_mark SET passed = false",
        "UPDATE goal_mark SET revision = 0",
        "DELETE FROM goal_mark",
        "DELETE FROM goal_check",
        "UPDATE goal_requirement SET revision = 2",
        "UPDATE goal_check SET goal_revision = 0",
        "UPDATE goal_check SET checked_at = now()",
        "UPDATE goal_version SET content = '{}'",
        "UPDATE goal_version SET expires_at = published_at",
        "UPDATE goal_version SET generation = 2",
        "UPDATE goal_requirement SET fields = '{tax}'",
        """UPDATE goal_event SET details = jsonb_set(details, '{caller,lease_until}', '"2020-01-01"')""",
        "INSERT INTO past_run SELECT task_id, attempt, id, tenant, ticket, worker, started_at, ended_at, 'lost' "
        "FROM task_run WHERE task_id IN (SELECT task_id FROM goal_mark)",
        "UPDATE task_row SET goal_id = (SELECT goal_id FROM goal_mark) WHERE id = :doubtful",
    ],
    "Every active goal has one next turn, and no turn ran twice": [
        "UPDATE goal SET current_task = NULL",
        "UPDATE task_row SET ended_at = now() WHERE goal_id IS NOT NULL",
        "UPDATE goal_task SET role = 'turn'",
    ],
    "Every receipt was written by a live run, and its use charged once": [
        "UPDATE step SET value = '{}' WHERE kind = 'spend'",
        "INSERT INTO step (task_id, kind, name, occurrence, tenant, attempt, status, started_at, value) "
        "SELECT task_id, kind, name, 2, tenant, attempt, status, started_at, value FROM step WHERE kind = 'spend'",
        "UPDATE task_row SET fence = NULL, ended_at = started_at WHERE id = :routed",
        "DELETE FROM receipt",
    ],
}


def routed_call():
    facts = {"id": new_id(), "tenant": "default", "route": "chat", "status": "answered", "attempt": 1}
    charge = {"name": "route chat", "occurrence": 1, "amounts": {"tokens": 3, "receipt": facts["id"]}}
    entry = {"revision": 1, "conversation": "", "message": "", "unknown_cost": True, "standing": {}, "charge": charge}
    return entry | {"starts": False, "record": facts | {"input_tokens": 2, "output_tokens": 1}}


@pytest.fixture
def history(sql, client, lane):
    def start(key, **options):
        return lane.deliver(client.enqueue("job", key=key, **options).id, 1)

    client.enqueue_many(NewTask("job", session="done", key=key) for key in ("first", "second"))
    [run] = lane.claim()
    lane.store(run, "load")
    lane.settle(run, "failed")
    lane.drain()
    client.pause("paused")
    start("parked", session="paused")
    lane.spend(start("running", budget=Budget(tokens=10)), "call", tokens=10)
    lane.run(router.store_receipt(start("routed"), routed_call()))
    lane.look(start("delegated"), live(approval(expires=100)))
    lane.suspend(start("sleeping"), sleep(100))
    lane.suspend(start("listening"), signal())
    lane.suspend(start("asking", session="held"), wait := approval(approvers=["auditor", "finance-lead"], quorum=2))
    client.approve(approval_id(wait), by="auditor")
    lane.intend(run := start("doubtful"), "pay")
    lane.settle(run, "failed")
    declare(client, MUTE, on_error="closed")
    run, made = start("deciding"), client.decide("p", Noul("Is it safe?"), {}, baseline=True)
    sql("UPDATE runlane.decision SET task_id = %s", run.task_id)
    lane.settle(run, decided=outcomes([made]))
    run = start("parent")
    lane.suspend(run, join([lane.spawn(run, key, key=key) for key in ("child", "sibling")], need=1))
    proved = client.create_goal("Proved", "job", criteria=CRITERIA, evaluator="job", requirements=REQUIRED)
    Run(lane, lane.deliver(proved.id, 1)).prove().complete().settle()
    (judge := Run(lane, lane.deliver(client.goal(proved.id).task_id, 1))).mark()
    judge.settle()
    client.create_goal("Under way", "job")
    client.enqueue_many([NewTask("job", key="queued"), NewTask("job", key="scheduled", run_at=100)])
    client.set_schedule("hourly", "report", every="1h", start=datetime.now(UTC) - timedelta(minutes=150), catch_up=True)
    lane.run(tick())
    return {task.key: task.id for task in client.tasks() if task.key}


def test_every_check_fails_on_rows_that_break_it(sql, history):
    assert set(CORRUPTIONS) == {check for _, check in checks(parts("audit"))}
    sql("SET search_path = runlane; SET session_replication_role = replica")
    unnoticed = []
    for (_, check), statement in checks(parts("audit")).items():
        violations = f"SELECT count(*) FROM ({statement.replace('%%', '%')}) found"
        assert sql(violations) == [(0,)], check
        for corruption in CORRUPTIONS[check]:
            bent = corruption
            for key, task_id in history.items():
                bent = bent.replace(f":{key}", f"'{task_id}'")
            sql(f"BEGIN; {bent}")
            if sql(violations) == [(0,)]:
                unnoticed.append(corruption)
            sql("ROLLBACK")
    assert unnoticed == []


@pytest.mark.breaks_the_ledger
def test_a_finding_counts_every_violation_and_names_a_few(client, sql):
    ids = client.enqueue_many(NewTask("job", key=f"k{n}") for n in range(8))
    sql("DELETE FROM runlane.outbox")
    [finding] = [finding for finding in client.audit() if finding.violations]
    assert (finding.promise, finding.violations, len(finding.examples)) == (1, 8, 5)
    assert set(finding.examples) < set(ids)
