"""What every transport must do."""

import psycopg
import pytest

from runlane import NewTask
from tests.support.waiting import reach, until

pytestmark = pytest.mark.processes


def test_two_workers_run_every_task_once_and_each_session_in_order(rig, client):
    workers = [rig.worker("--concurrency", 4) for _ in range(2)]
    pids = {worker.pid for worker in workers}

    def both_are_served():  # a broker that has just started may be slow to serve a subscription
        rig.assert_once_and_in_order(client.enqueue_many([NewTask("noted", {"seconds": 0.05})] * 16))
        return {note.pid for note in rig.diary.read("start")} == pids

    until(both_are_served)
    ids = rig.enqueue_lines(12, 6, seconds=0.01)
    ids += client.enqueue_many([NewTask("noted") for _ in range(30)])
    ids += [client.enqueue("noted", session=name).id for name in ("t/a/s/b", "é '%s\"" * 40, "t/a/s/b")]

    rig.assert_once_and_in_order(ids)
    assert {note.pid for note in rig.diary.read("start") if note.task in ids} == pids


def test_only_a_committed_enqueue_is_delivered(rig, client, url):
    rig.worker()
    with psycopg.connect(url) as theirs:
        client.enqueue("noted", connection=theirs)
        theirs.rollback()
        late = client.enqueue("noted", connection=theirs)
        overtaker = reach(client, client.enqueue("noted"), "succeeded")

    reach(client, late, "succeeded")
    assert [note.task for note in rig.diary.read("start")] == [overtaker.id, late.id]


def test_an_approval_s_resume_is_not_stuck_behind_its_own_successors(rig, client):
    rig.worker("--concurrency", 1)
    asking = client.enqueue("asks", session="s0")
    reach(client, asking, "waiting_approval")
    successors = rig.enqueue_lines(1, 5)
    reach(client, client.enqueue("noted", session="another"), "succeeded")  # so the wait holds no slot

    client.approve(client.approvals()[0].id, by="finance-lead")
    rig.assert_once_and_in_order([asking.id, *successors])


def test_retries_dead_letters_and_pauses_are_the_ledger_s(rig, client):
    rig.worker()
    client.pause("paused")
    held = client.enqueue("noted", session="paused")
    failing, following = client.enqueue("fails", session="s"), client.enqueue("noted", session="s")

    reach(client, following, "succeeded")
    assert client.get(failing.id).state == "dead_letter"
    starts = [(note.task, note.attempt) for note in rig.diary.read("start")]
    assert starts == [(failing.id, 1), (failing.id, 2), (following.id, 1)]
    client.resume("paused")
    reach(client, held, "succeeded")


def test_tenants_take_turns_and_each_one_s_tasks_go_by_priority(rig, client):
    client.enqueue_many([NewTask("noted", {"n": n}, tenant="big") for n in range(6)])
    client.enqueue("noted", {"n": 99}, tenant="big", priority=5)
    client.enqueue_many([NewTask("noted", {"n": n}, tenant="small") for n in range(2)])
    rig.worker("--concurrency", 1)

    first = [(note.tenant, note.n) for note in rig.starts(9)[:5]]
    assert first == [("big", 99), ("small", 0), ("big", 0), ("small", 1), ("big", 1)]


def test_a_full_worker_takes_no_more_and_keeps_nothing_from_an_idle_one(rig, client):
    full = rig.worker("--concurrency", 2)
    blocking = client.enqueue_many([NewTask("noted", {"gate": "g"}) for _ in range(2)])
    rig.starts(2)
    others = rig.enqueue_lines(20, 1)
    rig.worker()

    rig.assert_once_and_in_order(others)
    assert {note.task for note in rig.diary.read("start", pid=full.pid)} == set(blocking)
    rig.diary.open_gate("g")
    rig.assert_once_and_in_order(blocking)


def test_a_task_waits_for_a_worker_that_has_its_handler_and_holds_up_no_other(rig, client):
    rig.worker("--concurrency", 2)
    unknown = client.enqueue_many([NewTask("new", priority=9) for _ in range(6)])
    reach(client, client.enqueue("noted"), "succeeded")
    assert {(client.get(id).state, client.get(id).attempt) for id in unknown} == {("queued", 0)}

    rig.worker(TEST_EXTRA="new")
    rig.assert_once_and_in_order(unknown)
    assert {client.get(id).attempt for id in unknown} == {1}


def test_a_limit_holds_across_workers_and_holds_up_no_other_task(rig, client):
    for _ in range(2):
        rig.worker("--concurrency", 2)
    limited = client.enqueue_many([NewTask("single", {"gate": "g", "seconds": 0.01}, priority=9) for _ in range(8)])
    rig.starts(1)
    reach(client, client.enqueue("noted"), "succeeded")

    rig.diary.open_gate("g")
    rig.assert_once_and_in_order(limited)
    assert [note.event for note in rig.diary.read() if note.task in limited] == ["start", "end"] * 8


def test_a_stopped_worker_hands_its_session_to_the_next(rig, client):
    first = rig.worker("--grace", 0)
    running, following = client.enqueue("noted", {"gate": "g"}, session="s"), client.enqueue("noted", session="s")
    rig.starts(1)
    first.terminate()
    until(lambda: first.poll() is not None)
    assert first.returncode == 0 and "Traceback" not in first.output

    rig.diary.open_gate("g")
    rig.worker()
    reach(client, following, "succeeded")
    assert [note.task for note in rig.diary.read("end")] == [running.id, following.id]
