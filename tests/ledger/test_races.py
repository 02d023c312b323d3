"""Pairs of writers on real connections. `overlap` forces an interleaving, and `race` leaves it to chance."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import permutations

import psycopg
import pytest

from runlane import Budget, Client, Conflict, NewTask, RateLimited
from runlane.ledger.connections.errors import Fenced
from runlane.schemas.ids import new_id
from tests.support.lane import approval, approval_id, join, outcome, signal
from tests.support.racing import overlap, race
from tests.support.waiting import until

either_order = pytest.mark.parametrize("order", [tuple, reversed], ids=["as listed", "reversed"])


def asking(client, lane):
    """A task that waits for an approval, and the four things that can end the wait."""
    task, wait = client.enqueue("job"), approval(expires=100)
    lane.suspend(lane.deliver(task.id, 1), wait)
    asked = approval_id(wait)
    return (
        task.id,
        asked,
        {
            "approved": partial(client.approve, asked, by="finance-lead"),
            "rejected": partial(client.reject, asked, by="auditor"),
            "withdrawn": partial(client.cancel, task.id),
            "expired": partial(lane.advance, 200),
        },
    )


def assert_one_winner(client, lane, task_id, asked, answers):
    decided = client.approval(asked)
    for verdict in {"approved", "rejected"} & set(answers):
        assert isinstance(answers[verdict], Conflict) == (decided.status != verdict)
    assert len(decided.answers) == (decided.status in ("approved", "rejected"))
    resumed = lane.claim()
    assert [claim.task_id for claim in resumed] == ([] if "withdrawn" in answers else [task_id])
    for claim in resumed:
        assert lane.replayed(claim)["refund"]["status"] == decided.status
        lane.settle(claim)


def test_of_two_ends_to_an_approval_the_first_wins_and_the_second_is_told(url, client, lane):
    for first, second in permutations(["approved", "rejected", "withdrawn", "expired"], 2):
        task_id, asked, ends = asking(client, lane)
        answers = dict(zip((first, second), overlap(url, ends[first], ends[second]), strict=True))
        assert client.approval(asked).status == first
        assert_one_winner(client, lane, task_id, asked, answers)


@pytest.mark.parametrize("cancelling", [False, True])
def test_approve_reject_expiry_and_cancel_at_once_have_one_winner(client, lane, cancelling):
    for _ in range(15):
        task_id, asked, ends = asking(client, lane)
        if not cancelling:
            del ends["withdrawn"]
        assert_one_winner(client, lane, task_id, asked, dict(zip(ends, race(*ends.values()), strict=True)))


def test_two_answers_at_once_make_a_quorum(url, client, lane):
    task, wait = client.enqueue("job"), approval(quorum=2)
    lane.suspend(*lane.claim(), wait)
    overlap(url, *(partial(client.approve, approval_id(wait), by=person) for person in ("auditor", "finance-lead")))
    assert lane.started() == [task.id]


@either_order
def test_an_answer_that_meets_its_tasks_suspension_resumes_it(url, client, lane, order):
    task, wait = client.enqueue("job"), approval()
    [run] = lane.claim()
    lane.look(run, wait)
    overlap(url, *order([partial(lane.suspend, run, wait), partial(client.approve, approval_id(wait), by="auditor")]))
    assert lane.started() == [task.id]


@either_order
def test_a_signal_that_meets_its_tasks_suspension_resumes_it(url, client, lane, order):
    task = client.enqueue("job")
    [run] = lane.claim()
    overlap(url, *order([partial(lane.suspend, run, signal()), partial(client.signal, task.id, "go", 7)]))
    assert lane.replayed(*lane.claim()) == {"go": {"value": 7}}


def test_two_hundred_signals_sent_just_as_their_tasks_suspend_leave_none_waiting(client, lane):
    client.enqueue_many(NewTask("job", session=f"s{n}" if n % 2 else None) for n in range(200))
    for run in lane.claim(200):
        race(partial(lane.suspend, run, signal()), partial(client.signal, run.task_id, "go", run.task_id))
    resumed = lane.claim(200)
    assert len(resumed) == 200
    assert all(lane.replayed(run) == {"go": {"value": run.task_id}} for run in resumed)


@either_order
@pytest.mark.parametrize("end", ["succeeds", "fails", "is cancelled", "is swept", "expires at its claim"])
def test_a_childs_end_that_meets_its_parents_suspension_resumes_the_parent(url, client, lane, end, order):
    parent_id = client.enqueue("job", session="family").id
    [parent] = lane.claim()
    child_id = lane.spawn(parent, deadline=100)
    elsewhere = lane.another()
    if end in ("succeeds", "fails"):
        ending = partial(elsewhere.settle if end == "succeeds" else elsewhere.fail, *elsewhere.claim())
    elif end == "is cancelled":
        ending = partial(client.cancel, child_id)
    else:
        lane.advance(200, sweep=False)
        ending = elsewhere.sweep if end == "is swept" else partial(elsewhere.deliver, child_id, 1)
    overlap(url, *order([partial(lane.suspend, parent, join([child_id])), ending]))
    assert lane.started() == [parent_id]


def test_the_last_two_children_ending_at_once_resume_their_parent(url, client, lane):
    parent_id = client.enqueue("job").id
    [parent] = lane.claim()
    lane.suspend(parent, join([lane.spawn(parent, "a"), lane.spawn(parent, "b")]))
    overlap(url, *(partial(lane.settle, child) for child in lane.claim()))
    assert lane.started() == [parent_id]


def test_of_two_children_racing_to_be_first_one_succeeds(url, client, lane):
    client.enqueue("job")
    [parent] = lane.claim()
    children = [lane.spawn(parent, "a"), lane.spawn(parent, "b")]
    lane.suspend(parent, join(children, need=1))
    overlap(url, *(partial(lane.settle, child) for child in lane.claim()))
    assert [client.get(child).state for child in children] == ["succeeded", "cancelled"]
    assert lane.replayed(*lane.claim())["join"] == {"succeeded": children[:1]}


@either_order
@pytest.mark.parametrize("generations", [0, 1], ids=["child", "grandchild"])
def test_no_child_spawned_during_a_cancel_escapes_it(url, client, lane, generations, order):
    root = client.enqueue("job")
    [run] = lane.claim()
    for _ in range(generations):
        run = lane.deliver(lane.spawn(run), 1)
    answers = overlap(url, *order([partial(lane.spawn, run), partial(client.cancel, root.id)]))
    spawned, _ = order(answers)
    assert isinstance(spawned, Fenced) == (order is reversed)
    assert {task.state for task in client.tasks()} == {"cancelled"}


@either_order
def test_a_cancel_that_meets_a_success_has_one_winner(url, client, lane, order):
    task, behind = client.enqueue_many([NewTask("job", session="s")] * 2)
    [run] = lane.claim()
    _, cancelled = order(overlap(url, *order([partial(lane.settle, run), partial(client.cancel, task)])))
    assert client.get(task).state == ("succeeded" if order is tuple else "cancelled")
    assert isinstance(cancelled, Conflict) == (order is tuple)
    assert lane.started() == [behind]


@either_order
def test_a_cancel_that_meets_a_claim_frees_the_session(url, client, lane, order):
    task, behind = client.enqueue_many([NewTask("job", session="s")] * 2)
    turn, _ = order(overlap(url, *order([partial(lane.turn, room=1), partial(client.cancel, task)])))
    for run in turn.claims:
        lane.settle(run)
    lane.drain()
    assert [client.get(task).state, client.get(behind).state] == ["cancelled", "succeeded"]


def test_concurrent_children_cannot_overspend_one_budget(url, client, lane):
    root = client.enqueue("job", budget=Budget(tokens=100))
    [parent] = lane.claim()
    for n in range(8):
        lane.spawn(parent, f"child {n}")
    children = lane.claim()
    first, second = overlap(url, *(partial(lane.spend, child, "large", tokens=60) for child in children[:2]))
    assert first is None
    assert "60 used and 60 more wanted, of 100" in second["message"]
    assert race(*(partial(lane.spend, child, "small", tokens=13) for child in children)).count(None) == 3
    assert client.timeline(root.id).usage.tokens == 99


def test_concurrent_children_cannot_overspend_their_sessions_budget(url, client, lane):
    lane.limit(session_budget={"tokens": 100})
    client.enqueue("job", session="s")
    [parent] = lane.claim()
    for name in "ab":
        lane.spawn(parent, name)
    first, second = overlap(url, *(partial(lane.spend, child, "call", tokens=60) for child in lane.claim()))
    assert first is None
    assert "session 's'" in second["message"]


@either_order
@pytest.mark.parametrize("from_broker", [False, True], ids=["outbox", "broker"])
def test_a_claim_that_meets_the_settle_before_it_strands_no_task(url, client, lane, from_broker, order):
    client.enqueue("job", session="s")
    [holder] = lane.claim()
    behind = client.enqueue("job", session="s")
    claim = partial(lane.another().turn, room=5, offered=[(behind.id, 1)] if from_broker else None)
    turn, _ = order(overlap(url, *order([claim, partial(lane.settle, holder)])))
    assert [run.task_id for run in turn.claims] + lane.started() == [behind.id]


@either_order
def test_a_claim_that_meets_a_resume_strands_no_task(url, client, lane, order):
    client.pause("s")
    task = client.enqueue("job", session="s")
    turn, _ = order(overlap(url, *order([partial(lane.turn, room=5), partial(client.resume, "s")])))
    assert [run.task_id for run in turn.claims] + lane.started() == [task.id]


def test_two_workers_never_start_two_tasks_of_one_session(url, client, lane):
    first, second = client.enqueue_many([NewTask("job", session="s")] * 2)
    runs = overlap(url, partial(lane.deliver, first, 1), partial(lane.another().deliver, second, 1))
    assert [run and run.task_id for run in runs] == [first, None]


def test_an_envelope_delivered_twice_at_once_is_claimed_once(url, client, lane):
    task = client.enqueue("job")
    runs = overlap(url, partial(lane.deliver, task.id, 1), partial(lane.another().deliver, task.id, 1))
    assert [run and run.attempt for run in runs] == [1, None]


def test_recovery_waits_for_a_step_that_is_being_stored(url, client, lane):
    client.enqueue("job")
    [run] = lane.claim()
    overlap(url, partial(lane.intend, run, "pay"), partial(lane.another().advance, 601))
    assert client.get(run.task_id).state == "needs_review"


@pytest.mark.parametrize("limit", ["max_running", "concurrency"])
def test_a_limit_on_running_tasks_holds_against_several_claimants(url, client, lane, limit):
    if limit == "max_running":
        lane.limit(max_running=3)
    workers = [lane.another(**({"concurrency": 3} if limit == "concurrency" else {})) for _ in range(5)]
    client.enqueue_many(NewTask("job", session=f"s{n}" if n % 2 else None) for n in range(40))
    turns = overlap(url, *(partial(worker.turn, room=2) for worker in workers[:2]))
    held = [turn.claims for turn in turns] + [[]] * 3

    def settle_and_claim(worker, runs):
        return worker.turn([outcome(run) for run in runs], room=2).claims or worker.claim(2)

    while any(held):
        assert len(client.tasks(state="running")) == sum(map(len, held)) <= 3
        held = race(*(partial(settle_and_claim, *pair) for pair in zip(workers, held, strict=True)))
    assert len(client.tasks(state="succeeded")) == 40


@pytest.mark.parametrize("way", ["plain", "with a key", "in autocommit", "in a transaction"])
def test_a_backlog_limit_holds_against_concurrent_enqueues(url, client, lane, way):
    def enqueue():
        if not way.startswith("in"):
            return client.enqueue("job", key=new_id() if way == "with a key" else None)
        with psycopg.connect(url, autocommit=way == "in autocommit") as theirs:
            return client.enqueue("job", connection=theirs)

    lane.limit(max_backlog=1)
    first, second = overlap(url, enqueue, enqueue)
    assert isinstance(second, RateLimited)
    assert client.tasks() == [first]


def test_an_enqueue_that_waits_for_an_open_transactions_key_holds_up_no_other(url, client, lane, sql):
    lane.limit(max_backlog=3)
    with ThreadPoolExecutor(2) as threads, psycopg.connect(url) as theirs:
        first = client.enqueue("job", key="k", connection=theirs)
        repeat = threads.submit(client.enqueue, "job", key="k")
        blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND transactionid = %s::xid8::xid"
        [writer] = theirs.execute("SELECT pg_current_xact_id()::text").fetchone()
        until(lambda: sql(blocked, writer), "the repeat to wait for the key")
        assert sql("SELECT 1 FROM runlane.bucket WHERE kind = 'admissions' FOR UPDATE NOWAIT")
        client.enqueue("job", connection=theirs)
        client.enqueue("job")
    assert repeat.result() == first


def test_a_key_that_is_being_written_is_not_charged_to_a_limit_again(url, client, lane):
    lane.limit(enqueues_per_second=0.001, max_backlog=1)
    first, second = overlap(url, *[partial(client.enqueue, "job", key="order-7")] * 2)
    assert first == second


def test_twenty_connections_with_one_key_make_one_task(url, client, lane):
    def enqueue():
        with Client(url) as own:
            return own.enqueue("job", {"order": 7}, key="order-7").id

    [task_id] = set(race(*[enqueue] * 20))
    assert lane.drain() == [task_id]
    with pytest.raises(Conflict, match=task_id):
        client.enqueue("job", {"order": 8}, key="order-7")
    assert client.enqueue("job", {"order": 7}, key="order-7", tenant="other").id != task_id
    assert len(client.runs(task_id)) == 1
