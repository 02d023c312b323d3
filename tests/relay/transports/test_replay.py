"""Promise 11: a handler does what it would in one plain run, or stops for review, though its worker is killed.

What is judged is the diary. A test runs all the forms of its case side by side, so that they share its two workers.
"""

from datetime import UTC, datetime, timedelta

import pytest

from tests.relay.transports.replayed import DAY, ITEMS
from tests.support.waiting import reach, until
from tests.workers.processes.crew import Crew

pytestmark = pytest.mark.processes

OWN_RESULTS = {(item, f"did {item}") for item in ITEMS}


class Workers:
    """One at a time. The second has another hash seed, and the next release of the app."""

    def __init__(self, rig):
        self._rig, self._client, self._diary = rig, rig.client, rig.diary
        self._worker = self._start(PYTHONHASHSEED="1")

    def kill(self, stalled=(), waiting=()):
        for task in stalled:
            self._diary.expect("stalled", task=task.id)
        for task in waiting:
            reach(self._client, task, "waiting", "waiting_approval")
        Crew(self._rig.fleet).kill(self._worker)
        self._diary.open_gate("killed")

    def deploy(self):
        self._worker = self._start(PYTHONHASHSEED="2", TEST_DEPLOYED="1")

    def replace(self, **tasks):
        self.kill(**tasks)
        self.deploy()

    def _start(self, **env):
        """A broker hides what a dead worker had received for a lease, so it is no longer than a busy machine needs."""
        return self._rig.worker(
            "--concurrency", 16, app="tests.relay.transports.replayed:app", RUNLANE_LEASE_SECONDS="20", **env
        )


@pytest.fixture
def workers(rig):
    return Workers(rig)


@pytest.fixture
def acts(rig):
    return lambda task: [note.what for note in rig.diary.read("act", task=task.id)]


@pytest.fixture
def seen(rig):
    """What the handler was given, in all its attempts."""
    return lambda task: [note.value for note in rig.diary.read("saw", task=task.id)]


def question_of(client, task):
    reach(client, task, "needs_review")
    [question] = client.questions(task.id)
    return question


def test_a_loop_over_unpaid_invoices_stops_and_then_pays_each_once_under_its_own_key(rig, client, workers, acts, seen):
    calls = ("effect", "lambda", "partial", "method", "declared")
    tasks = [client.enqueue("over_what_is_left", {"call": call}) for call in calls]
    tasks.append(client.enqueue("over_what_is_left_in_a_thread"))
    workers.replace(stalled=tasks)

    for task in tasks:
        stopped = reach(client, task, "needs_review", "succeeded")
        assert stopped.state == "needs_review", "it went on without meeting its effects"
        shown = question_of(client, task).model_dump_json()
        assert all(f'"{item}' in shown for item in "ABC"), shown
        assert acts(task) == ["A", "B"]
        client.review(task.id, same=False, by="reviewer")
    for task in tasks:
        reach(client, task, "succeeded")
        assert acts(task) == ITEMS
        assert set(map(tuple, seen(task))) == OWN_RESULTS
    keys = [note.key for note in rig.diary.read("act")]
    assert len(set(keys)) == len(keys)


def test_each_item_of_a_loop_gets_its_own_result_in_whatever_order_it_comes(rig, client, workers, acts, seen):
    in_sets = [client.enqueue("over_a_set", {"call": call}) for call in ("step", "effect", "spawn")]
    steps, spawning = client.enqueue("over_what_is_left", {"call": "step"}), client.enqueue("children_for_what_is_left")
    until(lambda: len(client.tasks(name="child", state="succeeded")) == len(ITEMS) + 2, "the children to end")
    workers.replace(stalled=[*in_sets, steps, spawning])

    for task in (*in_sets, steps):
        reach(client, task, "succeeded")
        assert set(map(tuple, seen(task))) == OWN_RESULTS, "an item got another's result"
        assert sorted(acts(task)) == ITEMS
    assert len({tuple(note.items) for note in rig.diary.read("order")}) == 2

    question_of(client, spawning)
    assert sorted(acts(spawning)) == ["A", "B"]
    client.review(spawning.id, same=False, by="reviewer")
    reach(client, spawning, "succeeded")
    assert sorted(acts(spawning)) == ITEMS
    assert seen(spawning) == [[item, f"did {item}"] for item in ITEMS[2:]]


def test_each_step_has_its_own_retries_and_finally_runs_after_the_last(client, workers, acts):
    tasks = releasing, flaky = client.enqueue("retries_then_releases"), client.enqueue("fails_once_in_each_step")
    workers.replace(stalled=tasks)

    for task in tasks:
        reach(client, task, "succeeded")
    assert acts(releasing) == ["work", "work", "release"]
    assert acts(flaky) == list("AABBCCDDEE")


def test_a_branch_gets_to_its_step_before_the_task_waits_for_an_approval(client, workers, acts):
    task = client.enqueue("works_beside_an_approval")
    workers.kill(waiting=[task])
    assert acts(task) == ["work"]

    workers.deploy()
    client.approve(client.approvals()[0].id, by="finance-lead")
    reach(client, task, "succeeded")
    assert acts(task) == ["work", "finish"]


def test_an_asyncio_timeout_over_a_wait_holds_no_slot_and_fires_in_every_replay(rig, client, lane, workers, acts, seen):
    short, long = (
        [client.enqueue("times_out", {"how": how, "seconds": seconds}) for how in ("timeout", "wait_for")]
        for seconds in (2, DAY)
    )
    workers.kill(stalled=short, waiting=long)
    for task in short:
        began, timed_out = (rig.diary.read(event, task=task.id)[0].at for event in ("began", "saw"))
        assert timed_out - began > 1.9
        client.signal(task.id, "word", "too late")
    assert [(seen(task), client.runs(task.id)[-1].outcome) for task in long] == [([], "suspended")] * 2

    lane.advance(DAY, sweep=False)
    workers.deploy()
    for task in short + long:
        reach(client, task, "succeeded")
        assert seen(task) == ["timed out"] * (2 if task in short else 1)
        assert acts(task) == ["give up"]


def test_a_race_has_the_same_winner_when_both_have_ended_by_the_replay(client, workers, acts, seen):
    forms = [{"how": how, "winner": winner} for how in ("wait", "as_completed") for winner in "ab"]
    tasks = [client.enqueue("races", form) for form in forms]
    workers.replace(stalled=tasks)

    for task, form in zip(tasks, forms, strict=True):
        state = reach(client, task, "succeeded", "needs_review").state
        assert seen(task) == [form["winner"]] * 2, "the replay had another winner"
        assert (state, acts(task)) == ("succeeded", [form["winner"]])


def test_branches_share_their_steps_names(rig, client, workers, acts, seen):
    tasks = [client.enqueue("fans_out", {"how": how}) for how in ("gather", "group", "semaphore")]
    for task, finished in zip(tasks, (4, 4, 3), strict=True):
        rig.diary.expect("stalled", 2, task=task.id)
        rig.diary.expect("saw", finished, task=task.id)
    workers.replace()

    stores = {item: f"store {item}, did fetch {item}" for item in ITEMS}
    for task in tasks:
        reach(client, task, "succeeded")
        assert sorted(acts(task)) == [*(f"fetch {item}" for item in ITEMS), *stores.values()]
        assert set(map(tuple, seen(task))) == {(item, f"did {store}") for item, store in stores.items()}


def test_a_changed_path_stops_before_its_effect_unless_it_was_patched(rig, client, lane, workers, acts, seen):
    renamed, shipping = client.enqueue("renamed"), client.enqueue("ships_or_refunds")
    unpatched, patched = (client.enqueue("warns", {"patched": patched}) for patched in (False, True))
    workers.kill(waiting=[renamed, shipping, unpatched, patched])
    rig.diary.open_gate("sold out")
    lane.advance(DAY, sweep=False)
    workers.deploy()
    newer = client.enqueue("warns", {"patched": True})
    for task in (renamed, unpatched, patched, newer):
        client.signal(task.id, "go")

    for task in (renamed, unpatched, shipping):
        reach(client, task, "needs_review", "succeeded")
    assert list(map(acts, (renamed, unpatched, shipping))) == [["pay"], ["pay"], ["ship"]], "it acted on a new path"
    assert "'refund'" in reach(client, shipping, "needs_review").error
    client.review(renamed.id, same=True, by="reviewer")
    for task in (renamed, patched, newer):
        reach(client, task, "succeeded")
    assert list(map(acts, (renamed, patched, newer))) == [["pay"], ["pay"], ["warn", "pay"]]
    assert seen(renamed) == ["did pay"] * 2


def test_finally_runs_once_at_the_real_end_of_a_task_that_waits(client, lane, workers, acts):
    cancelled = client.enqueue("cleans_up", session="a")
    expiring = client.enqueue("cleans_up", session="b", deadline=datetime.now(UTC) + timedelta(hours=1))
    followers = [client.enqueue("next_in_line", {"behind": it.id}, session=it.session) for it in (cancelled, expiring)]
    workers.kill(waiting=[cancelled, expiring])
    assert acts(cancelled) == acts(expiring) == []

    client.cancel(cancelled.id)
    lane.advance(DAY, sweep=False)
    workers.deploy()
    for task in followers:
        reach(client, task, "succeeded")
    assert acts(cancelled) == acts(expiring) == ["clean", "next in line"], (
        "it did not clean up once, before its successor"
    )
    assert [client.get(task.id).state for task in (cancelled, expiring)] == ["cancelled", "expired"]


def test_what_may_change_between_attempts_needs_no_review(client, lane, workers, acts):
    expected = {
        "jitters": ["before", "after"],
        "edited": ["old quote", "did old quote"],
        "refreshes": ["pay 40", "thank"],
        "reconnects": ["first", "second"],
    }
    tasks = [client.enqueue(name) for name in expected]
    until(lambda: len(acts(tasks[-1])) == 2, "the step's second try")
    workers.kill(waiting=tasks)
    lane.advance(61, sweep=False)
    workers.deploy()

    assert {task.name: acts(reach(client, task, "succeeded")) for task in tasks} == expected


def test_a_saga_that_is_killed_as_it_undoes_goes_on_in_reverse_and_keeps_its_session(client, workers, acts):
    failing = client.enqueue("saga", {"call": "step", "fails": True}, session="a")
    cancelled = client.enqueue("saga", {"call": "effect", "fails": False}, session="b")
    followers = [client.enqueue("next_in_line", {"behind": it.id}, session=it.session) for it in (failing, cancelled)]
    client.cancel(reach(client, cancelled, "waiting").id)
    workers.replace(stalled=[failing, cancelled])

    undone = ["flight", "hotel", "car", "undo: did car", "undo: did hotel", "undo: did flight", "next in line"]
    question_of(client, cancelled)  # an effect's undo is an effect, and this one was cut short
    assert acts(cancelled) == undone[:4]
    with pytest.warns(RuntimeWarning, match="not known to be dead"):
        client.review(cancelled.id, happened=False, by="reviewer")
    for task in followers:
        reach(client, task, "succeeded")
    for task, state in ((failing, "failed"), (cancelled, "cancelled")):
        assert acts(task) == undone
        assert "Undone: 3 of 3." in reach(client, task, state).error


def test_a_task_that_restarts_keeps_its_signals_and_its_session_and_repeats_no_key(rig, client, workers, acts):
    task = client.enqueue("lives_on", session="s")
    follower = client.enqueue("next_in_line", {"behind": task.id}, session="s")
    for word in "xyz":
        client.signal(task.id, "word", word)
    workers.replace(stalled=[task])

    reach(client, follower, "succeeded")
    assert acts(task) == ["x in life 1", "y in life 2", "z in life 3", "next in line"]
    assert len({note.key for note in rig.diary.read("act")[:3]}) == 3
