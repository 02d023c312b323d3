"""A real worker, when its database is up and refuses it."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.support.waiting import reach, until

pytestmark = [pytest.mark.processes, pytest.mark.direct(reason="a pooler takes no settings from a URL")]


def test_a_worker_names_the_timeout_that_stops_it_and_goes_on_afterwards(url, client, fleet):
    limited = make_conninfo(url, options="-c statement_timeout=500ms")
    worker = fleet.worker("tests.workers.processes.jobs:app", RUNLANE_DATABASE_URL=limited, RUNLANE_LEASE_SECONDS="30")
    with psycopg.connect(url) as blocker:
        blocker.execute("LOCK runlane.task_row")
        until(lambda: "ERROR Recovery was refused" in worker.output, "the worker to complain")
    reach(client, client.enqueue("nothing"), "succeeded")
    assert "passed the database's statement_timeout" in worker.output
    assert "Cannot reach" not in worker.output
