"""Drives the real ledger and the model with the same random moves, and compares them after each.

Time moves in steps of 100 s and every timer lies halfway between two, so the real clock never decides anything.
"""

import os
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from runlane import Budget, Conflict, State
from runlane.ledger.connections.errors import Fenced
from tests.ledger.model import ATTEMPTS, FINAL, Model, Wait
from tests.support import lane as hand
from tests.support.reused import EMPTY_EVERY_TABLE

EXAMPLES = int(os.environ.get("STATE_MACHINE_EXAMPLES", "20"))

picks = st.integers(0, 59)
sessions = st.sampled_from([None, "a", None, "b"])
timers = st.sampled_from([None, 50, None, 150, None, 250])
rarely = st.sampled_from([False, False, False, True])


def pick(number, among):
    return among[number % len(among)] if among else None


def accepted(action, *args, **options):
    try:
        action(*args, **options)
    except Conflict:
        return False
    return True


class Ledger(RuleBasedStateMachine):
    def __init__(self, client, lane, sql, seen):
        super().__init__()
        self.client, self.lane, self.sql, self.seen = client, lane, sql, seen
        sql(EMPTY_EVERY_TABLE)
        self.model = Model()
        self.names = (f"n{number}" for number in count())
        self.runs = {}
        self.former_runs = []
        self.keys = {}
        self.requests = {}
        self.approvals = []

    def adopt(self, claims, tasks):
        by_id = {claim.task_id: claim for claim in claims}
        assert sorted(claim.task_id for claim in claims) == sorted(task.id for task in tasks)
        for task in tasks:
            self.runs[task] = by_id[task.id]
            assert (self.runs[task].attempt, self.runs[task].failures) == (task.attempt, task.failures)

    def some_run(self, number):
        """A task whose run owns its lease. Work is made if there is none, so that few moves are wasted."""
        while not (live := [task for task in self.model.tasks if task.leased and not task.lapsed]):
            if not self.model.runnable():
                self.model.add(self.client.enqueue("job").id)
            self.claim_everything()
        return pick(number, live)

    def end_run(self, task, how, wait=None, **details):
        if wait:
            details["waits"] = [self.requests[open] for open in (*task.waits, wait)]
        if how == "permanent":
            details["permanent"] = True
        self.former_runs.append(self.runs[task])
        self.model.end_run(task, how, details.get("backoff"), wait)
        return hand.outcome(self.runs[task], "failed" if how == "permanent" else how, **details)

    def suspend(self, task, wait, request):
        self.requests[wait] = request
        if wait.kind == "approval" and task.state == "running" and not task.doubts:
            self.approvals.append((task, wait))
        assert not self.lane.turn([self.end_run(task, "suspended", wait)]).refused

    @initialize(lines=st.lists(sessions, min_size=3, max_size=6))
    def begin(self, lines):
        for session in lines:
            budget = Budget(tokens=100)
            self.model.add(self.client.enqueue("job", session=session, budget=budget).id, session, tokens_left=100)

    @rule(session=sessions, key=st.sampled_from([None, "k", None, "l"]), run_at=timers, deadline=timers, holds=rarely)
    def enqueue(self, session, key, run_at, deadline, holds):
        options = {"session": session, "run_at": run_at, "deadline": deadline}
        task = self.client.enqueue("job", key=key, on_failure="hold" if holds else "continue", **options)
        if key in self.keys:
            assert task.id == self.keys[key]
            assert not accepted(self.client.enqueue, "job", {"other": "args"}, key=key)
            return
        self.model.add(task.id, holds=holds, **options)
        if key:
            self.keys[key] = task.id

    @rule()
    def claim_everything(self, claims=()):
        claims = list(claims)
        for _ in range(50):
            claims += self.lane.claim()
            if not self.sql("SELECT 1 FROM runlane.outbox"):
                break
        self.adopt(claims, self.model.claim_all())

    @rule(number=picks, duplicate=rarely)
    def deliver(self, number, duplicate):
        task = pick(number, self.model.tasks if duplicate else [t for t in self.model.tasks if t.state == "queued"])
        if task:
            claims = self.lane.turn(room=2, offered=[(task.id, task.attempt + (not duplicate))] * 2).claims
            self.adopt(claims, [task] if not duplicate and self.model.claim(task) else [])

    @rule(number=picks, how=st.sampled_from(["succeeded", "permanent", "succeeded", "released"]), claims=st.booleans())
    def settle(self, number, how, claims):
        turn = self.lane.turn([self.end_run(self.some_run(number), how)], room=100 if claims else 0)
        assert not turn.refused
        if claims:
            self.claim_everything(turn.claims)

    @rule(number=picks, backoff=timers, times=st.integers(1, ATTEMPTS))
    def fail(self, number, backoff, times):
        task = self.some_run(number)
        for again in reversed(range(times)):
            assert not self.lane.turn([self.end_run(task, "failed", backoff=0 if again else backoff or 0)]).refused
            if not again or task.state != "queued":
                return
            claim = self.lane.deliver(task.id, task.attempt + 1)
            self.adopt([claim] if claim else [], [task] if self.model.claim(task) else [])
            if not claim:
                return

    @rule(number=picks, kind=st.sampled_from(["approval", "signal", "sleep"]), seconds=timers, quorum=st.integers(1, 2))
    def wait(self, number, kind, seconds, quorum):
        task, name = self.some_run(number), next(self.names)
        request = {
            "approval": hand.approval(name, expires=seconds, quorum=quorum),
            "signal": hand.signal(name=name, timeout=seconds),
            "sleep": hand.sleep(seconds or 50, name),
        }[kind]
        self.suspend(task, Wait(kind, name, self.model.after(request["seconds"]), need=quorum), request)

    @rule(number=picks, options=st.lists(st.tuples(timers, rarely), min_size=1, max_size=3), need=st.integers(0, 3))
    def spawn(self, number, options, need):
        task, children = self.some_run(number), []
        if task.state == "cancelled":
            with pytest.raises(Fenced, match="cancelled"):
                self.lane.spawn(self.runs[task], next(self.names))
            return
        for deadline, funded in options:
            name, session = next(self.names), None if need else "a"
            given = {"session": session, "deadline": deadline, "budget": Budget(tokens=50) if funded else None}
            child = self.lane.spawn(self.runs[task], name, **given)
            assert self.lane.spawn(self.runs[task], name, **given) == child
            children.append(self.model.add(child, session, None, deadline, task, tokens_left=50 if funded else None))
        if need:
            wait = Wait("join", next(self.names), children=tuple(children), need=min(need, len(children)))
            self.suspend(task, wait, hand.join([child.id for child in children], wait.need, wait.name))

    @rule(number=picks, tokens=st.sampled_from([70, 30, 50, 120]))
    def spend(self, number, tokens):
        task, name = self.some_run(number), next(self.names)
        if task.state == "running":
            fits = self.model.spend(task, tokens)
            self.seen.add(f"charged: {fits}")
            for _ in range(2):
                assert (self.lane.spend(self.runs[task], name, tokens=tokens) is None) == fits

    @rule(number=picks, returns=st.booleans())
    def effect(self, number, returns):
        task, name = self.some_run(number), next(self.names)
        assert self.lane.intend(self.runs[task], name) == (task.state == "running")
        task.has_stored |= task.state == "running"
        if task.state == "running" and returns:
            assert self.lane.store(self.runs[task], name, effect=True)
        elif task.state == "running":
            task.doubts.add(name)

    @rule(number=picks, swept=st.booleans())
    def lose_lease(self, number, swept):
        task = self.some_run(number)
        self.sql("UPDATE runlane.task_row SET lease_until = now() WHERE id = %s", task.id)
        task.lapsed = True
        self.former_runs.append(self.runs[task])
        if swept:
            self.sweep()
        self.write_too_late(-1)

    @rule(number=picks)
    def write_too_late(self, number):
        if run := pick(number, self.former_runs):
            assert not self.lane.intend(run, "late")
            assert not self.lane.settle(run)
            with pytest.raises(Fenced, match="lost"):
                self.lane.spawn(run, "late")

    @rule(unswept=rarely)
    def let_time_pass(self, unswept):
        self.lane.advance(100, sweep=False)
        self.model.pass_time(100)
        assert self.lane.renew() == {self.runs[t].fence for t in self.model.tasks if t.leased and not t.lapsed}
        if not unswept:
            self.sweep()

    def sweep(self):
        while self.lane.sweep().moved:
            pass
        self.model.sweep()

    @rule(number=picks, person=st.sampled_from(["auditor", "finance-lead"]), rejects=rarely)
    def answer(self, number, person, rejects):
        if not any(wait.status == "pending" for _, wait in self.approvals):
            self.wait(number, "approval", None, quorum=1 + number % 2)
        if self.approvals:
            task, wait = pick(number, self.approvals[-3:])
            action, verdict = (self.client.reject, "rejected") if rejects else (self.client.approve, "approved")
            taken = accepted(action, hand.approval_id(self.requests[wait]), by=person)
            assert taken == self.model.answer(task, wait, person, verdict)

    @rule(number=picks, anyone=rarely)
    def signal(self, number, anyone):
        listening = [task for task in self.model.tasks if any(wait.kind == "signal" for wait in task.waits)]
        task, value = pick(number, listening if listening and not anyone else self.model.tasks), next(self.names)
        assert accepted(self.client.signal, task.id, "go", value) == self.model.signal(task, value)

    @rule(number=picks, anyone=st.booleans())
    def cancel(self, number, anyone):
        heads = [line[0] for session, line in self.model.lines.items() if session and len(line) > 1]
        task = pick(number, heads if heads and not anyone else self.model.tasks)
        assert accepted(self.client.cancel, task.id) == self.model.cancel(task)

    @rule(number=picks, anyone=rarely)
    def retry(self, number, anyone):
        # The client waits for a cancelled run to stop, which none does here by itself.
        stopped = [task for task in self.model.tasks if not task.leased]
        if task := pick(number, [task for task in stopped if anyone or task.state in FINAL - {"succeeded"}]):
            assert accepted(self.client.retry, task.id) == self.model.retry(task)

    @rule(number=picks, happened=st.booleans())
    def review(self, number, happened):
        if task := pick(number, [task for task in self.model.tasks if task.doubts and not task.leased]):
            self.client.review(task.id, happened=happened, by="auditor", effect=min(task.doubts))
            self.model.review(task, min(task.doubts))
            self.seen.add("reviewed")

    @rule(session=st.sampled_from("ab"), pauses=st.booleans())
    def pause_or_resume(self, session, pauses):
        (self.client.pause if pauses else self.client.resume)(session)
        (self.model.paused.add if pauses else self.model.paused.discard)(session)

    @invariant()
    def the_ledger_agrees_with_the_model(self):
        stored = self.sql("SELECT id::text, state, attempt, failures, fence IS NOT NULL FROM runlane.task ORDER BY id")
        assert stored == [(t.id, t.state, t.attempt, t.failures, t.leased) for t in self.model.tasks]
        self.seen.update("cleaning up" if task.ending else task.state for task in self.model.tasks)

    @rule()
    def audit(self):
        assert [finding for finding in self.client.audit() if finding.violations] == []

    def teardown(self):
        self.audit()
        for _ in range(100):
            if all(task.state in FINAL and not task.leased for task in self.model.tasks):
                break
            self.help_everything_along()
            self.the_ledger_agrees_with_the_model()
        assert self.sql("SELECT id FROM runlane.task WHERE ended_at IS NULL OR place IS NOT NULL") == []
        received = {name: value for task in self.model.tasks for name, value in task.received.items()}
        taken = (
            "SELECT name, value ->> 'value' FROM runlane.step WHERE kind = 'signal' AND value -> 'value' IS NOT NULL"
        )
        assert dict(self.sql(taken)) == received
        decided = {hand.approval_id(self.requests[wait]): wait.status for _, wait in self.approvals}
        assert dict(self.sql("SELECT id::text, status FROM runlane.approval")) == decided
        self.seen.update(f"approval: {status}" for status in decided.values())
        self.audit()

    def help_everything_along(self):
        """Does only what people and healthy workers would, and cancels nothing."""
        for session in sorted(self.model.paused):
            self.pause_or_resume(session, pauses=False)
        self.review(0, happened=True)
        for task in self.model.tasks:
            for wait in task.waits if task.state not in FINAL else []:
                if wait.kind == "approval":
                    taken = accepted(self.client.reject, hand.approval_id(self.requests[wait]), by="auditor")
                    assert taken == self.model.answer(task, wait, "auditor", "rejected")
                elif wait.kind == "signal":
                    assert accepted(self.client.signal, task.id, "go", "end") == self.model.signal(task, "end")
        self.claim_everything()
        for task in self.model.tasks:
            if task.leased and not task.lapsed:
                assert not self.lane.turn([self.end_run(task, "succeeded")]).refused
        self.let_time_pass(unswept=False)


@pytest.mark.filterwarnings("ignore:Worker .* is not known to be dead")
@pytest.mark.timeout(max(180, 3 * EXAMPLES))
def test_the_ledger_follows_the_model_and_everything_can_still_finish(client, lane, sql):
    worker, seen = lane.another(attempts=ATTEMPTS, timeout=10**6), set()
    verdicts = {f"approval: {status}" for status in ("approved", "rejected", "expired", "withdrawn")}
    wanted = {*State, *verdicts, "reviewed", "cleaning up", "charged: True", "charged: False"}
    ten_examples = settings(
        max_examples=10,
        stateful_step_count=60,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    # What a seed gives depends on hypothesis's release, so go on a little if something has yet to be reached.
    for done in range(10, EXAMPLES + 100, 10):
        run_state_machine_as_test(seed(done)(lambda: Ledger(client, worker, sql, seen)), settings=ten_examples)
        if done >= EXAMPLES and seen >= wanted:
            break
    assert seen >= wanted
