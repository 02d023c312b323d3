"""Which task starts next: fairness, priority and queues."""

from collections import Counter

import pytest

from runlane import NewTask
from runlane.ledger.runs import polls
from tests.support.lane import outcome


def test_a_quiet_tenant_starts_in_the_first_batch_beside_a_deep_one(client, lane):
    client.enqueue_many([NewTask("job", tenant="noisy", priority=9)] * 1000)
    quiet = client.enqueue_many(NewTask("job", tenant=tenant) for tenant in ("calm", "quiet"))
    assert set(quiet) <= {run.task_id for run in lane.turn(room=10).claims}


def test_with_one_slot_tenants_take_turns(client, lane):
    client.enqueue_many(NewTask("job", tenant=tenant) for tenant in "aaaabbbbcc")
    assert "".join(lane.turn(room=1).claims[0].tenant for _ in range(10)) == "abcabcabab"


def test_a_tenant_gains_no_larger_share_from_more_task_names(client, lane):
    names = ("job", "mail", "report")
    client.enqueue_many([NewTask(name, tenant="varied") for name in names] * 20 + [NewTask("job", tenant="plain")] * 20)
    runs = lane.another(names=names).turn(room=12).claims
    assert Counter(run.tenant for run in runs) == {"varied": 6, "plain": 6}


def test_a_sessions_backlog_takes_one_slot_and_delays_nobody(client, lane):
    line = client.enqueue_many([NewTask("job", session="long")] * 1000)
    other = client.enqueue("job")
    runs = lane.turn(room=2).claims + lane.turn(room=1).claims
    assert [run.task_id for run in runs] == [line[0], other.id]

    newcomer = client.enqueue("job")
    assert [run.task_id for run in lane.turn([outcome(runs[0])], room=1).claims] == [newcomer.id]


@pytest.mark.parametrize("room", [1, 3])
def test_priority_orders_a_tenants_work_across_task_names(client, lane, room):
    wanted = [("job", 0), ("mail", -5), ("mail", 7), ("job", 7), ("mail", 0), ("job", 9)]
    ids = client.enqueue_many(NewTask(name, priority=priority) for name, priority in wanted)
    assert lane.another(names=("job", "mail")).drain(room) == [ids[n] for n in (5, 2, 3, 0, 4, 1)]


def test_priority_never_reorders_a_session(client, lane):
    ids = client.enqueue_many(NewTask("job", session="s", priority=priority) for priority in (0, 5, -5, 9))
    assert lane.drain(room=1) == ids


def test_a_name_that_no_worker_has_stays_queued_holds_up_no_other_and_is_reported(client, lane):
    new, known = client.enqueue_many([NewTask("new", priority=9), NewTask("job")])
    assert lane.drain(room=1) == [known]
    assert lane.deliver(new, 1) is None
    assert lane.run(polls.unserved(lane.claimant)) == {("default", "new")}

    deployed = lane.another(names=("new",))
    deployed.register()
    assert lane.run(polls.unserved(lane.claimant)) == set()
    assert [(run.task_id, run.attempt) for run in deployed.claim()] == [(new, 1)]


@pytest.mark.parametrize("next_task", [NewTask("new", session="s"), NewTask("job", session="s", queue="gpu")])
def test_a_sessions_next_task_goes_only_to_a_worker_that_serves_it(client, lane, next_task):
    _, second = client.enqueue_many([NewTask("job", session="s"), next_task])
    assert lane.turn([outcome(*lane.claim())], room=10).claims == lane.claim() == []
    assert lane.another(names=("job", "new"), queues=("default", "gpu")).started() == [second]


def test_a_task_enqueued_by_name_reaches_its_handlers_queue_and_a_chosen_queue_stands(client, lane):
    before = client.enqueue("job")
    chosen = client.enqueue("job", queue="default")
    gpu = lane.another(queues=("gpu",), queue="gpu")
    gpu.register()
    after = client.enqueue("job")
    assert gpu.started() == [before.id, after.id]
    assert lane.started() == [chosen.id]


@pytest.mark.parametrize("new_queue", ["default", "fast"])
def test_a_task_enqueued_by_name_follows_a_handler_that_moves_to_another_queue(client, lane, new_queue):
    lane.another(queues=("gpu",), queue="gpu").register()
    task = client.enqueue("job")
    deployed = lane.another(queues=(new_queue,), queue=new_queue)
    deployed.register()
    deployed.sweep()
    assert deployed.started() == [task.id]


def test_a_claim_leaves_out_large_args_however_well_they_compress(client, lane, sql):
    small, large = (client.enqueue("job", {"text": "a" * length}).id for length in (4000, 200_000))
    assert sql("SELECT max(pg_column_size(args)) < 4000 FROM runlane.task") == [(True,)]
    assert {claim.task_id: claim.args is not None for claim in lane.claim()} == {small: True, large: False}
