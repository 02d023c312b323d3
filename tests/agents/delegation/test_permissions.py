"""Promise 7's exception: a permission request is an approval that its run stays alive for."""

import pytest

from runlane import Budget, Conflict, InvalidInput
from runlane.ledger.connections.errors import Fenced
from tests.agents.delegation.support import FOREVER, asked, heard, subtask
from tests.support.lane import approval, approval_id, live
from tests.support.waiting import reach, until

pytestmark = pytest.mark.processes


def test_the_task_stays_running_and_keeps_its_slot_until_a_person_answers(app, serve, client, repo):
    app.task(name="other")(lambda ctx: None)
    serve(concurrency=1, approvers=["approver-1"])
    task = client.enqueue("code", subtask(["ask", "make"], ["ask", "make"]))
    [first] = asked(client)
    other = client.enqueue("other")
    call = {"title": "Run make", "kind": "execute", "raw_input": {"command": "make"}}
    assert first.details == {"agent": "one", "directory": str(repo), **call}
    assert (first.expires_at - first.requested_at).total_seconds() == pytest.approx(600, abs=60)
    why = client.why(task.id)
    assert (why.state, [reason.cause for reason in why.reasons]) == ("running", ["running", "approval"])
    assert "keeps its share of the worker's capacity" in why.reasons[1].text
    assert first.id in why.reasons[1].commands[0]
    assert not any(finding.violations for finding in client.audit())
    with pytest.raises(InvalidInput):
        client.approve(first.id, by="someone-else")

    client.approve(first.id, by="approver-1")
    [second] = asked(client)  # the same call is asked for anew
    assert client.get(other.id).state == "queued"
    client.reject(second.id, by="approver-1")
    ended = reach(client, task, "succeeded")
    assert ended.result["answer"] == "make:allow_once make:reject_once "
    assert (ended.attempt, ended.result["refused"]) == (1, 1)
    reach(client, other, "succeeded")


def test_requests_side_by_side_each_get_their_own_answer(serve, client):
    serve()
    requests = [["request", id, ["allow_once"], {"title": id}] for id in "ab"]
    task = client.enqueue("code", subtask(*requests, ["hear"], ["hear"]))
    by_title = {request.details["title"]: request.id for request in asked(client, 2)}
    client.approve(by_title["b"], by="approver-1")
    client.reject(by_title["a"], by="approver-1")
    assert sorted(reach(client, task, "succeeded").result["answer"].split()) == ["a:cancelled", "b:allow_once"]


@pytest.mark.parametrize(
    "unfit", [[["allow_always", "reject_once"]], [["allow_once", "reject_once"], {"rawInput": "rm\0"}]]
)
def test_what_cannot_be_approved_once_and_whole_is_refused_unasked(serve, client, sql, unfit):
    serve()
    task = client.enqueue("code", subtask(["ask", "rm", *unfit]))
    assert reach(client, task, "succeeded").result["answer"] == "rm:reject_once "
    assert sql("SELECT FROM runlane.approval") == []


def test_a_request_that_nobody_answers_ends_the_turn(serve, client, repo, sql):
    serve(permission_timeout=0.1)
    task = reach(client, client.enqueue("code", subtask(["ask", "make"], ["ask", "again"])), "failed")
    assert "nobody answered its request for permission in 0.1 s" in task.error
    assert sql("SELECT status FROM runlane.approval") == [("expired",)]
    assert client.artifact(task.id, "last message") == "again:cancelled "
    assert heard(repo, "session/cancel")


def test_an_agent_that_is_told_to_stop_is_not_left_waiting_for_an_answer(serve, client, repo):
    serve()
    args = subtask(["request", "a"], ["until_file", "go"], ["cost", 2], ["hear"])
    task = client.enqueue("code", args, budget=Budget(cost=1))
    [request] = asked(client)
    (repo / "go").touch()
    reach(client, task, "failed")
    assert client.approval(request.id).status == "withdrawn"
    assert client.artifact(task.id, "last message") == "a:cancelled "


@pytest.mark.parametrize(
    ("then", "state"), [([["take_back", "a"], FOREVER], "running"), ([], "succeeded"), ([["die"]], "needs_review")]
)
def test_a_request_is_withdrawn_when_the_agent_no_longer_waits(serve, client, repo, then, state):
    serve()
    task = client.enqueue("code", subtask(["request", "a"], ["until_file", "go"], *then))
    [request] = asked(client)
    (repo / "go").touch()
    until(lambda: client.approval(request.id).status == "withdrawn")
    reach(client, task, state)


@pytest.mark.parametrize("how", ["succeeded", "failed", "timed_out", "released", "expired", "lost"])
def test_however_the_run_ends_its_request_ends_with_it(client, lane, how):
    client.enqueue("job")
    [run] = lane.claim()
    lane.look(run, wait := live(approval(expires=9000)))
    lane.settle(run, how)
    assert client.approval(approval_id(wait)).status == "withdrawn"
    with pytest.raises(Fenced):
        lane.look(run, wait)


def test_an_ordinary_approval_outlives_its_run(client, lane):
    client.enqueue("job")
    [run] = lane.claim()
    lane.look(run, wait := approval())
    lane.advance(700, sweep=False)
    assert client.approve(approval_id(wait), by="approver-1").status == "approved"


def test_a_lost_runs_request_takes_no_answer_even_before_recovery(client, lane):
    task = client.enqueue("job")
    [run] = lane.claim()
    lane.look(run, wait := live(approval(expires=9000)))
    lane.advance(700, sweep=False)
    assert [reason.cause for reason in client.why(task.id).reasons] == ["lease_lapsed"]
    with pytest.raises(Conflict, match="was lost"):
        client.approve(approval_id(wait), by="approver-1")
    lane.sweep()
    assert client.approvals() == []
