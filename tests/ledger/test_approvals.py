import pytest

from runlane import Conflict, InvalidInput
from tests.support.lane import approval, approval_id, sleep


@pytest.fixture
def ask(client, lane):
    """Suspends a new task on an approval, and gives the approval."""

    def ask(details=None, task=None, **rules):
        wait = approval("refund", details, **rules)
        lane.suspend(lane.deliver(client.enqueue("job", **task or {}).id, 1), wait)
        return client.approval(approval_id(wait))

    return ask


def test_an_approved_task_resumes_as_a_new_attempt_that_used_no_retry(client, lane, ask):
    asked = ask({"amount": 10})
    assert client.approvals() == [asked]
    assert client.get(asked.task_id).state == "waiting_approval"
    assert lane.claim() == []

    decided = client.approve(asked.id, by="finance-lead", note="Checked.")
    [run] = lane.claim()
    assert (run.attempt, run.failures) == (2, 0)
    told = lane.replayed(run)["refund"]
    assert (told["status"], told["by"], told["note"]) == ("approved", "finance-lead", "Checked.")
    lane.settle(run)
    assert client.approvals() == []
    assert client.approval(asked.id) == decided
    assert decided.requested_at < decided.answers[0].answered_at <= decided.decided_at


@pytest.mark.parametrize("answer", ["approve", "reject"])
def test_someone_who_is_not_an_approver_changes_nothing(client, ask, answer):
    asked = ask(approvers=["auditor", "finance-lead"])
    with pytest.raises(InvalidInput, match=r"'intern' may not answer.*auditor, finance-lead"):
        getattr(client, answer)(asked.id, by="intern")
    assert client.approval(asked.id) == asked


def test_a_quorum_counts_distinct_people(client, lane, ask):
    asked = ask(quorum=2)
    for _ in range(2):
        assert client.approve(asked.id, by="auditor").status == "pending"
    assert lane.claim() == []
    assert [answer.by for answer in client.approve(asked.id, by="finance-lead").answers] == ["auditor", "finance-lead"]
    assert lane.started() == [asked.task_id]


@pytest.mark.parametrize("objector", ["auditor", "finance-lead"], ids=["a change of mind", "another person"])
def test_one_rejection_ends_an_approval_that_has_ayes(client, lane, ask, objector):
    asked = ask(quorum=2)
    client.approve(asked.id, by="auditor")
    client.reject(asked.id, by=objector, note="Too much.")
    with pytest.raises(Conflict, match=f"already rejected by {objector}"):
        client.approve(asked.id, by="director")
    told = lane.replayed(*lane.claim())["refund"]
    assert (told["status"], told["by"], told["note"]) == ("rejected", objector, "Too much.")


def test_a_tasks_creator_may_reject_it_but_approves_only_by_leave(client, ask):
    asked = ask(task={"created_by": "clerk"})
    with pytest.raises(InvalidInput, match="'clerk' created this task"):
        client.approve(asked.id, by="clerk")
    assert client.reject(asked.id, by="clerk").status == "rejected"
    assert client.approve(ask(task={"created_by": "clerk"}, allow_creator=True).id, by="clerk").status == "approved"


def test_a_creator_cannot_approve_through_a_child(client, lane):
    client.enqueue("job", created_by="clerk")
    wait = approval()
    lane.suspend(lane.deliver(lane.spawn(*lane.claim()), 1), wait)
    with pytest.raises(InvalidInput, match="created this task"):
        client.approve(approval_id(wait), by="clerk")


@pytest.mark.parametrize(("answer", "opposite"), [("approve", "reject"), ("reject", "approve")])
def test_the_same_answer_twice_is_harmless_and_the_opposite_is_a_conflict(client, lane, ask, answer, opposite):
    asked = ask()
    decided = getattr(client, answer)(asked.id, by="auditor", note="First.")
    assert getattr(client, answer)(asked.id, by="auditor", note="Second.") == decided
    assert lane.drain() == [asked.task_id]
    assert getattr(client, answer)(asked.id, by="auditor") == decided
    with pytest.raises(Conflict, match="by auditor"):
        getattr(client, opposite)(asked.id, by="finance-lead")
    assert lane.claim() == []


def test_an_answer_covers_only_the_details_that_were_shown(client, lane, ask):
    asked = ask({"amount": 10})
    client.approve(asked.id, by="auditor")
    [run] = lane.claim()
    assert "approved" in lane.look(run, approval("refund", {"amount": 10}))

    lane.suspend(run, approval("refund", {"amount": 1000}))
    [again] = client.approvals()
    assert again.details == {"amount": 1000}
    assert again.digest != asked.digest
    client.approve(asked.id, by="auditor")
    assert lane.claim() == []
    assert client.approval(asked.id).status == "approved"


def test_a_pending_request_is_kept_by_a_replay_and_withdrawn_by_other_details(client, lane):
    client.enqueue("job")
    lane.suspend(*lane.claim(), approval("refund", 10), sleep(5, "a"))
    [first] = client.approvals()
    lane.advance(6)
    lane.suspend(*lane.claim(), approval("refund", 10), sleep(5, "b"))
    assert [pending.id for pending in client.approvals()] == [first.id]
    lane.advance(6)
    lane.suspend(*lane.claim(), approval("refund", 1000))
    assert [pending.details for pending in client.approvals()] == [1000]
    with pytest.raises(Conflict, match="withdrawn"):
        client.approve(first.id, by="auditor")


def test_each_answer_reaches_its_own_request(client, lane):
    client.enqueue("job")
    first, second = approval("first"), approval("second")
    lane.suspend(*lane.claim(), first, second)
    client.approve(approval_id(second), by="auditor")
    client.reject(approval_id(first), by="finance-lead")
    [run] = lane.claim()
    assert "rejected" in lane.look(run, first)
    assert "approved" in lane.look(run, second)


def test_an_approval_is_expired_from_its_moment_on_swept_or_not(client, lane, ask):
    asked = ask(expires=100)
    lane.advance(101, sweep=False)
    assert client.approvals() == []
    with pytest.raises(Conflict, match="expired"):
        client.approve(asked.id, by="auditor")
    lane.sweep()
    assert lane.replayed(*lane.claim())["refund"]["status"] == "expired"


def test_an_approval_that_has_expired_stays_so_when_its_task_ends(client, lane, ask):
    asked = ask(expires=100)
    lane.advance(101, sweep=False)
    assert client.approval(asked.id).status == "expired"
    client.cancel(asked.task_id)
    assert client.approval(asked.id).status == "expired"


@pytest.mark.parametrize("end", ["cancelled", "expired"])
def test_an_approval_revives_no_task_that_has_ended(client, lane, ask, end):
    asked = ask(task={"deadline": 100})
    client.cancel(asked.task_id) if end == "cancelled" else lane.advance(101, sweep=False)
    with pytest.raises(Conflict, match="its task has ended"):
        client.approve(asked.id, by="auditor")
    lane.sweep()
    assert (client.get(asked.task_id).state, client.approvals(), lane.claim()) == (end, [], [])
    assert client.approval(asked.id).answers == []


def test_an_approval_revives_no_lapsed_lease(client, lane):
    client.enqueue("job")
    [run], wait = lane.claim(), approval()
    lane.look(run, wait)
    lane.advance(601, sweep=False)
    client.approve(approval_id(wait), by="auditor")
    assert not lane.settle(run)
    assert lane.renew() == set()


def test_a_task_that_ends_withdraws_the_request_that_it_left_open(client, lane):
    client.enqueue("job")
    [run], wait = lane.claim(), approval()
    lane.look(run, wait)
    lane.settle(run)
    assert client.approval(approval_id(wait)).status == "withdrawn"


def test_a_retried_task_asks_anew_what_its_cancel_withdrew(client, lane, ask):
    asked = ask()
    client.cancel(asked.task_id)
    client.retry(asked.task_id)
    lane.suspend(*lane.claim(), approval())
    [again] = client.approvals()
    assert again.id != asked.id
