"""The promises, on real processes. `python -m tests.guards` shows that each test fails without its guard."""

import signal

import psycopg
import pytest

from runlane import Budget, NewTask
from tests.support.waiting import reach, until
from tests.workers.processes import scenarios
from tests.workers.processes.crew import SHORT_LEASE, exit_status, outcomes

WRITES = ("step", "effect", "spend", "child", "approval", "signal", "event", "artifact", "result")


def test_committed_means_delivered(crew, diary, client, sql):
    sql("CREATE TABLE orders (label text); GRANT INSERT ON orders TO PUBLIC")
    producers = [
        crew.fleet.program("tests.workers.processes.producer", *arguments)
        for arguments in (("committed", "commit"), ("abandoned", "die"))
    ]
    assert [exit_status(producer) for producer in producers] == [-signal.SIGKILL] * 2
    assert sql("SELECT label FROM orders") == [("committed",)]
    assert [task.args["label"] for task in client.tasks()] == ["committed"], "a task outlived its transaction"

    crew.worker()
    crew.all_succeed(1)
    assert [entry.label for entry in diary.read("start")] == ["committed"]


def test_an_attempt_runs_once_however_often_it_is_delivered(crew, diary, client, sql):
    tasks = client.enqueue_many(NewTask("gated", session=f"s{n}" if n % 2 else None) for n in range(20))
    columns = "task_id, attempt, priority, isolated, queue, tenant, name, session"
    sql(f"CREATE TEMPORARY TABLE envelopes AS SELECT {columns} FROM runlane.outbox")

    def deliver_again():
        sql(f"INSERT INTO runlane.outbox ({columns}) SELECT {columns} FROM envelopes, generate_series(1, 3)")

    def all_answered():
        until(lambda: not sql("SELECT 1 FROM runlane.outbox"), "every envelope to be answered")
        assert sql("SELECT max(attempt) FROM runlane.task") == [(1,)], "an envelope was claimed twice"

    deliver_again()
    crew.workers(2)
    diary.expect("start", 20)
    deliver_again()
    all_answered()
    diary.open_gate("go")
    crew.all_succeed(20)
    deliver_again()
    all_answered()
    assert sorted(entry.task for entry in diary.read("start")) == sorted(tasks)


def test_a_session_is_a_single_file(crew, client):
    scenarios.run_a_line_on_four_workers(crew, client)


@pytest.mark.parametrize("recovered", [True, False], ids=["recovered", "unrecovered"])
def test_a_former_owner_cannot_write(crew, diary, client, url, recovered):
    # Its lease is long, so nothing tells it that it has lost: each write goes all the way to the ledger.
    former = crew.worker()
    tasks = client.enqueue_many(
        NewTask("write", {"what": what}, session=what, budget=Budget(tokens=100)) for what in WRITES
    )
    diary.expect("start", len(WRITES))
    with psycopg.connect(url) as obstacle:
        if not recovered:
            obstacle.execute("SELECT 1 FROM runlane.session FOR UPDATE")  # recovery passes over a locked session
        former.freeze()
        crew.lapse(former)
        if recovered:
            successor = crew.worker()
            crew.all_succeed(len(WRITES))
            successor.crash()
        diary.open_gate("write")
        former.thaw()
        diary.expect("end", len(WRITES))
        assert diary.read("written") == [], "a former owner's write was accepted"

    until(lambda: former.output.count("no longer held its lease") == len(WRITES), "every outcome to be refused")
    crew.all_succeed(len(WRITES))
    assert diary.read("effect performed") == []
    for task in tasks:
        timeline = client.timeline(task)
        assert (timeline.steps, timeline.approvals, timeline.usage.tokens, client.artifacts(task)) == ([], [], 0, [])
        assert (client.get(task).result, outcomes(client, task)) == ("successor", ["lost", "succeeded"])
    reach(client, client.enqueue("mark", {"label": "new"}), "succeeded")
    assert diary.read("start", label="new")[0].pid == former.pid


def test_a_lapsed_lease_is_never_renewed(crew, diary, client, sql, url):
    worker = crew.worker(lease=SHORT_LEASE)
    task = client.enqueue("gated", session="s")
    diary.expect("start")
    with psycopg.connect(url) as obstacle:
        obstacle.execute("SELECT 1 FROM runlane.session FOR UPDATE")  # recovery passes over a locked session
        crew.lapse(worker)
        [(lapsed_at,)] = sql("SELECT clock_timestamp()")
        heard = "SELECT 1 FROM runlane.worker WHERE alive_until > %s + interval '2.2 s'"
        until(lambda: sql(heard, lapsed_at), "the worker's next renewal")
        assert not sql("SELECT 1 FROM runlane.task WHERE lease_until > %s", lapsed_at), "a lapsed lease was revived"
        diary.expect("stopped")
    diary.open_gate("go")
    assert reach(client, task, "succeeded").result > 1


def test_waiting_is_free(crew, diary, client, sql, lane):
    crew.worker("--concurrency", 1)
    a = client.enqueue("four_waits", session="s")
    client.enqueue_many(NewTask("mark", {"label": label}, session="s") for label in "BC")

    def others_run_while_it_waits(attempt, state):
        until(lambda: outcomes(client, a) == ["suspended"] * attempt, "it to give up its slot")
        reach(client, client.enqueue("mark", {"label": "D"}, session="other"), "succeeded")
        assert diary.read("start", session="s") == [], "a task passed the one that waits"
        assert client.get(a.id).state == state
        assert sql("SELECT 1 FROM runlane.task WHERE lease_until IS NOT NULL OR worker IS NOT NULL") == []
        assert sql("SELECT 1 FROM runlane.outbox WHERE task_id = %s", a.id) == []

    others_run_while_it_waits(1, "waiting")
    lane.advance(3600, sweep=False)
    others_run_while_it_waits(2, "waiting")
    client.signal(a.id, "word", "hello")
    others_run_while_it_waits(3, "waiting_approval")
    client.approve(client.approvals()[0].id, by="finance-lead")

    assert reach(client, a, "succeeded").result == ["hello", "finance-lead", "child"]
    assert outcomes(client, a) == [*["suspended"] * 4, "failed", "succeeded"]
    crew.all_succeed(7)
    in_session = [getattr(e, "label", "A") for e in diary.read(session="s") if e.event in ("start", "finished")]
    assert in_session == ["A", "B", "C"]

    assert "could deadlock" in reach(client, client.enqueue("join_own_session", session="s"), "succeeded").result
    crew.all_succeed(9)
