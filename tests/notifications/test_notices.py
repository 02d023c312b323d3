"""Which notices the ledger writes, and when."""

import psycopg
import pytest

from runlane import InvalidInput, NewTask
from runlane.platform import applyfile
from tests.notifications.receiver import SECRET, rule
from tests.platform.operations.support import notices
from tests.scheduler.support import catch_up, hourly
from tests.support.hosted import admin_url
from tests.support.lane import SETTLE, approval, approval_id, outcome


def test_every_way_to_end_gives_one_notice(client, lane, apply):
    apply(client, notify=[rule("task.ended")])
    worker = lane.another(attempts=1)
    ids = client.enqueue_many([NewTask("job", {"card": "4242"})] * 4 + [NewTask("other", deadline=5)])
    succeeds, fails, dies, cancelled = worker.claim()
    worker.settle(succeeds, result="card")
    worker.fail(fails)
    worker.settle(dies, "failed", error="OSError")
    client.cancel(cancelled.task_id)
    worker.settle(cancelled)
    worker.advance(10)

    states = ["succeeded", "failed", "dead_letter", "cancelled", "expired"]
    assert [(n["data"]["task_id"], n["data"]["state"]) for n in notices(client)] == list(zip(ids, states, strict=True))
    assert "card" not in str(notices(client))


def test_a_notice_shares_the_fate_of_its_transaction(client, url, apply):
    apply(client, notify=[rule("task.ended", "session.paused")])
    task = client.enqueue("job")
    with psycopg.connect(url) as connection:
        connection.execute("SELECT runlane.cancel(%s), runlane.pause_session('default', 's', 'why not')", [task.id])
        assert connection.execute("SELECT count(*) FROM runlane.notice").fetchone() == (2,)
        connection.rollback()
    assert notices(client) == []


def test_a_notice_must_pass_every_filter(client, lane, apply):
    rules = {
        "all": {},
        "tenant": {"tenants": "acme"},
        "task": {"tasks": ["other"]},
        "schedule": {"schedules": ["report"]},
        "failure": {"states": ["failed", "dead_letter"]},
        "both": {"tenants": ["acme"], "tasks": ["other"]},
    }
    apply(client, notify=[rule("task.ended", id=id, **filters) for id, filters in rules.items()])
    hourly(client, 1)
    scheduled, of_acme = client.trigger_schedule("report"), client.enqueue("job", tenant="acme")
    lane.drain()
    client.cancel(other := client.enqueue("other"))

    written = {(t.args["rule"], t.args["event"]["data"]["task_id"]) for t in client.tasks(name="runlane.notify")}
    assert written == {
        *(("all", task.id) for task in (scheduled, of_acme, other)),
        ("schedule", scheduled.id),
        ("tenant", of_acme.id),
        ("task", other.id),
    }


def test_a_notice_never_raises_a_notice(client, lane, apply):
    apply(client, notify=[rule("task.ended", "task.dead_letter")])
    for task in client.enqueue_many([NewTask("job")] * 3):
        client.cancel(task)
    sender = lane.another(names=["runlane.notify"], attempts=1)
    sent, lost, cancelled = sender.claim()
    sender.turn([outcome(sent), outcome(lost, "failed", error="NotDelivered")])
    client.cancel(cancelled.task_id)
    assert len(notices(client)) == 3


def test_a_tenant_at_its_limits_is_still_reported(client, lane, apply):
    apply(client, notify=[rule("session.paused")], tenants={"default": {"max_running": 1, "max_backlog": 1}})
    client.enqueue("job")
    lane.claim()
    client.pause("s")
    client.pause("s")
    assert len(lane.another(names=["runlane.notify"]).claim()) == 1


def test_slots_missed_together_give_one_notice(client, lane, apply):
    apply(client, notify=[rule("slot.missed")])
    slots = hourly(client, 300, misfire="skip")
    catch_up(lane)
    [notice] = notices(client)
    first, last = (slot.strftime("%Y-%m-%dT%H:%M:%SZ") for slot in (slots[0], slots[-1]))
    assert notice["data"] == {
        "tenant": "default",
        "schedule": "report",
        "task": "job",
        "count": 300,
        "first": first,
        "last": last,
        "policies": ["skip"],
        "reasons": ["late"],
    }


def test_slots_that_pass_during_a_pause_raise_no_alert(client, sql, apply):
    apply(client, notify=[rule("slot.missed")])
    hourly(client, 3)
    client.pause_schedule("report")
    sql("UPDATE runlane.schedule SET paused_at = paused_at - interval '1 day'")
    client.resume_schedule("report")
    assert [slot.missed_reason for slot in client.schedule_history("report")] == ["paused"] * 3
    assert notices(client) == []


def test_a_missed_slot_that_asks_is_an_approval_of_its_schedule(client, lane, apply):
    apply(client, notify=[rule("approval.requested", schedules="report", tasks="job")])
    hourly(client, 1, misfire="prompt")
    catch_up(lane)
    assert [notice["data"]["approval_id"] for notice in notices(client)] == [client.approvals()[0].id]


def ask(client, lane, details=None):
    client.enqueue("job")
    lane.suspend(*lane.claim(), wait := approval(details=details))
    return approval_id(wait)


def test_only_an_approval_that_is_still_unanswered_gets_its_reminder(client, lane, apply):
    earlier = ask(client, lane)
    apply(client, notify=[rule("approval.unanswered", after="1h")])
    unanswered, answered = ask(client, lane), ask(client, lane)
    client.reject(answered, by="finance-lead")
    sender = lane.another(names=["runlane.notify"])

    lane.advance(3500)
    assert sender.drain() == []
    lane.advance(200)
    assert len(sender.drain()) == 2
    assert {notice["data"]["approval_id"] for notice in notices(client)} == {earlier, unanswered}


def test_a_changed_rule_moves_its_reminders_and_repeats_none(client, lane, apply):
    apply(client, notify=[rule("approval.unanswered", after="4h")])
    ask(client, lane)
    apply(client, notify=[rule("approval.unanswered", after="1h")])
    lane.advance(3700)
    assert [task.state for task in client.tasks(name="runlane.notify")] == ["queued"]

    apply(client, notify=[rule("approval.unanswered", after="2h")])
    ask(client, lane)
    assert [task.state for task in client.tasks(name="runlane.notify")] == ["scheduled", "queued"]
    apply(client, {"prune": True}, notify=[])
    assert [task.state for task in client.tasks(name="runlane.notify")] == ["queued"]


def test_large_details_are_left_out_and_never_cut(client, lane, apply):
    apply(client, notify=[rule("approval.requested")])
    ask(client, lane, "x" * 20_000)
    [notice] = notices(client)
    assert (notice["data"]["details"], notice["data"]["details_omitted"]) == (None, True)


def test_notices_go_to_a_queue_that_a_worker_serves(client, lane, apply):
    apply(client, notify=[rule("session.paused"), rule("session.paused", id="own", queue="alerts")])
    lane.another(queues=["gpu"]).register()
    client.pause("a")
    lane.register()
    client.pause("b")
    queues = {(t.args["rule"], t.args["event"]["data"]["session"]): t.queue for t in client.tasks()}
    assert queues == {("ops", "a"): "gpu", ("ops", "b"): "default", ("own", "a"): "alerts", ("own", "b"): "alerts"}


def test_with_no_rule_a_success_calls_no_routine_of_notices(client, lane, url):
    client.enqueue_many([NewTask("job", session="s"), NewTask("job")])
    outcomes = [outcome(claim) for claim in lane.claim()]
    with psycopg.connect(admin_url(url)) as connection:
        connection.execute("SET track_functions = 'all'")
        connection.execute(SETTLE, [psycopg.types.json.Json(outcomes)])
        called = [name for (name,) in connection.execute("SELECT funcname FROM pg_stat_xact_user_functions")]
        connection.rollback()
    assert "settle" in called
    assert [name for name in called if "noti" in name or "watch" in name] == []


def test_apply_shows_what_changes_and_prunes_only_when_asked(client, apply):
    def actions(*rules, **options):
        return [(change.id, change.action) for change in apply(client, options, notify=rules)]

    first, second = rule("task.ended", "slot.missed"), rule("slot.missed", id="second")
    assert actions(first, dry_run=True) == actions(first) == [("ops", "create")]
    assert actions(rule("slot.missed", "task.ended"), second) == [("ops", "unchanged"), ("second", "create")]
    assert actions(first | {"format": "slack"}) == [("ops", "update")]
    assert actions(second, prune=True) == [("second", "unchanged"), ("ops", "remove")]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("events: dead_letter, url_env: U, secret_env: S", "Did you mean 'task.dead_letter'"),
        ("events: [], url_env: U, secret_env: S", "empty list"),
        ("events: task.ended, url_env: U", "secret_env is missing"),
        ("events: task.ended, url_env: U, secret_env: S, console_url: h.example", "starts with https://"),
        ("events: task.ended, url_env: U, secret_env: S, console_url: 'https://h.example/?t=hunter2'", "and host"),
        ("events: task.ended, secret_env: S", "either url or url_env"),
        (f"events: task.ended, url_env: U, secret: {SECRET}", "Did you mean 'secret_env'"),
        (f"events: task.ended, url_env: U, secret_env: {SECRET.rstrip('=')}", "not its value"),
        ("events: task.ended, url_env: 'https://h.example/hunter2', secret_env: S", "not its value"),
        ("events: task.ended, url: 'https://me:hunter2@h.example', secret_env: S", "url_env"),
        ("events: task.ended, url: 'https://hooks.slack.com/services/hunter2', format: slack", "url_env"),
        ("events: task.ended, url: 'h.example/hunter2', secret_env: S", "starts with https://"),
        ("events: task.ended, url: 'https://h.example:hunter2', secret_env: S", "starts with https://"),
        ("events: approval.unanswered, url_env: U, secret_env: S", "after: 4h"),
        ("events: task.ended, after: 1h, url_env: U, secret_env: S", "only for the event approval.unanswered"),
        ("events: slot.missed, states: failed, url_env: U, secret_env: S", "only for the event task.ended"),
        ("events: task.ended, states: queued, url_env: U, secret_env: S", "must be succeeded, failed"),
        ("events: session.paused, tasks: job, url_env: U, secret_env: S", "an entry of its own"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause_and_no_secret(entry, cause):
    with pytest.raises(InvalidInput, match="line 2, notify entry 'ops'") as refusal:
        applyfile.parse(f"notify:\n- {{id: ops, {entry}}}".encode(), "runlane.yaml")
    assert cause in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
    assert SECRET[6:20] not in str(refusal.value)
