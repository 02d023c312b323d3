"""What the ledger should do, in plain Python, from the promises. It shares no code with the ledger."""

from collections import defaultdict
from dataclasses import dataclass, field

FINAL = {"succeeded", "failed", "dead_letter", "cancelled", "expired"}
SUSPENDED = {"waiting", "waiting_approval"}
ATTEMPTS = 3
LEASE = 600


@dataclass(eq=False)
class Wait:
    kind: str
    name: str
    due: float | None = None
    children: tuple = ()
    need: int = 0
    status: str = "pending"  # of an approval
    ayes: set = field(default_factory=set)


@dataclass(eq=False)
class Task:
    id: str
    session: str | None
    state: str
    due: float | None = None
    deadline: float | None = None
    parent: "Task | None" = None
    tokens_left: int | None = None
    holds: bool = False
    attempt: int = 0
    failures: int = 0
    leased: bool = False
    lapsed: bool = False
    lease_until: float | None = None
    waits: list = field(default_factory=list)
    signals: list = field(default_factory=list)
    received: dict = field(default_factory=dict)
    doubts: set = field(default_factory=set)
    has_stored: bool = False
    has_cleanup: bool = False  # as one may have whose worker died after it had stored something
    ending: tuple | None = None  # while it cleans up, the state that it is bound for and its deadline

    @property
    def owes_cleanup(self):
        return self.has_cleanup and not (self.ending or self.doubts or self.leased)

    def lineage(self):
        return [self, *(self.parent.lineage() if self.parent else [])]


class Model:
    def __init__(self):
        self.now = 0
        self.tasks = []
        self.lines = defaultdict(list)
        self.paused = set()

    def after(self, seconds):
        return None if seconds is None else self.now + seconds

    def passed(self, moment):
        return moment is not None and moment <= self.now

    # Getting started

    def add(self, id, session=None, run_at=None, deadline=None, parent=None, **facts):
        deadlines = [moment for moment in (self.after(deadline), parent and parent.deadline) if moment is not None]
        task = Task(id, session, "scheduled", self.after(run_at), min(deadlines, default=None), parent, **facts)
        self.tasks.append(task)
        if parent:
            parent.has_stored = True
        if run_at is None:
            self._join_line(task)
        return task

    def runnable(self):
        return [
            task
            for task in self.tasks
            if task.state == "queued"
            and (task.session is None or (self.lines[task.session][0] is task and task.session not in self.paused))
        ]

    def claim(self, task):
        """Says whether it starts."""
        if task not in self.runnable() or self._expire([task]):
            return False
        task.state, task.attempt, task.leased, task.lapsed = "running", task.attempt + 1, True, False
        task.lease_until = self.after(LEASE)
        return True

    def claim_all(self):
        started = []
        while runnable := self.runnable():
            started += filter(self.claim, runnable)
        return started

    # What a run does

    def end_run(self, task, how, backoff=None, wait=None):
        task.leased = False
        task.has_cleanup |= how == "lost" and task.has_stored
        if task.state == "cancelled":
            self._clean_up(task, "cancelled") if task.owes_cleanup else self._leave_line(task)
        elif task.doubts:
            task.state = "needs_review"
        elif how == "released":
            task.state = "queued"
        elif how == "suspended":
            task.waits.append(wait)
            task.has_stored = True
            asks = any(open.kind == "approval" for open in task.waits)
            task.state = "queued" if self._end_waits(task) else "waiting_approval" if asks else "waiting"
        elif how in ("succeeded", "permanent"):
            self._finish([task], "failed" if how == "permanent" else how)
        else:
            task.failures += 1
            if task.failures == ATTEMPTS:
                self._finish([task], "dead_letter")
            else:
                task.state, task.due = ("retrying", self.after(backoff)) if backoff else ("queued", None)

    def spend(self, task, tokens):
        payers = [payer for payer in task.lineage() if payer.tokens_left is not None]
        if any(payer.tokens_left < tokens for payer in payers):
            return False
        for payer in payers:
            payer.tokens_left -= tokens
        task.has_stored = True
        return True

    # What people do. Each says whether it is accepted.

    def cancel(self, task):
        if (task.ending[0] if task.ending else task.state) in FINAL - {"cancelled"}:
            return False
        self._cancel([task])
        return True

    def retry(self, task):
        if task.state not in FINAL - {"succeeded"} or task.leased or task.doubts:
            return False
        task.failures, task.waits, task.has_cleanup = 0, [], False
        if self.passed(task.deadline):
            task.deadline = None
        self._join_line(task)
        return True

    def signal(self, task, value):
        if task.state in FINAL:
            return False
        task.signals.append((self.now, value))
        self._wake(task)
        return True

    def answer(self, task, wait, person, verdict):
        if wait.status != "pending" or self.passed(wait.due) or self._is_late(task):
            if wait.status == verdict:
                self._expire([task])
            return wait.status == verdict
        wait.ayes.add(person)
        if verdict == "rejected" or len(wait.ayes) == wait.need:
            wait.status = verdict
            self._wake(task)
        return True

    def review(self, task, effect):
        task.doubts.remove(effect)
        if task.state == "needs_review" and not task.doubts:
            task.state = "queued"
        elif task.state == "cancelled" and task.owes_cleanup:
            self._clean_up(task, "cancelled")

    # What time does

    def pass_time(self, seconds):
        """Workers then renew their leases, except for runs that are past their deadline."""
        self.now += seconds
        for task in self.tasks:
            task.lapsed |= self.passed(task.lease_until)
            if not self.passed(task.deadline):
                task.lease_until = self.after(LEASE)

    def sweep(self):
        late = [task for task in self.tasks if task.leased and task.lapsed]
        for task in late:
            self.end_run(task, "lost")
        self._expire(self.tasks)
        for task in sorted((t for t in self.tasks if t.state == "scheduled"), key=lambda t: t.due):
            if self.passed(task.due):
                self._join_line(task)
        for task in self.tasks:
            if task.state == "retrying" and self.passed(task.due):
                task.state = "queued"
            self._wake(task)

    def _is_late(self, task):
        return self.passed(task.deadline) and task.state not in FINAL | {"running", "needs_review"}

    def _expire(self, tasks):
        late = [task for task in tasks if self._is_late(task)]
        self._finish(late, "expired")
        return late

    def _cancel(self, roots):
        family = [task for task in self.tasks if set(task.lineage()) & set(roots)]
        self._finish([task for task in family if task.state not in FINAL and not task.ending], "cancelled")

    def _finish(self, tasks, state):
        for task in tasks:
            if task.owes_cleanup and state != "succeeded":
                self._clean_up(task, state)
                continue
            task.state = state
            if task.ending:
                (task.state, task.deadline), task.ending, task.has_cleanup = task.ending, None, False
            if not task.leased:
                self._leave_line(task)
            if task.holds and task.session and task.state in ("failed", "dead_letter"):
                self.paused.add(task.session)
            self._withdraw(task)
        for task in tasks:
            if task.parent:
                self._wake(task.parent)

    def _clean_up(self, task, state):
        self._withdraw(task)
        task.ending, task.deadline, task.due, task.failures, task.waits = (state, task.deadline), None, None, 0, []
        task.state = "queued"
        if task not in self.lines[task.session]:
            self._join_line(task)

    def _withdraw(self, task):
        for wait in task.waits:
            if wait.status == "pending":
                wait.status = "expired" if self.passed(wait.due) else "withdrawn"

    def _join_line(self, task):
        task.state = "queued"
        self.lines[task.session].append(task)

    def _leave_line(self, task):
        self.lines[task.session] = [other for other in self.lines[task.session] if other is not task]

    def _wake(self, task):
        if task.state in SUSPENDED and self._end_waits(task):
            task.state = "queued"

    def _end_waits(self, task):
        ended = [wait for wait in task.waits if self._ends(task, wait)]
        task.waits = [wait for wait in task.waits if wait not in ended]
        for wait in ended:
            if wait.kind == "join" and sum(child.state == "succeeded" for child in wait.children) >= wait.need:
                self._cancel([child for child in wait.children if child.state not in FINAL])
        return ended

    def _ends(self, task, wait):
        if wait.kind == "join":
            states = [child.state for child in wait.children]
            possible = sum(state == "succeeded" or state not in FINAL for state in states)
            return states.count("succeeded") >= wait.need or possible < wait.need
        if wait.kind == "signal" and task.signals and (wait.due is None or task.signals[0][0] < wait.due):
            task.received[wait.name] = task.signals.pop(0)[1]
            return True
        if wait.kind == "approval" and wait.status == "pending" and self.passed(wait.due):
            wait.status = "expired"
        return wait.status != "pending" or self.passed(wait.due)
