"""`runlane.assign` gives a plan's step to one of several agents. Plain tasks stand in for them."""

import json

import pytest

from runlane.goals import Plan, Step
from tests.agents.delegation.support import working
from tests.decisions.tasks import declare
from tests.support.waiting import reach, until

pytestmark = pytest.mark.processes

BY_WORDING = {"kind": "rules", "rules": [{"field": "step", "contains": "invoice", "answer": "billing"}]}
IN_CODE = {"support": "Answers questions.", "billing": "Settles invoices."}


@pytest.fixture(autouse=True)
def agents(app):
    app.task(name="support")(lambda ctx, prompt: {"complete": False, "reason": "It found nothing."})
    app.task(name="billing")(lambda ctx, prompt: {"answer": f"Done: {prompt}", "complete": True})
    with working(app):
        yield


def planned(client, **args):
    goal = client.create_goal("Answer", Plan("inbox", [Step("runlane.assign", args)]), max_turns=1)
    goal = until(lambda: (found := client.goal(goal.id)).status != "active" and found)
    return goal, client.get(goal.plan.steps[0].task_id)


def test_the_point_picks_the_agent_of_a_step(client):
    declare(client, BY_WORDING, "agent_choice")
    goal, step = planned(client, prompt="Send the invoice.", candidates=IN_CODE)
    assert goal.status == "completed"
    chosen = {"agent": "billing", "chosen_by": "decision"}
    assert step.result == {"answer": "Done: Send the invoice.", "complete": True, **chosen}
    assert len(client.decisions()) == 1  # though the step took two attempts


def test_an_explicit_choice_wins_and_its_incomplete_answer_fails_the_step(client):
    declare(client, BY_WORDING, "agent_choice")
    goal, step = planned(client, prompt="Send the invoice.", candidates=IN_CODE, agent="support")
    assert (goal.status, step.error) == ("conceded", "Drifted: Agent 'support' did not finish. It found nothing.")
    assert client.decisions() == client.tasks(name="billing") == []


@pytest.mark.parametrize(("size", "by"), [(1024, "decision"), (1025, "too_long")])
def test_declared_agents_are_described_by_the_file(client, tmp_path, size, by):
    sections = {
        "models": {"unused": {"url": "http://127.0.0.1/v1"}},
        "routes": {"chat": {"strategy": "fixed", "models": ["unused"]}},
        # The app's own tasks of these names run in their place.
        "agents": {"billing": {"route": "chat", "description": "x" * size}, "support": {"route": "chat"}},
    }
    (tmp_path / "runlane.json").write_text(json.dumps(sections))
    client.apply(tmp_path / "runlane.json")
    declare(client, BY_WORDING, "agent_choice")
    _, step = planned(client, prompt="Send the invoice.", candidates=["billing", "support"])
    assert (step.result["agent"], step.result["chosen_by"]) == ("billing", by)


@pytest.mark.parametrize(("candidates", "words"), [([], "candidates is empty"), (["ghost"], "No agent 'ghost' is")])
def test_bad_candidates_fail_at_once(client, candidates, words):
    task = client.enqueue("runlane.assign", {"prompt": "Help.", "candidates": candidates})
    assert words in reach(client, task, "failed").error
