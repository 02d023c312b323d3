"""Effects against an outside system that counts its calls."""

import warnings

import pytest

from tests.support.waiting import reach, until
from tests.workers.processes.crew import exit_status, outcomes

pytestmark = pytest.mark.processes


def start_a_payment(client, bank, name="pay"):
    """Gives the task once the bank has the money and has not answered."""
    bank.answering.clear()
    task = client.enqueue(name, {"port": bank.port})
    until(lambda: bank.calls["pay"], "the payment")
    return task


def test_a_worker_killed_inside_an_effect_pays_once(crew, client, bank):
    first = crew.worker()
    order = client.enqueue("order", {"port": bank.port})
    [approval] = until(client.approvals, "the request")
    first.terminate()
    assert exit_status(first) == 0
    second = crew.worker()
    bank.answering.clear()
    client.approve(approval.id, by="finance-lead")
    until(lambda: bank.calls["pay"], "the payment")
    crew.kill(second)
    bank.answering.set()
    crew.worker()

    child = reach(client, approval.task_id, "needs_review")
    assert "'pay' may or may not have happened" in child.error
    reach(client, order, "waiting")
    client.review(child.id, happened=True, result="receipt-1", by="finance-lead")
    assert reach(client, order, "succeeded").result == ["receipt-1"]
    assert bank.calls == {"notify": 1, "pay": 1}
    assert len(client.timeline(child.id).approvals) == 1


def test_a_call_that_times_out_on_the_last_attempt_waits_for_a_person(crew, client, bank):
    crew.worker()
    bank.answering.clear()
    task = client.enqueue("pay", {"port": bank.port, "timeout": 0.5})

    assert "TimeoutError" in reach(client, task, "needs_review").error
    until(lambda: bank.calls["pay"], "the payment")
    client.review(task.id, happened=True, result="receipt-1", by="finance-lead")
    assert reach(client, task, "succeeded").result == "receipt-1"
    assert bank.calls == {"pay": 1}


def test_the_replay_of_a_loop_that_was_declined_once_pays_nothing(crew, diary, client, bank):
    bank.declines = 1
    first = crew.worker()
    task = client.enqueue("pay_until_accepted", {"port": bank.port})
    diary.expect("paid")
    crew.kill(first)
    diary.open_gate("go")
    crew.worker()

    assert reach(client, task, "succeeded").result == 2
    assert bank.calls == {"declined": 1, "pay": 1}


def test_a_reconcile_check_confirms_a_payment_after_a_crash(crew, diary, client, bank):
    first = crew.worker()
    diary.open_gate("call")
    task = start_a_payment(client, bank, "pay_and_check")
    crew.kill(first)
    crew.worker()

    assert reach(client, task, "succeeded").result == "confirmed"
    assert bank.calls == {"pay": 1}
    assert client.timeline(task.id).reviews == []


def test_a_reconcile_check_that_finds_nothing_leaves_it_to_a_person_who_is_warned(crew, diary, client, bank):
    frozen = crew.worker()
    task = client.enqueue("pay_and_check", {"port": bank.port})
    diary.expect("about to call")
    frozen.freeze()
    crew.lapse(frozen)
    diary.open_gate("call")
    crew.worker()

    reach(client, task, "needs_review")
    assert (len(diary.read("asked the bank")), bank.calls["pay"]) == (1, 0)
    with pytest.warns(RuntimeWarning, match=f":{frozen.pid}:.* is not known to be dead"):
        client.review(task.id, happened=False, by="finance-lead")
    reach(client, task, "succeeded")
    assert bank.calls == {"pay": 1}
    frozen.thaw()
    until(lambda: bank.calls["pay"] == 2, "the call that the warning was about")


def test_a_shutdown_inside_an_effect_needs_a_review_but_no_warning(crew, client, bank):
    worker = crew.worker("--grace", 0)
    task = start_a_payment(client, bank)
    worker.terminate()
    assert exit_status(worker) == 0

    assert (client.get(task.id).state, outcomes(client, task)) == ("needs_review", ["released"])
    with warnings.catch_warnings(action="error"):
        assert client.review(task.id, happened=False, by="finance-lead").state == "queued"
