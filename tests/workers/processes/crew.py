"""Workers for the tasks in `jobs.py`.

Their lease is long unless a test asks for a short one, so an overloaded machine costs no run its lease. A test that
is not about the passing of time ends a worker's leases with `lapse`.
"""

import re
from pathlib import Path

import psycopg
import pytest

from tests.support.hosted import admin_url
from tests.support.waiting import until

APP = "tests.workers.processes.jobs:app"
LONG_LEASE = 600
SHORT_LEASE = 2


class Crew:
    def __init__(self, fleet):
        self.fleet = fleet
        self.diary = fleet.diary
        self.url = fleet.env["RUNLANE_DATABASE_URL"]

    def worker(self, *options, **settings):
        return self.workers(1, *options, **settings)[0]

    def workers(self, count, *options, lease=LONG_LEASE, **env):
        """Starts them together, and waits until each has registered."""
        started = [
            self.fleet.worker(APP, *options, ready=False, RUNLANE_LEASE_SECONDS=str(lease), **env) for _ in range(count)
        ]
        return [self._ready(process) for process in started]

    def application(self, *options, **env):
        """A program that runs its worker with `app.work()`."""
        env["RUNLANE_LEASE_SECONDS"] = str(LONG_LEASE)
        return self._ready(self.fleet.program("tests.workers.processes.application", *options, **env))

    def lapse(self, process):
        """As if the process had been silent for a whole lease."""
        mine = f"%:{process.pid}:%"
        self.sql("UPDATE runlane.worker SET alive_until = clock_timestamp() WHERE id LIKE %s", mine)
        self.sql(
            """UPDATE runlane.task_row SET lease_until = clock_timestamp()
            WHERE id IN (SELECT id FROM runlane.task_row WHERE worker LIKE %s ORDER BY id FOR NO KEY UPDATE)""",
            mine,
        )

    def kill(self, process):
        process.crash()
        self.lapse(process)

    def sql(self, statement, *params):
        """On a new connection, so that it works across a restart of the database."""
        with psycopg.connect(admin_url(self.url), autocommit=True) as connection:
            cursor = connection.execute(statement, params or None)
            return cursor.fetchall() if cursor.description else None

    def states(self):
        return dict(self.sql("SELECT state, count(*) FROM runlane.task GROUP BY state"))

    def all_succeed(self, count, **patience):
        def ended():
            return not self.sql("SELECT 1 FROM runlane.task WHERE ended_at IS NULL LIMIT 1")

        until(ended, "every task to end", **patience)
        assert self.states() == {"succeeded": count}

    def _ready(self, process):
        until(lambda: "serves the queues" in process.output or process.poll() is not None, "the worker to start")
        assert "serves the queues" in process.output, process.output
        return process


@pytest.fixture
def crew(fleet):
    return Crew(fleet)


@pytest.fixture
def diary(fleet):
    return fleet.diary


def outcomes(client, task):
    return [run.outcome for run in client.runs(getattr(task, "id", task))]


def address_of(worker):
    """Of its probes."""
    return re.search(r"are on (http://127\.0\.0\.1:\d+)", worker.output)[1]


def exit_status(process):
    until(lambda: process.poll() is not None, "the process to exit")
    return process.returncode


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def most_at_once(entries):
    """The most runs that were ever between their "start" and their "end"."""
    running = most = 0
    for entry in entries:
        running += {"start": 1, "end": -1}.get(entry.event, 0)
        most = max(most, running)
    return most
