"""Goals as `why`, notifications, bulk retry and retention meet them, and what a long one stores."""

import json
from itertools import pairwise

import psycopg

from runlane import Plan, Step
from runlane.ledger.retention import retention
from runlane.notifications import slack
from tests.goals.support import JUDGED, REQUIRED, bind
from tests.platform.operations.support import notices
from tests.support.hosted import admin_url
from tests.support.lane import SETTLE, outcome
from tests.support.tables import metadata


def reasons(client, id):
    return {reason.cause: reason for reason in client.why(id).reasons}


def test_why_leads_from_a_goal_to_what_it_waits_for_and_offers_only_what_works(client, hand):
    goal = client.create_goal("Slow", "job", cooldown=600)
    hand.fail(hand.next().claim)
    first = reasons(client, goal.id)
    assert first["failed"].commands == []
    waiting = first["goal"].blocker
    assert [reason.cause for reason in waiting.reasons] == ["scheduled", "goal"]
    assert "turn 2" in waiting.reasons[1].text and "cooldown" in waiting.reasons[1].text

    client.pause_goal(goal.id)
    hand.advance(600)
    commands = [command for reason in reasons(client, waiting.task_id).values() for command in reason.commands]
    assert [command for command in commands if "resume" in command] == [f"runlane goals resume {goal.id}"]


def test_why_leads_from_a_plan_to_its_step(box):
    goal = box.client.create_goal("Stuck", Plan("p", [Step("unknown")]))
    box.drain()
    found = reasons(box.client, goal.id)
    assert (list(found), found["steps"].blocker.name) == (["steps", "goal"], "unknown")


def test_a_pause_and_an_end_are_each_notified_once(client, hand, tmp_path):
    events = ["goal.paused", "goal.ended", "session.paused"]
    rule = {"id": "goals", "events": events, "format": "slack", "url_env": "HOOK_URL"}
    (tmp_path / "notify.json").write_text(json.dumps({"notify": [rule]}))
    client.apply(tmp_path / "notify.json")
    goal = client.create_goal("<!channel>", "job", {"secret": "hidden"})
    for _ in range(3):
        hand.fail(hand.next().claim)
    client.resume_goal(goal.id)
    hand.next().complete().settle()

    paused, ended = notices(client)
    assert (paused["type"], ended["type"], ended["data"]["status"]) == ("goal.paused", "goal.ended", "completed")
    assert paused["data"]["reason"].startswith("3 turns failed in a row.")
    assert "hidden" not in json.dumps([paused, ended])
    assert slack.message(ended)["text"].splitlines() == [
        'Goal "&lt;!channel&gt;" of tenant "default" is completed.',
        f"runlane goals show {goal.id}",
    ]


def test_a_bulk_retry_passes_over_a_goals_turns(client, hand):
    goal = client.create_goal("Failing", "job", cooldown=600)
    hand.fail(hand.next().claim)
    client.enqueue("job")
    hand.fail(*hand.claim())
    done = client.retry_many(state="failed")
    assert (done.changed, [refusal.task_id for refusal in done.refused]) == (1, [goal.id])


def test_retention_keeps_a_goal_and_its_tasks_until_a_window_after_its_end(client, hand, sql):
    def prune_after(statement):
        sql(statement)
        sql("DELETE FROM runlane.retention")
        sql("INSERT INTO runlane.retention (single, keep, due_at, payloads_due_at) VALUES (true, '1 us', now(), now())")
        while hand.run(retention.prune(500)).more:
            pass
        return len(client.goals()), len(client.tasks())

    goal = client.create_goal("Long", "job", requirements=REQUIRED, **JUDGED)
    hand.next().settle()
    (judge := hand.next()).mark()
    judge.settle()
    bind(client, goal)
    assert prune_after("UPDATE runlane.task_row SET ended_at = ended_at - interval '1 day'") == (1, 3)
    client.complete_goal(goal.id)
    sql("UPDATE runlane.task_row SET ended_at = ended_at - interval '1 day'")
    assert prune_after("UPDATE runlane.goal SET ended_at = ended_at + interval '1 day'") == (1, 3)
    assert prune_after("UPDATE runlane.goal SET ended_at = ended_at - interval '2 days'") == (0, 3)
    assert prune_after("SELECT") == (0, 0)
    tables = [table.fullname for table in metadata.sorted_tables if table.name.startswith("goal")]
    assert [table for table in tables if sql(f"SELECT FROM {table}")] == []


def test_each_of_500_turns_stores_and_reads_as_much_as_the_first(url, client, hand, sql):
    """Each turn is evaluated and refused, which stores the most. benchmarks/goals.py measures the time."""
    sizes = " + ".join(
        f"(SELECT coalesce(sum(pg_column_size(t)), 0) FROM {table.fullname} t)" for table in metadata.sorted_tables
    )
    counters = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'runlane'::regnamespace AND relname ~ '^goal'
    """
    goal = client.create_goal("Long", "job", requirements=REQUIRED, max_turns=500, max_idle_turns=1000, **JUDGED)
    bind(client, goal)
    stored, read = [sql(f"SELECT {sizes}")[0][0]], []
    with psycopg.connect(admin_url(url)) as connection:
        for turn in range(1, 501):
            hand.next().complete().settle()
            (judge := hand.next()).mark(passed=turn == 500)
            if turn in (10, 490):
                [before] = connection.execute(counters).fetchone()
                connection.execute(SETTLE, [json.dumps([outcome(judge.claim)])])
                read.append(connection.execute(counters).fetchone()[0] - before)
                connection.rollback()
            judge.settle()
            if turn % 100 == 0:
                stored.append(sql(f"SELECT {sizes}")[0][0])

    assert (client.goal(goal.id).status, client.goal(goal.id).turns) == ("completed", 500)
    growth = [later - earlier for earlier, later in pairwise(stored)]
    assert max(growth) < 1.05 * min(growth) < 100 * 4096
    assert 0 < read[1] <= 2 * read[0]
