"""Reviews in bulk, and what `why` and the timeline say of stops."""

import pytest

from runlane import Conflict, InvalidInput, NewTask
from runlane.cli.reviews import reviews
from runlane.ledger.steps import journal
from tests.docs.blocks import block, output, shape
from tests.support.lane import entry, outcome
from tests.support.reused import reused_url, url  # noqa: F401


def outage(client, lane, count, effect="pay", **options):
    """Leaves that many tasks with an effect in doubt."""
    client.enqueue_many(NewTask("job", **options) for _ in range(count))
    failure = {"summary": "It timed out."}
    while claims := lane.claim(500):
        lane.run(journal.store([entry(it, effect, status="unknown", effect=True, failure=failure) for it in claims]))
        lane.turn([outcome(it, "failed", error="It timed out.") for it in claims])


def test_the_doubts_of_an_outage_are_answered_by_one_filter(client, lane):
    outage(client, lane, 2000)
    outage(client, lane, 1, "mail")
    with pytest.raises(Conflict, match="2,000 questions match"):
        client.review_many(effect="pay", happened=False, by="ops", at_most=1999)

    done = client.review_many(effect="pay", happened=False, by="ops", at_most=2000)
    assert (done.matched, done.changed, done.refused) == (2000, 2000, [])
    assert [it.name for it in client.questions()] == ["mail"]
    assert len(client.tasks(state="queued", limit=3000)) == 2000


def test_an_answer_in_bulk_leaves_the_calls_that_it_does_not_fit(client, lane, shop):
    typed = shop.in_doubt()
    outage(client, lane, 2)
    with pytest.raises(InvalidInput, match="at least one"):
        client.review_many(happened=True, by="ops")
    done = client.review_many(effect="pay", happened=True, by="ops")
    assert (done.changed, [it.task_id for it in done.refused]) == (2, [typed.task_id])


def test_doubt_on_a_cancelled_task_is_listed_and_counted_with_the_rest(client, lane, sql):
    outage(client, lane, 2)
    first, second = client.questions()
    client.cancel(first.task_id)
    assert [(it.id, it.task_state) for it in client.questions()] == [
        (first.id, "cancelled"),
        (second.id, "needs_review"),
    ]
    assert sql("SELECT runlane.measure_work('default', 100) -> 'in_review'") == [(2,)]


def test_a_diverged_replay_is_explained_and_its_old_call_set_aside(client, shop):
    asked = shop.diverged()
    task = asked.task_id
    [reason] = client.why(task).reasons
    start = f"runlane tasks review {task} --call {asked.id}"
    assert (reason.cause, reason.commands) == (
        "diverged",
        [f"{start} --same", f"{start} --go-on", f"runlane tasks retry {task}"],
    )
    assert "with another 'invoice'" in reason.text and "inv-" not in reason.text

    client.review(task, call=asked.id, same=False, by="ops")
    assert (shop.result(task), shop.paid) == (["tx-inv-C"], ["inv-A", "inv-C"])
    timeline = client.timeline(task)
    assert [step.id for step in timeline.steps if step.excused] == [asked.unmet[0].id]
    assert [(it.call, it.answer) for it in timeline.reviews] == [(asked.id, "go_on")]


def test_an_unstable_approval_and_stale_args_are_explained(client, shop):
    task = shop.start("restless")
    while pending := client.approvals():
        client.approve(pending[0].id, by="ops")
        shop.drain()
    [reason] = client.why(task).reasons
    assert reason.cause == "unstable" and "'details.at' changes" in reason.text
    assert client.questions(task)[0].answers == ["go_on"]
    with pytest.raises(InvalidInput, match="covers only its own details"):
        client.review(task, same=True, by="ops")

    asked = shop.stale()
    [reason] = client.why(asked.task_id).reasons
    assert reason.cause == "stale" and "amount" in reason.text
    assert reason.commands[0].endswith(f"--call {asked.id} --happened --result JSON")


def test_the_manuals_example_is_what_the_command_prints(shop, url, monkeypatch, capsys):  # noqa: F811
    asked = shop.in_doubt()
    monkeypatch.setenv("RUNLANE_DATABASE_URL", url)
    reviews()
    printed = capsys.readouterr().out.replace(f"all {asked.id}", "all 412-1").splitlines()
    assert shape("\n".join([*printed[:2], "  ...", *printed[-2:], ""])) == shape(
        output(block("operations", "$ runlane tasks reviews"))
    )
