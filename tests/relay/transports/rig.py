"""Real processes on one transport. The tests in this folder know the transport only through this class."""

from itertools import groupby

from runlane import NewTask
from tests.support.waiting import until

APP = "tests.relay.transports.app:app"


class PostgresRig:
    def __init__(self, fleet, client, sql):
        self.fleet, self.client, self.sql, self.diary = fleet, client, sql, fleet.diary

    def worker(self, *options, app=APP, **env):
        """Starts a worker, and whatever else it needs to be given tasks."""
        return self.fleet.worker(app, *options, **env)

    def still_owes(self, task_id):
        """Whether, with no worker alive, the task's first envelope has yet to be answered for.

        Here the outbox row stands for the envelope until the claim, and the lease from then on.
        """
        offered = self.sql("SELECT 1 FROM runlane.outbox WHERE task_id = %s", task_id)
        return bool(offered or self.sql("SELECT 1 FROM runlane.task WHERE id = %s AND fence IS NOT NULL", task_id))

    def enqueue_lines(self, sessions, each, **args):
        tasks = [NewTask("noted", {"n": n, **args}, session=f"s{s}") for n in range(each) for s in range(sessions)]
        return self.client.enqueue_many(tasks)

    def starts(self, count, **equal):
        until(lambda: len(self.diary.read("start", **equal)) >= count, f"{count} tasks to start")
        return self.diary.read("start", **equal)

    def assert_once_and_in_order(self, ids, timeout=60):
        """By the handlers' own diary: each task ran once, and began only after the one before it had ended."""
        unfinished = "SELECT 1 FROM runlane.task WHERE id = ANY (%s::uuid[]) AND state <> 'succeeded'"
        until(lambda: not self.sql(unfinished, ids), "every task to succeed", timeout)
        order = {id: place for place, id in enumerate(ids)}
        notes = [note for note in self.diary.read() if getattr(note, "task", None) in order]
        assert {note.task for note in notes} == set(ids)

        def line(note):
            return note.session or note.task

        for _, own in groupby(sorted(notes, key=line), key=line):
            seen = [(note.task, note.event) for note in own]
            tasks = sorted({task for task, _ in seen}, key=order.get)
            assert seen == [(task, event) for task in tasks for event in ("start", "end")]
