"""Named limits and pauses in the ledger, with the worker played by hand."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from runlane import Conflict, InvalidInput, Limit, NewTask, NotFound
from runlane.ledger.channels import channels
from runlane.ledger.limits import permits
from runlane.ledger.ops import Query
from tests.ledger.test_plans import Meter, keep_autovacuum_away
from tests.support.lane import Lane, outcome, sleep

GATE = {"kind": "limit", "name": "", "occurrence": 1, "seconds": None, "awaits": {}}
ONE = Limit("one", concurrency=1, across_tenants=True)
EACH = Limit("each", concurrency=1, key=lambda key: key)


def is_granted(lane, claim, *limits, **arguments):
    wanted = [limit.permit(claim.tenant, arguments) for limit in limits]
    return lane.run(permits.want(claim, "", wanted)).get("granted")


def admitted(lane, *limits, key=lambda claim: claim.tenant):
    """Claims all that it can, as a worker does, and gives the runs that got their permits."""
    for limit in limits:
        lane.run(permits.declare(limit))
    claims = lane.claim(1000)
    granted = [claim for claim in claims if is_granted(lane, claim, *limits, key=key(claim))]
    lane.turn([outcome(claim, "suspended", waits=[GATE]) for claim in claims if claim not in granted])
    return granted


def ids(claims):
    return [claim.task_id for claim in claims]


def test_a_line_goes_by_priority_and_then_by_age(client, lane):
    client.enqueue("job")
    [run] = admitted(lane, ONE)
    old, new, urgent = client.enqueue_many([NewTask("job"), NewTask("job"), NewTask("job", priority=1)])
    assert admitted(lane, ONE) == []
    order = []
    for _ in range(3):
        lane.settle(run)
        [run] = admitted(lane, ONE)
        order.append(run.task_id)
    assert order == [urgent, old, new]


def test_a_permit_goes_with_its_lease(client, lane):
    client.enqueue_many([NewTask("job")] * 2)
    [lost] = admitted(lane, ONE)
    lane.advance(601)
    [successor] = admitted(lane, ONE)
    assert successor.task_id != lost.task_id
    assert lane.run(permits.want(lost, "", [ONE.permit("default", {})])) == {"stopped": "lost"}


def test_a_cancelled_run_keeps_its_permit_until_it_has_stopped(client, lane):
    first, second, third = client.enqueue_many([NewTask("job")] * 3)
    [run] = admitted(lane, ONE)
    client.cancel(first)
    client.cancel(second)
    lane.sweep()
    assert admitted(lane, ONE) == []
    lane.settle(run, "cancelled")
    assert ids(admitted(lane, ONE)) == [third]


def test_a_request_that_is_sent_again_is_charged_once(client, lane):
    two = Limit("two", rate=2, per=3600)
    client.enqueue("job")
    [run] = admitted(lane, two)
    assert is_granted(lane, run, two)
    client.enqueue_many([NewTask("job")] * 2)
    assert len(admitted(lane, two)) == 1


def test_racing_workers_never_pass_a_limit(client, lane):
    three = Limit("three", concurrency=3, across_tenants=True)
    lane.run(permits.declare(three))
    client.enqueue_many([NewTask("job", tenant=f"t{n}") for n in range(24)])
    workers = [lane.another() for _ in range(8)]
    claims = [worker.claim(3) for worker in workers]
    with ThreadPoolExecutor(8) as pool:
        granted = pool.map(lambda worker, own: sum(is_granted(worker, it, three) for it in own), workers, claims)
    assert sum(granted) == 3


def test_waiting_for_a_key_keeps_no_place_in_a_shared_limit(client, lane):
    two = Limit("two", concurrency=2, across_tenants=True)
    client.enqueue_many([NewTask("job", tenant="busy")] * 20)
    [busy] = admitted(lane, EACH, two)
    client.enqueue_many([NewTask("job", tenant="quiet"), NewTask("job", tenant="third")])
    assert len(admitted(lane, EACH, two)) == 1
    lane.settle(busy)  # the next of its key moves to the shared line, and the other eighteen stay asleep
    assert len(admitted(lane, EACH, two) + admitted(lane, EACH, two)) == 1
    assert sum(task.attempt > 1 for task in client.tasks(tenant="busy")) == 1


def test_room_that_was_kept_for_a_task_that_never_comes_goes_to_the_next(client, lane):
    client.enqueue("job")
    [run] = admitted(lane, ONE)
    client.enqueue("job", queue="abandoned")
    assert admitted(lane.another(queues=("abandoned",)), ONE) == []
    last = client.enqueue("job")
    assert admitted(lane, ONE) == []
    lane.settle(run)
    assert admitted(lane, ONE) == []
    lane.advance(11)
    assert ids(admitted(lane, ONE)) == [last.id]


def test_a_paused_tenant_keeps_no_place_in_a_shared_limit(client, lane):
    client.enqueue_many([NewTask("job", tenant="paused")] * 4)
    [run] = admitted(lane, ONE)
    other = client.enqueue("job")
    assert admitted(lane, ONE) == []
    client.pause_tasks(for_tenant="paused")
    lane.settle(run)
    assert ids(admitted(lane, ONE)) == [other.id]


def test_an_effect_in_doubt_gets_its_permit_back_for_the_reconcile_check(client, lane):
    first, _ = client.enqueue_many([NewTask("job")] * 2)
    [run] = admitted(lane, ONE)
    lane.intend(run, "pay", reconcilable=True)
    lane.advance(601)
    assert ids(admitted(lane, ONE)) == [first]


def test_a_replaced_task_that_comes_late_does_not_run_after_its_successor(client, lane):
    latest = Limit("latest", overlap="replace")
    lane.run(permits.declare(latest))
    client.enqueue_many([NewTask("job")] * 2)
    older, newer = lane.claim()
    assert is_granted(lane, newer, latest)
    lane.settle(newer)
    assert not is_granted(lane, older, latest)
    assert client.get(older.task_id).error == "A newer task replaced it under the limit 'latest'."


@pytest.mark.parametrize("end", ["settle", "cancel"])
def test_a_task_that_was_queued_while_its_key_was_taken_is_dropped_however_late_a_worker_comes(client, lane, end):
    alone = Limit("alone", overlap="drop")
    holder = client.enqueue("job")
    [run] = admitted(lane, alone)
    early, late = client.enqueue_many([NewTask("job")] * 2)
    if end == "settle":
        lane.settle(run)
    else:  # which leaves the line's look for the next sweep
        lane.suspend(run, sleep(60))
        client.cancel(holder.id)
    after = client.enqueue("job")
    first, second, third = lane.claim()
    assert not is_granted(lane, first, alone)
    lane.advance(400)
    assert not is_granted(lane, second, alone)
    assert (third.task_id, is_granted(lane, third, alone)) == (after.id, True)
    assert all(client.get(it).error.startswith("It was dropped") for it in (early, late))


def test_nothing_of_a_key_is_left_once_its_tasks_have_ended_and_its_debt_is_paid(client, lane, sql):
    hourly = Limit("hourly", rate=1, per=3600, key=lambda key: key)
    client.enqueue("job")
    [run] = admitted(lane, hourly)
    lane.settle(run)
    left = "SELECT (SELECT count(*) FROM runlane.permit), count(DISTINCT id) FROM runlane.limit_line"
    assert sql(left) == [(0, 1)]
    lane.advance(3601)
    assert sql(left) == [(0, 0)]
    assert sql("SELECT * FROM runlane.limit_look") == []


def test_an_operators_numbers_take_effect_at_once_and_outlive_a_declaration(client, lane):
    client.enqueue_many([NewTask("job")] * 5)
    assert len(admitted(lane, ONE)) == 1
    client.set_limit("one", concurrency=3)
    lane.sweep()
    assert len(admitted(lane, Limit("one", concurrency=2, across_tenants=True))) == 2
    [found] = client.limits()
    assert (found.concurrency, found.declared_concurrency, found.held, found.waiting) == (3, 2, 3, 2)
    client.reset_limit("one")
    assert client.limits()[0].concurrency == 2
    logged = [(entry.action, entry.subject, entry.detail) for entry in client.audit_log(action="limit")]
    assert logged == [("limit.reset", "one", ""), ("limit.set", "one", "concurrency=3")]


def test_one_tenant_can_have_numbers_of_its_own(client, lane):
    lane.run(permits.declare(EACH))
    client.set_limit("each", concurrency=2, for_tenant="large")
    client.enqueue_many([NewTask("job", tenant=tenant) for tenant in ("large", "small") * 3])
    assert sorted(claim.tenant for claim in admitted(lane, EACH)) == ["large", "large", "small"]
    assert [(it.tenant, it.concurrency, it.held) for it in client.limits()] == [(None, 1, 3), ("large", 2, 2)]


def test_a_change_that_cannot_be_made_says_why(client, lane):
    lane.run(permits.declare(ONE))
    with pytest.raises(NotFound, match=r"There is no limit 'onee'\. Did you mean 'one'"):
        client.set_limit("onee", concurrency=2)
    with pytest.raises(InvalidInput, match="across tenants"):
        client.set_limit("one", concurrency=2, for_tenant="acme")
    with pytest.raises(InvalidInput, match="more than 0"):
        client.set_limit("one", rate=0)
    with pytest.raises(InvalidInput, match="Give the queue"):
        client.pause_tasks()
    assert client.audit_log() == []


def test_why_names_the_limit_and_its_holders(client, lane):
    holder, waiter = client.enqueue_many([NewTask("job", tenant="acme")] * 2)
    admitted(lane, EACH)
    [reason] = client.why(waiter).reasons
    assert reason.text == (
        f"It waits for the limit 'each', with the key 'acme'. That allows 1 at once, and is held by task {holder}."
    )
    assert reason.commands == ["runlane limits set each --concurrency 2 --tenant acme"]
    assert reason.blocker.task_id == holder


@pytest.mark.parametrize("pause", [{"queue": "mail"}, {"name": "send"}, {"for_tenant": "acme"}])
def test_a_pause_holds_its_tasks_on_both_transports_and_no_others(client, lane, pause):
    worker = lane.another(names=("job", "send"), queues=("default", "mail"))
    worker.register()
    worker.run(channels.report_ready(worker.claimant.id, ["default", "mail"], 60))
    covered = {"queue": "mail", "tenant": "acme", "session": "line"}
    client.enqueue("send", **covered)
    [running] = worker.claim()
    held = [client.enqueue("send", **covered).id, client.enqueue("send", **covered | {"session": None}).id]
    other = client.enqueue("job").id
    client.pause_tasks(**pause)

    assert ids(worker.turn([outcome(running)], room=10).claims) == [other]
    assert worker.claim() == worker.reserve() == []
    assert worker.deliver(held[0], 1) is None
    assert [reason.cause for reason in client.why(held[1]).reasons] == ["tasks_paused"]
    assert len(client.pauses()) == 1
    client.resume_tasks(**pause)
    assert held[1] in [row.task_id for row in worker.reserve()]
    assert sorted(worker.drain()) == sorted(held)
    assert [entry.action for entry in client.audit_log()] == ["tasks.resume", "tasks.pause"]


def test_a_paused_task_that_must_run_alone_keeps_no_worker_idle(client, lane):
    client.enqueue("job", tenant="acme")
    [run] = lane.claim()
    lane.settle(run, "failed", killed=True)
    assert lane.turn().isolated_waiting
    client.pause_tasks(for_tenant="acme")
    assert not lane.turn().isolated_waiting


def test_a_debounce_begins_afresh_after_its_task_was_cancelled(client, lane):
    quiet = Limit("quiet", debounce=60, max_debounce=100)
    first = client.enqueue("job")
    assert admitted(lane, quiet) == []
    client.cancel(first.id)
    lane.advance(200)
    client.enqueue("job")
    assert admitted(lane, quiet) == []
    lane.advance(61)
    assert len(admitted(lane, quiet)) == 1


def test_a_resume_that_leaves_the_tasks_paused_says_so(client):
    client.pause_tasks(queue="mail")
    with pytest.raises(Conflict, match="pause of the queue 'mail' still covers"):
        client.resume_tasks(queue="mail", name="send")


@pytest.mark.parametrize("relayed", [False, True])
def test_a_tasks_own_rate_counts_only_starts(client, lane, relayed):
    worker = lane.another(rate=0.001)
    worker.register()
    worker.run(channels.report_ready(worker.claimant.id, ["default"], 6000))

    def claim():
        return [worker.deliver(row.task_id, row.attempt) for row in worker.reserve()] if relayed else worker.claim()

    first, second, _ = client.enqueue_many([NewTask("job")] * 3)
    for nap in ("one", "two"):
        [run] = claim()
        assert run.task_id == first
        worker.suspend(run, sleep(1, nap))
        worker.advance(2)
    [run] = claim()
    worker.settle(run)
    worker.advance(1000)
    worker.renew()
    assert ids(claim()) == [second]


def test_no_priority_lets_a_retry_pass_its_tasks_rate(client, lane):
    worker = lane.another(rate=0.001)
    worker.register()
    client.enqueue("job", priority=2**31 - 1)
    [run] = worker.claim()
    worker.settle(run, "failed", backoff=0)
    assert worker.claim() == []


@pytest.mark.counts_reads
def test_a_task_with_no_limit_touches_no_table_of_limits(client, lane, sql):
    client.enqueue_many([NewTask("job", tenant=f"t{n}", session=f"s{n % 2}" if n % 2 else None) for n in range(40)])
    touched = """
        SELECT relname, idx_scan + seq_scan + n_tup_ins AS uses
        FROM pg_stat_user_tables WHERE relname ~ 'limit|permit|pause'"""

    def uses():
        yield Query("SELECT pg_stat_force_next_flush()")
        return {row["relname"]: row["uses"] for row in (yield Query(touched))}

    before = lane.run(uses())
    runs = lane.claim(100)
    lane.turn([outcome(run) for run in runs])
    assert (len(runs), len(before)) == (40, 6)
    after = lane.run(uses())
    assert after.pop("pause") - before.pop("pause") <= 4  # for each poll, and not for each of its lanes
    assert after == before


@pytest.mark.breaks_the_ledger
def test_what_a_limit_reads_does_not_grow_with_its_lines(client, url, sql):
    keep_autovacuum_away(sql)
    lane = Lane(url)

    def costs():
        measuring = Meter(lane)
        with measuring("an idle poll and sweep"):
            assert lane.claim() == []
            lane.sweep()
        client.enqueue("job")
        with measuring("a task without limits"):
            lane.drain()
        with measuring("a turn in a line"):
            lane.settle(holders.pop())
            holders.extend(admitted(lane, EACH))
        assert len(holders) == 1
        return measuring.costs

    client.enqueue_many([NewTask("job")] * 20)
    holders = admitted(lane, EACH)
    few = [costs() for _ in range(7)][-1]  # by now the plans are kept
    sql("""
        INSERT INTO runlane.permit (task_id, call, line, name, tenant, state, cost, place, ticket, whole)
        SELECT gen_random_uuid(), '', CASE WHEN n > 10000 THEN l.id ELSE md5(n::text)::uuid END, 'each', 'default',
            CASE WHEN n > 10000 THEN 'waiting' ELSE 'held' END, 1, n, n, false
        FROM runlane.limit_line l, generate_series(1, 20000) n WHERE l.version = 0;
        INSERT INTO runlane.limit_line
        SELECT md5(n::text)::uuid, 'each', 'default', 0, now() FROM generate_series(1, 10000) n;
        INSERT INTO runlane.limit_look (line, due_at) SELECT id, now() + '1 hour' FROM runlane.limit_line;
        SELECT pg_stat_force_next_flush()""")
    costs()
    many = costs()
    lane.close()
    for statement, cost in many.items():
        assert cost["rows"] <= few[statement]["rows"] + 60, (statement, few, many)
        assert cost["buffers"] <= 2 * few[statement]["buffers"] + 20, (statement, few, many)


_READ_OF_PERMITS = """
SELECT (SELECT idx_scan FROM pg_stat_user_tables WHERE relname = 'permit') AS scans,
    (SELECT sum(idx_blks_hit + idx_blks_read) FROM pg_statio_user_tables WHERE relname IN ('permit', 'step')) AS buffers
"""


@pytest.mark.counts_reads
def test_a_key_that_nobody_waits_for_is_read_only_to_count_it_and_to_free_it(client, lane, sql):
    keep_autovacuum_away(sql)
    client.enqueue_many([NewTask("job")] * 20)
    with (measuring := Meter(lane, _READ_OF_PERMITS))("it"):
        runs = admitted(lane, EACH, key=lambda claim: claim.task_id)
        lane.turn([outcome(run) for run in runs])
    assert len(runs) == 20
    assert measuring.costs["it"]["scans"] <= 10 * 20
    assert measuring.costs["it"]["buffers"] <= 18 * 20
