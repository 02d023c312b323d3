"""Declared agents, on a scripted model: one that delegates from a tool, and one that a plan's step is assigned to."""

import json

import pytest

from runlane.agents import current_call
from runlane.agents.delegation import coding_task
from runlane.goals import Plan, Step
from tests.agents.delegation.support import heard, scripted, subtask
from tests.agents.support import Bench, ScriptedModels, call, results_in, tools_in

pytestmark = pytest.mark.processes


async def hand_over(words: str) -> dict:
    ctx = current_call().context
    [result] = await ctx.join([await ctx.spawn("code", subtask(["say", words]))])
    return result


@pytest.fixture
def bench(app, url, client, tmp_path):
    models = ScriptedModels()
    yield Bench(app, url, client, models, tmp_path)
    models.close()


def test_an_agents_tool_delegates_once(app, bench, repo):
    app.task(coding_task([scripted()], within=repo.parent))
    bench.declare(f"{__name__}:hand_over", idempotent=["hand_over"])
    task = bench.ask(call("hand_over", words="Patched."), lambda request: json.loads(results_in(request)[0])["answer"])
    assert task.result == {"answer": "Patched.", "complete": True}
    assert len(heard(repo, "session/prompt")) == 1


def test_an_assigned_agent_serves_the_goal(bench, client):
    bench.declare()
    bench.models.script.append(lambda request: f"{'acceptance_publish' in tools_in(request)}")
    step = Step("runlane.assign", {"prompt": "Help.", "candidates": ["support"]})
    goal = client.create_goal("Answer", Plan("inbox", [step]), max_turns=1)
    bench.drain()
    goal = client.goal(goal.id)
    assert (goal.status, client.get(goal.plan.steps[0].task_id).result["answer"]) == ("paused", "True")
