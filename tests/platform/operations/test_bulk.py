import os
import pty
import subprocess
import sys

import pytest

from runlane import AsyncClient, Conflict, InvalidInput, NewTask
from runlane.ledger import ops
from runlane.ledger.tasks import bulk
from tests.support.lane import join


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(bulk, "RETRY_BATCH", 3)
    monkeypatch.setattr(bulk, "CANCEL_BATCH", 1)


def fail_all(lane):
    while claims := lane.claim():
        for claim in claims:
            lane.fail(claim)


def test_a_retry_keeps_the_order_in_which_tasks_last_joined_their_session(client, lane, small_batches):
    late = client.enqueue("job", session="s", run_at=60).id  # the oldest id, and the last in line
    ids = client.enqueue_many(NewTask("job", session="s", priority=n) for n in range(7))
    lane.advance(61)
    fail_all(lane)

    result = client.retry_many(session="s")
    assert (result.matched, result.changed, result.refused) == (8, 8, [])
    assert lane.drain() == [*ids, late]


def test_dead_letters_are_retried_with_their_steps_kept(client, lane):
    worker = lane.another(attempts=1)
    client.enqueue("job")
    [claim] = worker.claim()
    worker.store(claim, "load", 7)
    worker.settle(claim, "failed", error="OSError")

    assert client.retry_many(state="dead_letter").changed == 1
    assert worker.replayed(*worker.claim()) == {"load": 7}


def test_only_what_passes_every_filter_is_touched(client, lane):
    wanted = {"tenant": "acme", "session": "s"}
    [hit, *spared] = client.enqueue_many(
        [
            NewTask("job", **wanted),
            NewTask("other", **wanted),
            NewTask("job", tenant="acme"),
            NewTask("job", session="s"),
            NewTask("job", **wanted, run_at=60),
        ]
    )
    assert client.cancel_many(state="queued", name="job", **wanted).changed == 1
    assert [task.id for task in client.tasks(state="cancelled")] == [hit]

    client.cancel(spared[0])
    assert client.retry_many(**wanted).matched == 0  # what a person cancelled comes back only by its state
    assert client.retry_many(state="cancelled", name="job").changed == 1


def test_a_refused_task_is_reported_and_not_overtaken(client, lane, small_batches):
    ids = client.enqueue_many(NewTask("job", session="s") for _ in range(6))
    loose = client.enqueue("other").id
    client.cancel(ids[0])
    [claim] = lane.claim()
    lane.intend(claim, "pay")
    lane.settle(claim, "failed", error="TimeoutError")
    client.cancel_many(tenant="default")

    result = client.retry_many(state="cancelled")
    assert (result.matched, result.changed) == (7, 2)
    assert [refusal.task_id for refusal in result.refused] == ids[1:]
    assert f"runlane tasks review {ids[1]}" in result.refused[0].reason
    assert all(f"overtake task {ids[1]}" in refusal.reason for refusal in result.refused[1:])
    assert {task.id for task in client.tasks(state="queued")} == {ids[0], loose}


def test_only_the_tasks_that_were_counted_are_changed_and_only_if_they_still_match(client, lane):
    started, waiting = client.enqueue_many([NewTask("job"), NewTask("job")])

    def confirm(count):
        assert count == 2
        lane.claim(1)
        client.enqueue("job")
        return True

    result = client.cancel_many(state="queued", confirm=confirm)
    assert [(refusal.task_id, refusal.reason) for refusal in result.refused] == [(started, "It is now running.")]
    assert [task.id for task in client.tasks(state="cancelled")] == [waiting]


def test_a_task_that_someone_retried_meanwhile_is_not_retried_twice(client, lane):
    task = client.enqueue("job")
    fail_all(lane)

    def confirm(count):
        client.retry(task.id)
        fail_all(lane)
        return True

    assert "retried meanwhile" in client.retry_many(name="job", confirm=confirm).refused[0].reason
    assert client.get(task.id).state == "failed"


def test_between_batches_nothing_starts_that_is_about_to_be_cancelled(client, lane, small_batches, monkeypatch):
    client.enqueue_many(NewTask("job", session="s") for _ in range(3))
    [parent] = lane.claim()
    lane.suspend(parent, join([lane.spawn(parent, run_at=600)]))

    def then_claim(*routine, **arguments):
        reply = yield from ops.call(*routine, **arguments)
        assert lane.claim() == []
        return reply

    monkeypatch.setattr(bulk, "call", then_claim)
    assert client.cancel_many(name="job").changed == 4
    assert len(client.tasks(state="cancelled")) == 4


def test_children_are_retried_before_the_parent_that_joins_them(client, lane):
    client.enqueue("job")
    [parent] = lane.claim()
    child = lane.spawn(parent)
    lane.fail(parent)
    fail_all(lane)
    client.retry_many(state="failed")
    assert lane.drain(room=1) == [child, parent.task_id]


async def test_nothing_changes_without_consent(url, client):
    client.enqueue_many([NewTask("job")] * 3)
    async with AsyncClient(url) as other:
        assert (await other.cancel_many(name="job", dry_run=True)).matched == 3
        assert (await other.cancel_many(name="job", confirm=lambda count: False)).changed == 0
    with pytest.raises(Conflict, match="3 tasks match"):
        client.cancel_many(name="job", at_most=2)
    for operation, options in (
        (client.cancel_many, {}),
        (client.cancel_many, {"name": ""}),
        (client.cancel_many, {"state": "failed"}),
        (client.cancel_many, {"name": "job", "confirm": 3}),
        (client.cancel_many, {"name": "job", "confirm": lambda count: "no"}),
        (client.retry_many, {"state": "succeeded"}),
        (client.retry_many, {"state": "dead-letter"}),
    ):
        with pytest.raises(InvalidInput):
            operation(**options)
    assert len(client.tasks(state="queued")) == 3


def test_the_command_asks_with_the_count(client, fleet):
    first, *_ = client.enqueue_many([NewTask("job")] * 3)
    assert (
        "3 tasks would be cancelled. Pass --at-most 3" in fleet.run("tasks", "cancel", "--name", "job", status=1).stderr
    )
    fleet.run("tasks", "cancel", first, "--dry-run", status=2)
    assert len(client.tasks(state="queued")) == 3

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    command = [sys.executable, "-m", "runlane", "tasks", "cancel", "--name", "job"]
    asked = subprocess.run(command, stdin=terminal, env=fleet.env, capture_output=True, text=True, check=True)
    os.close(keyboard), os.close(terminal)
    assert "Cancel 3 tasks?" in asked.stderr
    assert "Cancelled 3 of 3 tasks." in asked.stdout

    retried = fleet.json("tasks", "retry", "--state", "cancelled", "--at-most", "3")
    assert retried == {"matched": 3, "changed": 3, "refused": []}
