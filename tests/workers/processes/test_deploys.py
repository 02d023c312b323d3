"""Old and new code side by side."""

import pytest

from runlane import NewTask
from tests.support.waiting import reach, until
from tests.workers.processes.crew import exit_status, outcomes

pytestmark = pytest.mark.processes


def test_a_rolling_deploy_loses_nothing(crew, diary, client):
    unknown = client.enqueue("brand_new")
    waiting = client.enqueue_many([NewTask("deployed")] * 3)
    old = crew.worker()
    for task in waiting:
        reach(client, task, "waiting_approval")
    until(lambda: "No live worker has a handler for 'brand_new'" in old.output, "the report")
    assert (client.get(unknown.id).state, outcomes(client, unknown)) == ("queued", [])
    assert [reason.cause for reason in client.why(unknown).reasons] == ["no_handler"]

    crew.worker(TEST_RELEASE="new")
    assert reach(client, unknown, "succeeded").attempt == 1
    old.terminate()
    assert exit_status(old) == 0
    for approval in client.approvals():
        client.approve(approval.id, by="finance-lead")
    for task in waiting:
        assert reach(client, task, "succeeded").result == [True, True]
        assert [(entry.event, entry.attempt) for entry in diary.read(task=task)] == [("old step", 1), ("added step", 2)]
