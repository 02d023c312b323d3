"""Shows that the checker can fail. Each drill aims a fault at one guard, so that without it a violation is certain.

A guard is removed from the trial's own database, or from its own copy of the source. No step of a drill depends on
timing: each waits for the one before it to show in the log.
"""

import shutil
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psycopg

import runlane
from chaos import clients
from chaos.callers import Callers
from chaos.log import Tail
from chaos.readers import Reader
from chaos.rig import Rig
from chaos.waiting import PATIENCE, TrialError, until
from runlane import NewTask

_LONG_LEASE = 3600
_BLOCKED_TURNS = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'CALL runlane.poll(%'"
_BLOCKED_BACKFILLS = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ 'fire_by_hand'"
_AWAITING_A_STANDBY = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
_SLOW_COMMITS = """
CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(0, 0);
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER stall AFTER UPDATE OF state ON runlane.task_row INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.state = '{state}') EXECUTE FUNCTION public.stall();
"""


class Guard(NamedTuple):
    rule: str
    """The checker's rule that is broken without it."""
    drill: Callable[[Rig], None]
    place: str | None = None
    """A routine, or a file of the package."""
    text: str = ""
    replacement: str = ""
    index: str | None = None
    """A unique index to drop."""

    def test(self, rig: Rig, *, removed: bool) -> None:
        if removed:
            self._remove(rig)
        self.drill(rig)

    def _remove(self, rig: Rig) -> None:
        if self.place and self.place.endswith(".py"):
            rig.releases.append(release := rig.folder / "unguarded")
            file = shutil.copytree(Path(runlane.__file__).parent, release / "runlane") / self.place
            file.write_text(self._without(file.read_text()))
        elif self.place:
            [(source,)] = rig.sql("SELECT pg_get_functiondef(%s::regproc)", f"runlane.{self.place}")
            rig.sql(self._without(source))
        if self.index:
            rig.sql(f"DROP INDEX runlane.{self.index}")

    def _without(self, source: str) -> str:
        if source.count(self.text) != 1:
            raise TrialError(f"{self.place} should have {self.text!r} once. Bring {__file__} up to date.")
        return source.replace(self.text, self.replacement)


def thaw_a_former_owner(rig: Rig) -> None:
    """It sends its result while its successor is still running."""
    starts = Tail(rig.log, "start")
    [former] = rig.start("worker", lease=5)
    clients.enqueue(rig, [NewTask("gated", {"ref": "contested", "blocking": True})])
    until(starts.more, "the first attempt")
    former.send(signal.SIGSTOP)
    [successor] = rig.start("worker", lease=_LONG_LEASE)
    until(starts.more, "the second attempt")
    former.gate.touch()
    former.send(signal.SIGCONT)
    until(
        lambda: rig.client.tasks(state="succeeded") or "no longer held its lease" in former.output.read_text(),
        "the ledger's answer to the first attempt's result",
    )
    clients.read_back(rig)  # before the successor can write over it
    successor.gate.touch()
    rig.drain()
    clients.read_back(rig)


def line_up_behind_a_running_task(rig: Rig) -> None:
    starts, ends = Tail(rig.log, "start"), Tail(rig.log, "end")
    [worker] = rig.start("worker", lease=_LONG_LEASE)
    clients.enqueue(rig, [NewTask("gated", {"ref": "first"}, session="line")])
    until(starts.more, "the first task")
    clients.enqueue(rig, [NewTask("plain", {"ref": "second"}, session="line")])
    clients.enqueue(rig, [NewTask("plain", {"ref": "later, and in no line"})])
    until(ends.more, "the worker to have come past the second task")
    worker.gate.touch()
    rig.drain()
    clients.read_back(rig)


def enqueue_during_a_slow_settle(rig: Rig) -> None:
    """The settle cannot see the new task, and the claim cannot see the settle. One of them must wait for the other."""
    starts = Tail(rig.log, "start")
    rig.sql(_SLOW_COMMITS.format(state="succeeded"))
    [settler] = rig.start("worker", lease=_LONG_LEASE)
    clients.enqueue(rig, [NewTask("gated", {"ref": "first"}, session="line")])
    until(starts.more, "the first task")
    rig.start("worker", lease=_LONG_LEASE)

    def blocked() -> int:
        return len(rig.sql(_BLOCKED_TURNS))

    def is_dropped() -> bool:
        return not rig.sql("SELECT 1 FROM runlane.outbox")

    with psycopg.connect(rig.url, autocommit=True) as holder:
        holder.execute("SELECT pg_advisory_lock(0, 0)")
        settler.gate.touch()
        until(blocked, "the settle to reach its commit")
        clients.enqueue(rig, [NewTask("plain", {"ref": "second"}, session="line")])
        until(lambda: is_dropped() or blocked() > 1, "the other worker to take the envelope")
        patience = 2 if is_dropped() else PATIENCE  # nothing would offer it again
    rig.drain(patience)
    clients.read_back(rig)


def race_two_backfills(rig: Rig) -> None:
    """Both have seen that the slot is open before either can write."""
    rig.start("worker", lease=_LONG_LEASE)
    first = clients.declare_schedule(rig, "beat", 1, grace="1h")
    with ThreadPoolExecutor() as pool, psycopg.connect(rig.url) as holder:
        holder.execute("SELECT FROM runlane.schedule FOR UPDATE")
        backfills = [pool.submit(rig.client.backfill, "beat", first, first) for _ in range(2)]
        until(lambda: len(rig.sql(_BLOCKED_BACKFILLS)) == 2, "both backfills to reach the ledger")
    for backfill in backfills:
        backfill.result()
    clients.remove_schedules(rig, ["beat"])
    rig.drain()
    clients.read_back(rig, ["beat"])


def crowd_a_limit(rig: Rig) -> None:
    """The two refs have the same key."""
    entries = Tail(rig.log, "entered")
    [worker] = rig.start("worker", lease=_LONG_LEASE)
    clients.enqueue(rig, [NewTask("alone", {"ref": "a", "pause": 0, "gated": True})])
    until(entries.more, "the first task")
    clients.enqueue(rig, [NewTask("alone", {"ref": "c", "pause": 0, "gated": True})])
    until(lambda: len(rig.sql("SELECT 1 FROM runlane.permit")) == 2, "the second task to ask for the limit")
    until(lambda: any(it.waiting for it in rig.client.limits()) or entries.more(), "it to wait or to start")
    worker.gate.touch()
    rig.drain()
    clients.read_back(rig)


def outrun_a_rate(rig: Rig) -> None:
    [worker] = rig.start("worker", lease=_LONG_LEASE)
    clients.enqueue(rig, [NewTask("hourly", {"ref": ref}) for ref in "ab"])
    at_rest = "SELECT 1 FROM runlane.task WHERE state IN ('waiting', 'succeeded')"
    until(lambda: len(rig.sql(at_rest)) == 2, "each task to wait or to end")
    worker.gate.touch()
    rig.client.set_limit("hourly", rate=1e6)
    rig.drain()
    clients.read_back(rig)


def publish_during_a_slow_suspension(rig: Rig) -> None:
    """The suspension has looked for the event already, and the publisher cannot see that the task waits."""
    rig.sql(_SLOW_COMMITS.format(state="waiting"))
    rig.start("worker", lease=_LONG_LEASE)
    with psycopg.connect(rig.url, autocommit=True) as holder:
        holder.execute("SELECT pg_advisory_lock(0, 0)")
        clients.enqueue(rig, [NewTask("watcher", {"ref": "a", "pause": 0, "events": 1})])
        until(lambda: rig.sql(_BLOCKED_TURNS), "the suspension to reach its commit")
        clients.publish(rig, "a", 0)
        rig.sql("SELECT runlane.deliver('-infinity')")  # as another worker's sweep does
        patience = PATIENCE if rig.sql("SELECT 1 FROM runlane.nudge") else 2  # else nothing would wake it
    rig.drain(patience)
    clients.read_back(rig)


def publish_again(rig: Rig) -> None:
    """As a client does whose reply was lost."""
    rig.start("worker", lease=_LONG_LEASE)
    for manner in ("committed", "keyed"):
        clients.publish(rig, "a", 0, manner)
    rig.drain()
    clients.read_back(rig)


def post_again(rig: Rig) -> None:
    """The repeat goes to another server."""
    rig.start("worker", lease=_LONG_LEASE)
    rig.start("server", 2)
    clients.enqueue(rig, [NewTask("plain", {"ref": "a"})], "over HTTP")
    rig.drain()
    clients.read_back(rig)


def replay_an_agent(rig: Rig) -> None:
    rig.start("worker", lease=_LONG_LEASE)
    clients.enqueue(rig, [NewTask("agent", {"ref": "a", "pause": 0, "fails_once": True})])
    rig.drain()
    [task] = rig.client.tasks()
    Reader(rig, task.id).read(over_http=False)
    clients.read_back(rig)


def resume_in_a_try_that_fails(rig: Rig) -> None:
    """The reader hangs up after that try's first word, and comes back over HTTP when the task has ended."""
    read = Tail(rig.log, "read")
    [worker] = rig.start("worker", lease=_LONG_LEASE)
    rig.start("server")
    clients.enqueue(rig, [NewTask("speaker", {"ref": "a", "pause": 0, "gated": True})])
    reader = Reader(rig, rig.client.tasks()[0].id)
    while not any(item["value"] == "1.1.0 " for item in read.more()):
        reader.read(over_http=False, most=1)
    worker.gate.touch()
    rig.drain()
    reader.read(over_http=True)
    clients.read_back(rig)


def lose_the_primary_under_a_call(rig: Rig) -> None:
    """The standby is cut off first, so it has only what a commit has waited for."""
    callers, upstream = Callers(rig), Tail(rig.log, "upstream")
    [server] = rig.start("server")
    key, primary = callers.new_key(5), rig.database
    standby = primary.standby(synchronous=True)
    standby.catch_up(primary)
    standby.stop_streaming()
    with ThreadPoolExecutor() as pool:
        pool.submit(callers.call, key, pause=PATIENCE)
        until(lambda: upstream.more() or rig.sql(_AWAITING_A_STANDBY), "the call to start or to wait for its receipt")
        server.end(signal.SIGKILL)
    primary.stop()
    standby.promote()
    rig.database = standby
    server.start()
    callers.call(key)
    _conclude(rig)


def call_on_a_spent_key(rig: Rig) -> None:
    rig.start("server")
    key = (callers := Callers(rig)).new_key(1)
    for _ in range(2):
        callers.call(key)
    _conclude(rig)


def break_a_stream_off(rig: Rig) -> None:
    rig.start("server")
    (callers := Callers(rig)).call(callers.new_key(5), "broken", streams=True)
    _conclude(rig)


def _conclude(rig: Rig) -> None:
    """The checker passes no log that has no task."""
    rig.start("worker", lease=_LONG_LEASE)
    clients.enqueue(rig, [NewTask("plain", {"ref": "a"})])
    rig.drain()
    clients.read_back(rig)


GUARDS = {
    "fence": Guard(
        "stale write", thaw_a_former_owner, "owns", "fence = run AND lease_until > clock_timestamp()", "true"
    ),
    "session-lock": Guard(
        "ends once", enqueue_during_a_slow_settle, "lock_sessions", "UPDATE SET failures = 0 WHERE false", "NOTHING"
    ),
    "session-hold": Guard(
        "order",
        line_up_behind_a_running_task,
        "first_in_line",
        "t.place >= coalesce(s.floor, 0)",
        "t.state = 'queued'",
        "task_line",
    ),
    "permit": Guard("limits", crowd_a_limit, "room_in", "rule.concurrency - count(*)", "rule.concurrency"),
    "rate": Guard("limits", outrun_a_rate, "room_in", "rule.rate - runlane.line_debt(l, rule)", "rule.rate"),
    "slot-key": Guard("slots", race_two_backfills, "record_slots", "AND l.outcome <> 'fired' AND", "OR", "task_slot"),
    "event-key": Guard("events", publish_again, "publish", "g.name, g.key);", "g.name, NULL);", "event_key"),
    "event-wake": Guard("events", publish_during_a_slow_suspension, "deliver", "n.id = ANY (locked)", "true"),
    "request-key": Guard("idempotency", post_again, index="task_key"),
    "model-step": Guard("model calls", replay_an_agent, "store_receipt", "IF is_new THEN", "IF step IS NULL THEN"),
    "stream-drop": Guard(
        "streams", resume_in_a_try_that_fails, "append_item", "SELECT item.*", "SELECT item.* WHERE item.kind <> 'drop'"
    ),
    "stream-cursor": Guard("streams", resume_in_a_try_that_fails, "stream_news", "w.after - s.first + 2", "1"),
    "receipt-first": Guard(
        "receipts",
        lose_the_primary_under_a_call,
        "store_for_keys",
        "BEGIN",
        "BEGIN SET LOCAL synchronous_commit = off;",
    ),
    "key-budget": Guard("key budgets", call_on_a_spent_key, "key_admission", "k.budget IS NULL", "true"),
    "first-byte": Guard("failover", break_a_stream_off, "routing/router.py", "if self._host.has_begun:", "if False:"),
}
