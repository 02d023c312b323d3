"""However a run ends, the agent's whole process group ends with it, and so does its pending request."""

import pytest

from runlane import Conflict
from runlane.workers.attempt import Attempt
from tests.agents.delegation.support import alive, asked, assert_ended, heard, pids, subtask
from tests.support.waiting import reach, until

pytestmark = pytest.mark.processes

STUBBORN = subtask(["ignore_sigterm"], ["start_child"], ["ask", "make"])


def at_work(client, repo):
    task = client.enqueue("code", STUBBORN)
    [request] = asked(client)
    assert len(alive(pids(repo))) == 3
    return task, request


def test_what_a_finished_agent_left_running_is_ended(serve, client, repo):
    serve()
    reach(client, client.enqueue("code", subtask(["start_child"])), "succeeded")
    assert_ended(repo)


def test_a_child_that_holds_the_pipes_does_not_hide_the_agents_death(serve, client, repo):
    serve()
    reach(client, client.enqueue("code", subtask(["start_child"], ["die"])), "needs_review")
    assert_ended(repo)


def test_cancel(serve, client, repo):
    serve()
    task, request = at_work(client, repo)
    client.cancel(task.id)
    assert client.approval(request.id).status == "withdrawn"
    until(lambda: client.runs(task.id)[0].outcome == "cancelled")
    assert_ended(repo)
    with pytest.raises(Conflict, match="may or may not have happened"):
        client.retry(task.id)


def test_timeout(serve, client, repo, monkeypatch):
    runs = []
    monkeypatch.setattr("runlane.workers.worker.Attempt", lambda *given: runs.append(Attempt(*given)) or runs[-1])
    serve()
    task, request = at_work(client, repo)
    runs[0]._loop.call_soon_threadsafe(runs[0].interrupt, "timed_out")  # as its timer would, but never too early
    assert "timed out" in reach(client, task, "needs_review").error
    assert client.approval(request.id).status == "withdrawn"
    assert_ended(repo)


@pytest.mark.parametrize("signal", ["terminate", "crash"])
def test_a_worker_that_stops_or_is_killed(fleet, lane, client, repo, signal):
    worker = fleet.worker("tests.agents.delegation.jobs:app", "--grace", 0, RUNLANE_LEASE_SECONDS="300")
    task, request = at_work(client, repo)
    getattr(worker, signal)()
    worker.wait()
    assert_ended(repo)
    lane.advance(301)
    reach(client, task, "needs_review")
    assert client.approval(request.id).status == "withdrawn"


def test_a_prompt_that_is_sent_again_asks_again(serve, client, repo):
    serve()
    task = client.enqueue("code", subtask(["ask", "make"], ["until_file", "go"], ["die"]))
    client.approve(asked(client)[0].id, by="approver-1")
    (repo / "go").touch()
    reach(client, task, "needs_review")
    client.review(task.id, happened=False, by="operator-1")
    asked(client)
    assert len(heard(repo, "session/prompt")) == 2
