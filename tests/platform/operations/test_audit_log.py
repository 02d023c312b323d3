"""Who changed what."""

import getpass
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from runlane import Client, Conflict
from runlane.ledger.applying import applying
from tests.platform.operations.support import running, whole_ledger
from tests.server import world
from tests.support.lane import approval, approval_id

PRIVATE = "private-words"


def test_each_change_has_one_entry_by_id_and_never_by_value(client, lane, url, apply):
    seen = []

    def logs(*expected):
        new = client.audit_log()[::-1][len(seen) :]
        assert [(it.action, it.subject) for it in new] == list(expected)
        seen.extend(new)
        return new and new[-1]

    task = (claim := running(client, lane, tenant="acme", session="s")).task_id
    lane.suspend(claim, wait := approval())
    client.signal(task, "go")
    with pytest.raises(Conflict):
        client.retry(task)
    logs()
    with Client(url, actor="deploy-bot") as named:
        named.signal(task, "go", PRIVATE)
    assert logs(("task.signal", task)).actor == "deploy-bot"
    client.approve(approval_id(wait), by="finance-lead", note=PRIVATE)
    assert logs(("approval.approve", approval_id(wait))).actor == "finance-lead"
    lane.intend(claim := lane.claim()[0], "pay")
    lane.fail(claim)
    behind = client.enqueue("job", tenant="acme", session="s").id
    client.cancel(task, clean_up=False), client.cancel_many(tenant="acme")
    assert logs(("task.cancel", task), ("task.cancel", behind)).actor == getpass.getuser()
    assert len(client.retry_many(state="cancelled").refused) == 2
    client.review_many(tenant="acme", happened=True, result=PRIVATE, by="auditor")
    client.delete(behind), client.retry(task)
    logs(("task.review.happened", task), ("task.delete", behind), ("task.retry", task))
    client.pause("s", tenant="acme"), client.resume("s", tenant="acme")
    logs(("session.pause", "s"), ("session.resume", "s"))

    now = datetime.now(UTC)
    client.set_schedule("daily", "job", {"text": PRIVATE}, every="1h", tenant="acme")
    client.backfill("daily", now - timedelta(hours=3), now, dry_run=True)
    client.backfill("daily", now - timedelta(hours=3), now)
    for verb in (verbs := ("trigger", "pause", "resume", "remove")):
        getattr(client, f"{verb}_schedule")("daily")
    logs(*((f"schedule.{verb}", "daily") for verb in ("set", "backfill", *verbs)))
    token = client.create_token("ci", tenant="acme", role="viewer")
    client.revoke_token(token.token), client.revoke_token(token.id)
    client.set_role("ci", "admin", tenant="acme"), client.remove_account("ci", tenant="acme")
    logs(("token.create", token.id), ("token.revoke", token.id), ("account.set_role", "ci"), ("account.remove", "ci"))
    assert {it.tenant for it in seen} == {"acme"}
    for options in ({"dry_run": True}, {}, {}):
        apply(client, options, retention="7d")
    assert logs(("apply", "7d")).tenant == "runlane"
    lane.run(applying.set_name("prod")), lane.run(applying.set_name("prod"))
    logs(("ledger.name", "prod"))

    log = whole_ledger(url)["audit_entry"]
    assert PRIVATE not in log and token.token not in log
    assert client.audit_log(action="task", actor="auditor") == client.audit_log(action="task.review") != []
    assert client.audit_log(subject="s", before=seen[-1].id, until=now, limit=1)[0].action == "session.resume"


@pytest.mark.feature
def test_goals_and_decisions_are_logged_but_not_a_completion_that_the_gate_refused(client, tmp_path):
    world.declare(client, tmp_path)
    decision = world.decided(client, tenant="acme")
    goal = client.create_goal("Ship", "job", tenant="acme", requirements={"r": {"slot": "draft", "fields": ["n"]}})
    with pytest.raises(Conflict):
        client.complete_goal(goal.id)
    client.publish_version(goal.id, "draft", '{"n": 1}', expected_generation=0)
    client.cancel_goal(goal.id)
    client.label(decision.id, True, by="support-lead")
    found = [(it.action, it.subject) for it in client.audit_log(tenant="acme")]
    assert found == [("decision.label", decision.id), ("goal.cancel", goal.id), ("goal.publish", goal.id)]


def test_a_change_whose_entry_cannot_be_written_is_not_made(client, sql, apply):
    task = client.enqueue("job")
    sql("ALTER TABLE runlane.audit_entry ADD CHECK (false)")
    for change in (lambda: client.cancel(task), lambda: apply(client, retention="7d")):
        with pytest.raises(psycopg.errors.CheckViolation):
            change()
    assert (client.get(task.id).state, sql("SELECT keep FROM runlane.retention")) == ("queued", [(timedelta(30),)])
