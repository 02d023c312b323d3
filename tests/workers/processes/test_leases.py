"""Handlers that hang or hog, and workers that freeze or lose the ledger."""

import pytest

from runlane import NewTask
from tests.support.waiting import reach, until
from tests.workers.processes.crew import SHORT_LEASE, exit_status, outcomes

pytestmark = pytest.mark.processes


def test_a_worker_thawed_as_its_leases_end_gives_each_task_one_result(crew, diary, client, sql):
    tasks = client.enqueue_many([NewTask("gated")] * 200)
    frozen = crew.worker("--concurrency", 200)
    diary.expect("start", 200)
    frozen.freeze()
    other = crew.worker("--concurrency", 200)
    diary.open_gate("go")
    # The ends are spread over half a second, so that some fall before its writes, some between and some after.
    sql(
        """UPDATE runlane.task_row t SET lease_until = clock_timestamp() + (n - 20) * interval '2.5 ms'
        FROM unnest(%s::uuid[]) WITH ORDINALITY AS each (id, n) WHERE t.id = each.id""",
        tasks,
    )
    frozen.thaw()
    crew.all_succeed(200)
    finished = client.tasks(limit=200)

    other.crash()
    diary.expect("end", 200, attempt=1)
    reach(client, client.enqueue("mark"), "succeeded")
    assert client.tasks(name="gated", limit=200) == finished
    for task in finished:
        assert task.result == task.attempt
        assert outcomes(client, task) in (["succeeded"], ["lost", "succeeded"])


def test_a_claim_whose_reply_is_lost_costs_no_retry(crew, diary, client, wire):
    crew.worker(lease=8, RUNLANE_DATABASE_URL=wire.url)
    wire.lose_reply("only in the claim")
    diary.open_gate("go")
    task = client.enqueue("gated_once", {"label": "only in the claim"}, session="s")

    reach(client, task, "succeeded")
    assert outcomes(client, task) == ["released", "succeeded"]
    assert [entry.attempt for entry in diary.read("start")] == [2]


def test_a_claim_whose_reply_is_lost_is_handed_back_at_shutdown(crew, client, wire):
    worker = crew.worker(RUNLANE_DATABASE_URL=wire.url)
    wire.lose_reply("only in the claim")
    task = client.enqueue("gated_once", {"label": "only in the claim"})
    until(wire.tripped.is_set, "the reply to be lost")
    worker.terminate()

    assert exit_status(worker) == 0
    assert outcomes(client, task) == ["released"]


def test_a_worker_frozen_under_a_huge_claim_holds_no_lock(crew, diary, client, wire):
    padding = "x" * 100 + '"' * 3900  # about the most that a claim carries, and each quote is four bytes of it
    tasks = client.enqueue_many(NewTask("gated", {"padding": padding}, session=f"s{n}") for n in range(400))
    wire.hold_reply("x" * 100)
    frozen = crew.worker("--concurrency", 400, RUNLANE_DATABASE_URL=wire.url)
    until(wire.tripped.is_set, "the reply to start")
    frozen.freeze()
    stuck = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'ClientWrite'"
    until(lambda: crew.sql(stuck), "the server to be stuck on the reply")
    assert crew.states() == {"running": 400}
    assert len(crew.sql("SELECT 1 FROM runlane.task_row FOR UPDATE NOWAIT")) == 400

    crew.lapse(frozen)
    diary.open_gate("go")
    crew.worker()
    crew.all_succeed(400)
    assert crew.sql(stuck)
    assert {client.get(task).result for task in tasks} == {2}


def test_a_worker_frozen_under_a_huge_signal_holds_no_lock(crew, diary, client, wire):
    frozen = crew.worker(RUNLANE_DATABASE_URL=wire.url)
    task = client.enqueue("signal_length")
    client.signal(task.id, "go", "x" * 5_000_000)
    wire.hold_reply("x" * 100)
    diary.open_gate("go")
    until(wire.tripped.is_set, "the reply to start")
    frozen.freeze()
    assert crew.sql("SELECT 1 FROM runlane.task_row FOR UPDATE NOWAIT")

    crew.lapse(frozen)
    crew.worker()
    assert reach(client, task, "succeeded").result == 5_000_000


def test_a_claim_that_arrives_after_its_lease_starts_no_handler(crew, diary, client, wire):
    task = client.enqueue("mark", session="s")
    wire.hold_reply(task.id)
    frozen = crew.worker(lease=SHORT_LEASE, RUNLANE_DATABASE_URL=wire.url)
    until(wire.tripped.is_set, "the reply to start")
    frozen.freeze()
    crew.worker()
    reach(client, task, "succeeded")
    wire.release()
    frozen.thaw()

    until(lambda: "no longer held its lease" in frozen.output, "the old claim to be given up")
    assert [entry.attempt for entry in diary.read("start")] == [2]


def test_a_worker_cut_off_for_a_lease_stops_its_handlers_and_later_works_again(crew, diary, client, wire):
    crew.worker(lease=SHORT_LEASE, RUNLANE_DATABASE_URL=wire.url)
    task = client.enqueue("gated")
    diary.expect("start")
    wire.sever()
    diary.expect("stopped")
    until(lambda: not crew.sql("SELECT 1 FROM runlane.task WHERE lease_until > now()"), "the lease to end")
    diary.open_gate("go")
    wire.mend()

    assert reach(client, task, "succeeded").result > 1
    assert outcomes(client, task)[0] == "lost"
