"""Workers, people and the sweep all at once, on few enough sessions that they keep meeting."""

import os
import random
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest

from runlane import Budget, Conflict, InvalidInput, NewTask
from runlane.ledger.connections.errors import Fenced
from tests.support.lane import approval, join, outcome, signal, sleep
from tests.support.racing import race
from tests.support.waiting import until

ROUNDS = int(os.environ.get("CROWD_ROUNDS", "40"))
SESSIONS = ["a", "b", "c", "d", None, None]


class Crowd:
    def __init__(self, client):
        self.client = client
        self.starts = Counter()

    def work(self, lane, dice):
        outcomes = []
        for _ in range(ROUNDS):
            runs = lane.turn(outcomes, room=dice.randint(1, 6)).claims
            self.starts.update((run.task_id, run.attempt) for run in runs)
            outcomes = [self.handle(lane, run, dice) for run in runs]
        lane.turn(outcomes)

    def handle(self, lane, run, dice):
        name, move = f"in attempt {run.attempt}", dice.randrange(12)
        waits = [approval(name, expires=dice.choice([None, 0.02])), signal(name=name), sleep(0.01, name)]
        try:
            lane.spend(run, name, tokens=7)
            if move < 3:
                return outcome(run, "suspended", waits=waits[move:][:2])
            if move == 3:
                children = [lane.spawn(run, f"{n} {name}", deadline=dice.choice([None, 0.01])) for n in range(3)]
                return outcome(run, "suspended", waits=[join(children, dice.randint(1, 3), name)])
            if move == 4:
                lane.spawn(run, name, session=dice.choice(SESSIONS))
        except Fenced:
            return outcome(run, "cancelled")
        if move == 5:
            lane.intend(run, name)
        if move == 6:
            return outcome(run, "failed", backoff=0.01, permanent=dice.random() < 0.5)
        return outcome(run)

    def enqueue(self, dice):
        for _ in range(ROUNDS):
            self.client.enqueue_many(
                NewTask(
                    "job",
                    tenant=dice.choice(["default", "limited"]),
                    session=dice.choice(SESSIONS),
                    run_at=dice.choice([None, None, 0.01]),
                    deadline=dice.choice([None, None, None, 0.2]),
                    budget=Budget(tokens=30),
                )
                for _ in range(4)
            )

    def meddle(self, dice):
        for _ in range(ROUNDS):
            for task in self.client.tasks(limit=30)[dice.randrange(8) :: 8]:
                with suppress(Conflict):
                    if dice.random() < 0.15:
                        self.client.cancel(task.id)
                    elif task.state in ("failed", "expired"):
                        self.client.retry(task.id)
                    else:
                        self.unblock(task)
            (self.client.pause if dice.random() < 0.2 else self.client.resume)(dice.choice("abcd"))

    def unblock(self, task):
        if task.state == "waiting":
            self.client.signal(task.id, "go")
        elif task.state == "needs_review":
            with suppress(InvalidInput):
                self.client.review(task.id, happened=True, by="auditor")
        for pending in self.client.approvals() if task.state == "waiting_approval" else []:
            if pending.task_id == task.id:
                self.client.approve(pending.id, by="auditor")

    def keep_house(self, lane):
        for number in range(ROUNDS):
            lane.sweep()
            lane.renew()
            if number % 10 == 9:
                assert [finding for finding in self.client.audit() if finding.violations] == []


@pytest.mark.timeout(max(180, ROUNDS))
def test_a_crowd_doing_everything_at_once_leaves_nothing_stuck(client, lane, sql):
    lane.limit("limited", max_running=4, max_backlog=10**6, pause_after_failures=2, session_budget={"tokens": 500})
    crowd, workers = Crowd(client), [lane.another() for _ in range(4)]
    client.enqueue_many(NewTask("job", session=session) for session in SESSIONS * 5)
    answers = race(
        *(partial(crowd.work, worker, random.Random(n)) for n, worker in enumerate(workers)),
        *(partial(crowd.meddle, random.Random(n)) for n in (10, 11)),
        *(partial(crowd.keep_house, worker) for worker in workers[:2]),
        partial(crowd.enqueue, random.Random(20)),
    )
    assert set(answers) == {None}
    assert set(crowd.starts.values()) == {1}
    assert [finding for finding in client.audit() if finding.violations] == []

    def finished():
        for session in client.sessions():
            if session.paused_at:
                client.resume(session.name, tenant=session.tenant)
        lane.sweep()
        lane.drain()
        for state in ("waiting", "waiting_approval", "needs_review"):
            for task in client.tasks(state=state):
                with suppress(Conflict):
                    crowd.unblock(task)
        return not sql("SELECT 1 FROM runlane.task WHERE ended_at IS NULL OR place IS NOT NULL")

    until(finished, "every task to end")
