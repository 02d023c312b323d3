"""The example of a scheduled agent with a goal, as a user runs it. Its model is scripted, and all else is real."""

import re

import pytest

from examples.refund_agent.scripted_model import ScriptedModel
from runlane import Client
from runlane.embedded import EmbeddedPostgres

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def play(fleet, tmp_path):
    def play(**env):
        example = fleet.program("examples.refund_agent", TMPDIR=str(tmp_path), **env)
        return example.wait(), example.output

    yield play
    for folder in tmp_path.glob("refund-agent-*"):
        EmbeddedPostgres(folder / ".runlane").discard()


def test_it_is_routed_approved_killed_resumed_and_completed_through_the_gate(play, client, tmp_path, monkeypatch):
    status, output = play()
    assert status == 0, output
    assert "SCRIPTED" in output
    assert client.tasks() == []  # RUNLANE_DATABASE_URL was set, and left alone
    [folder] = tmp_path.glob("refund-agent-*")
    assert (folder / "refunds.txt").read_text() == "ch-3\n"

    monkeypatch.setenv("RUNLANE_HOME", str(folder / ".runlane"))
    with Client() as ledger:
        [goal], [slot] = ledger.goals(), ledger.schedule_history("nightly-refunds", limit=1)
        assert (goal.status, goal.turns, goal.id) == ("completed", 1, slot.task_id)
        accepted = ledger.goal_snapshot(goal.id)
        assert (accepted.criteria["settled"].status, list(accepted.accepted["requirements"])) == ("passed", ["report"])
        timeline, receipts = ledger.timeline(goal.id), ledger.receipts(goal.id)
    assert [run.outcome for run in timeline.runs] == ["suspended", "lost", "succeeded"]
    assert re.search(r"SIGKILL to process (\d+)", output)[1] == timeline.runs[1].worker.split(":")[-2]
    [approval] = timeline.approvals
    assert (approval.status, approval.details["arguments"]) == ("approved", {"charge_id": "ch-3"})
    # Four tool calls, the answer and its check. Only the call that the kill cut short is made again.
    calls = [(1, "answered")] * 2 + [(2, "unfinished")] + [(3, "answered")] * 4
    assert [(receipt.attempt, receipt.status) for receipt in receipts] == calls
    assert {(receipt.model, receipt.reason) for receipt in receipts} == {("large", "complex")}


def test_a_setting_replaces_its_model(play):
    with ScriptedModel() as other:
        other.resumed.set()
        status, output = play(EXAMPLE_MODEL_URL=other.url, EXAMPLE_MODEL="mine", EXAMPLE_MODEL_KEY="opensesame")
        other.shutdown()
    assert (status, "call to mine" in output, "SCRIPTED" in output, "opensesame" in output) == (0, True, False, False)


def test_half_a_setting_is_refused(play):
    assert play(EXAMPLE_MODEL="mine") == (1, "For a real model, set both EXAMPLE_MODEL_URL and EXAMPLE_MODEL.\n")
