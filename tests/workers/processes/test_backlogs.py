"""Tens of thousands of tasks. Cost is counted in rows and pages, which a busy machine does not change."""

import json
import os
import signal
import time
from pathlib import Path

import psycopg
import pytest

from runlane import NewTask
from runlane.ledger.metrics import metrics
from runlane.ledger.runs import polls
from tests.support.waiting import reach, until
from tests.workers.processes.crew import SHORT_LEASE, exit_status, outcomes
from tests.workers.processes.durable import server  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

LONG = 400
OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'runlane'"


def threads_of(process):
    return len(list(Path(f"/proc/{process.pid}/task").iterdir()))


def rows_read(crew):
    """By connections that have closed, and so have reported all that they did."""
    until(lambda: not crew.sql(f"SELECT 1 {OTHERS}"), "the connections to close")
    [(rows,)] = crew.sql(
        """SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
            + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)"""
    )
    return rows


def pages_for_a_turn(client, lane, url):
    """What claiming 100 new tasks reads, on a connection whose plans are warm."""
    statement = """EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT runlane.settle_and_claim(
        'probe', '{default}', %s, 600, '[]', 100, 0, false, %s, NULL)"""
    lane.run(polls.list_lanes(lane.claimant, lane.lanes))
    known = json.dumps(lane.lanes.choose(100, only_isolated=False).sent)
    client.enqueue_many([NewTask("job")] * 100)
    with psycopg.connect(url) as connection:
        for _ in range(2):
            [([report],)] = connection.execute(statement, [lane.claimant.serves, known])
            assert connection.execute("SELECT count(*) FROM runlane.task WHERE worker = 'probe'").fetchone() == (100,)
            connection.rollback()
    for claim in lane.claim():
        lane.settle(claim)
    return report["Plan"]["Shared Hit Blocks"] + report["Plan"]["Shared Read Blocks"]


def test_blocked_backlogs_delay_nobody_and_are_not_read_again(crew, diary, client):
    holder = client.enqueue("wait_for_one", {"kind": "approval"}, session="held")
    client.pause("paused")
    held, paused = (client.enqueue_many([NewTask("nothing", session=name)] * 10_000) for name in ("held", "paused"))
    client.enqueue("mark", session="third")
    worker = crew.worker()
    crew.diary.expect("start", session="third")
    reach(client, holder, "waiting_approval")
    assert crew.sql("SELECT count(*) FROM runlane.outbox") == [(0,)]
    delays = []
    for n in range(3):
        sent_at = time.time()
        client.enqueue("mark", {"label": n}, session="third")
        delays.append(diary.expect("start", label=n)[0].at - sent_at)
    assert min(delays) < 2
    assert [(it.cause, it.blocker.task_id) for it in client.why(held[-1]).reasons] == [("behind", holder.id)]
    assert [reason.cause for reason in client.why(paused[-1]).reasons] == ["paused", "behind"]
    worker.terminate()
    assert exit_status(worker) == 0
    client.close()

    crew.sql("VACUUM ANALYZE")
    before = rows_read(crew)
    idle = crew.worker(lease=SHORT_LEASE)
    idled = "SELECT 1 FROM runlane.worker WHERE stopped_at IS NULL AND alive_until > started_at + interval '5 s'"
    until(lambda: crew.sql(idled), "some 15 polls")
    idle.terminate()
    assert exit_status(idle) == 0
    assert rows_read(crew) - before < 2000
    assert crew.states() == {"queued": 20_000, "waiting_approval": 1, "succeeded": 4}


def test_ten_thousand_waiting_tasks_hold_nothing_and_survive_a_restart(crew, client, lane, server):  # noqa: F811
    worker = crew.worker("--concurrency", 50)
    kinds = [NewTask("wait_for_one", {"kind": kind}) for kind in ("approval", "signal", "timer")]
    tasks = client.enqueue_many([*kinds, NewTask("wait_in_thread")] * 2500)
    waiting = {"waiting_approval": 2500, "waiting": 7500}
    until(lambda: time.sleep(0.2) or crew.states() == waiting, "all to wait", timeout=LONG)
    client.close()

    assert crew.sql("SELECT count(*) FROM runlane.task WHERE worker IS NOT NULL OR lease_until IS NOT NULL") == [(0,)]
    assert crew.sql("SELECT count(*) FROM runlane.outbox") == [(0,)]
    until(
        lambda: crew.sql(f"SELECT count(*) {OTHERS}")[0][0] <= 10, "only the ten connections of one worker to be left"
    )
    until(lambda: threads_of(worker) < 20, "the idle threads to end", timeout=LONG)
    client.enqueue_many([NewTask("gated")] * 50)
    crew.diary.expect("start", 50)  # every slot
    crew.diary.open_gate("go")
    until(lambda: crew.states().get("succeeded") == 50, "those to finish")

    worker.crash()
    os.kill(postmaster := server.pid, signal.SIGKILL)
    until(lambda: not Path(f"/proc/{postmaster}").exists(), "the database to die")
    server.start()
    crew.workers(2)
    assert crew.states() == waiting | {"succeeded": 50}
    for approval in client.approvals():
        client.approve(approval.id, by="finance-lead")
    for task in tasks[1::2]:
        client.signal(task, "go", True)
    until(lambda: crew.states().get("succeeded") == 7550, "all but the timers to finish", timeout=LONG)
    lane.advance(3600, sweep=False)
    crew.all_succeed(10_050, timeout=LONG)
    assert crew.sql("SELECT DISTINCT attempt, failures FROM runlane.task WHERE name <> 'gated'") == [(2, 0)]


def test_an_old_snapshot_loses_nothing_and_makes_a_claim_no_dearer(crew, diary, client, lane, url):
    at_first = pages_for_a_turn(client, lane, url)
    with psycopg.connect(url) as report:
        report.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        report.execute("SELECT count(*) FROM runlane.task")
        workers = crew.workers(2, lease=3 * SHORT_LEASE)
        healthy = client.enqueue("gated_once")
        diary.expect("start")
        for _ in range(10):
            tasks = client.enqueue_many(
                NewTask("nothing", session=f"s{n % 500}" if n % 2 else None) for n in range(5000)
            )
            reach(client, tasks[-2], "succeeded")
        diary.open_gate("go")
        crew.all_succeed(50_101, timeout=LONG)
        for worker in workers:
            worker.crash()
        [(open_for,)] = report.execute("SELECT extract(epoch FROM clock_timestamp() - now())::float8")
        assert lane.run(metrics.figures(None)).oldest_transaction >= open_for
        [told] = [check["detail"] for check in crew.fleet.json("doctor") if check["name"] == "oldest transaction"]
        assert f"pid {report.info.backend_pid}," in told
        crew.sql("VACUUM ANALYZE")
        meanwhile = pages_for_a_turn(client, lane, url)

    assert outcomes(client, healthy) == ["succeeded"]
    assert crew.sql("SELECT DISTINCT attempt FROM runlane.task") == [(1,)]
    crew.sql("VACUUM ANALYZE")
    afterwards = pages_for_a_turn(client, lane, url)
    assert max(meanwhile, afterwards) < 3 * at_first  # the indexes are up to two levels deeper
