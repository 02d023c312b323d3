"""Two ways to make real connections collide: all at once, or with the first held just short of its commit."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg

from runlane import RunlaneError
from runlane.ledger.connections.errors import Fenced
from tests.support.hosted import admin_url
from tests.support.waiting import until

# Runs at commit. The first writer to get here takes lock 2 and waits for the test's lock 1; later writers pass.
_GATE = """
CREATE OR REPLACE FUNCTION public.gate() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock(2) THEN PERFORM pg_advisory_xact_lock(1); END IF;
    RETURN NULL;
END $$
"""
_GATED = ("task_row", "outbox", "step", "signal", "approval", "approval_answer", "session")
_WAITING = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend' AND cardinality(pg_blocking_pids(pid)) > 0
"""


def race(*contenders):
    """Starts them together. Gives what each returned, or the refusal that it met."""
    line = threading.Barrier(len(contenders))

    def run(contender):
        line.wait()
        return _answer(contender)

    with ThreadPoolExecutor(len(contenders)) as threads:
        return list(threads.map(run, contenders))


def overlap(url, first, second):
    """Runs `second` while `first` has made its writes and holds its locks, but has yet to commit."""
    with ThreadPoolExecutor(2) as threads, psycopg.connect(admin_url(url), autocommit=True) as keeper:

        def waiting():
            return keeper.execute(_WAITING).fetchone()[0]

        keeper.execute(_GATE)
        for table in _GATED:
            keeper.execute(
                f"CREATE CONSTRAINT TRIGGER gate AFTER INSERT OR UPDATE OR DELETE ON runlane.{table} "
                "INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION public.gate()"
            )
        keeper.execute("SELECT pg_advisory_lock(1)")
        try:
            ahead = threads.submit(_answer, first)
            until(lambda: waiting() or ahead.done(), "the first to reach its commit")
            assert not ahead.done(), f"The first wrote nothing: {ahead.result()!r}"
            behind = threads.submit(_answer, second)
            until(lambda: waiting() > 1 or behind.done(), "the second to end or to wait")
        finally:
            keeper.execute("SELECT pg_advisory_unlock(1)")
            threads.shutdown()
            keeper.execute("DROP FUNCTION public.gate CASCADE")
        return ahead.result(), behind.result()


def _answer(contender):
    try:
        return contender()
    except (RunlaneError, Fenced) as refusal:
        return refusal
