"""The checker on forged logs: it flags each kind of violation, and nothing that the guarantees allow."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from chaos import checker, totals
from chaos.log import Log, Tail

pytestmark = pytest.mark.chaos

ROOT = Path(__file__).parents[2]


def event(kind, /, **facts):
    return [{"event": kind, **facts}]


def by(task, attempt, kind, **facts):
    return event(kind, task=task, attempt=attempt, **facts)


def sent(*refs):
    return event("sent", refs=refs)


def acknowledged(*refs):
    return event("acknowledged", refs=refs, tasks=refs)


def enqueued(*refs):
    return sent(*refs) + acknowledged(*refs)


def start(task, attempt=1, session=None, ref=None):
    return by(task, attempt, "start", ref=ref or task, session=session, pid=1)


def end(task, attempt=1, state="succeeded"):
    return by(task, attempt, "end", state=state, value=None)


def seen(task, attempt=1, state="succeeded", error=None):
    result = {"attempt": attempt, "value": None} if state == "succeeded" else None
    return event("seen", task=task, state=state, result=result, error=error)


def ends(task, attempt=1):
    return end(task, attempt) + seen(task, attempt)


def runs(task, *inside, **options):
    return start(task, **options) + [each for events in inside for each in events] + ends(task)


def in_line(*tasks):
    return [each for task in tasks for each in runs(task, session="s")]


def step(attempt, author=None):
    computed = by("a", attempt, "computed", step="x") if author is None else []
    return computed + by("a", attempt, "stored", step="x", by=author or attempt)


def fires(task, slot):
    return runs(task, by(task, 1, "fired", schedule="s", slot=slot), ref=task)


def slot(at, outcome="fired", task=None, count=1):
    return event("slot seen", schedule="s", slot=at, count=count, outcome=outcome, task=task)


def schedule(owed_until):
    return event("schedule", schedule="s", start=100.0, end=200.0) + event(
        "schedule removed", schedule="s", owed_until=owed_until
    )


def charge(task, kind="charged"):
    return by(task, 1, kind, budget="b", limit=20, amount=10)


def called(task):
    return by(task, 1, "called", budget="b", limit=20, amount=10)


def answering(approval="p", approved=True):
    return event("answering", task="a", approval=approval, approved=approved)


def joined(attempt=1):
    return by("a", 1, "joined", results={"b": {"attempt": attempt, "value": None}})


def goal(*tasks, status="completed", versions=1):
    turns = [by(task, 1, "turn", goal="g", number=1, role=role)[0] for task, role in tasks]
    ended = event("goal seen", goal="g", status=status, turns=1, versions=versions)
    return event("goal sent", goal="g", turns=1) + event("goal acknowledged", goal="g") + turns + ended


def paid(call, attempt=1):
    return by("a", attempt, "paid", call=call)


def undone(*calls, attempt=2, receipt=1):
    return [by("a", attempt, "paid", call=f"undo {call}", receipt=receipt)[0] for call in calls]


def inquiry(call="pay", attempt=1):
    return by("a", attempt, "inquiry", call=call)


def released(attempt=1):
    return by("a", attempt, "computed", step="release") + by("a", attempt, "stored", step="release", by=attempt)


def entered(task, holds, attempt=1, key=0):
    return by(task, attempt, "entered", limit="x", key=key, most=1, holds=holds)


def metered(*times):
    return [event("metered", limit="x", rate=2, per=10, cost=1, asked=asked, began=began)[0] for asked, began in times]


def listener(*values, sends=(0, 1)):
    signals = [event("signalling", task="a", value=value) for value in sends]
    heard = [by("a", 1, "heard", number=number, value=value) for number, value in enumerate(values)]
    return runs("a", by("a", 1, "listening", signals=2), *signals, *heard)


def publishing(number=0, rolls_back=False):
    return event("publishing", ref="w", number=number, rolls_back=rolls_back)


def subscribed(number=0, names=checker.events.SUBSCRIBERS, mark=""):
    return [by(f"{name}{number}{mark}", 1, "subscribed", name=name, ref="w", number=number)[0] for name in names]


def published(number=0):
    return publishing(number) + event("published", ref="w", number=number) + subscribed(number)


def caught(*numbers, watcher="w"):
    waits = [by("a", 1, "caught", watcher=watcher, wait=wait, ref="w", number=n)[0] for wait, n in enumerate(numbers)]
    return by("a", 1, "watching", ref=watcher, events=2) + waits


def callback(*accepted, urls="u", calls=(0, 1)):
    handed = [by("a", 1, "handed out", url=url)[0] for url in urls]
    made = [event("calling back", task="a", value=value)[0] for value in calls]
    taken = [event("called back", task="a", value=value)[0] for value in accepted]
    return handed + made + taken + by("a", 1, "got a call", value=0)


def replied(made, key="k"):
    return event("replied", path="/tasks", key=key, made=made)


def said(text, attempt=1, fate="answered"):
    return by("a", attempt, "said", number=0, text=text, model="m", fate=fate)


def kept(text, attempt=1):
    return by("a", attempt, "kept", number=0, text=text)


def stream(*items, events=0, ends=True):
    """Its first try said "abc" and failed, and its second said "xyz". Items are cursor, kind, part and value."""
    read = [
        event("read", task="a", **dict(zip(("cursor", "kind", "part", "value"), it, strict=True)))[0] for it in items
    ]
    spoken = by("a", 1, "speaking", events=events) + said("abc") + said("xyz", 2) + kept("xyz", 2)
    return runs("a", spoken, read, event("read to the end", task="a") * ends)


def calling(ref="c"):
    return event("calling", ref=ref, key="k", server="server-1", streams=True)


def upstream(model="m", fate="answered", text="one two ", ref="c"):
    return event("upstream", ref=ref, prompt="x" * 40, model=model, fate=fate, text=text)


def got(outcome="whole", text="one two ", ref="c"):
    return event("call ended", ref=ref, outcome=outcome, text=text)


def receipt(charged=1000, ref="c", **outcomes):
    return event("receipt seen", ref=ref, key="k", charged=charged, outcomes=outcomes or {"m": "answered"})


def whole_call(ref):
    return calling(ref) + upstream(ref=ref) + got(ref=ref) + receipt(ref=ref)


def key(used, limit=1000):
    return event("key", key="k", limit=limit) + event("key seen", key="k", used=used)


def fault(part, *inside):
    during = [each for events in inside for each in events]
    return event("fault begins", fault="f", part=part) + during + event("fault", fault="f", part=part, details=None)


FAILED_TRY, DROP, GOOD_TRY = (2, "text", "1.1", "ab"), (3, "drop", "1.1", None), (6, "text", "2.1", "xyz")
ANSWERED = calling() + upstream() + got()
BROKEN = calling() + upstream(fate="broken")
ELSEWHERE = upstream("n", text="three four ")
PAID, RECEIPT = (lambda n: paid("pay", n)), (lambda n: by("a", n, "receipt", call="pay", by=n))
SAGA = start("a", session="s") + by("a", 1, "saga") + paid("x") + paid("y")
CLEANS_UP = start("a", 2, "s")
FAILS, FAILED = (
    released() + end("a", state="failed") + CLEANS_UP,
    seen("a", 1, "failed", "attempt 1\nUndone: 2 of 2."),
)
CANCEL, CANCELLED = event("cancelling", task="a") + by("a", 1, "cancelled"), seen("a", state="cancelled")
TWO_ATTEMPTS = start("a") + start("a", 2)
ONE_TURN = (("a", "work"), ("b", "evaluation"))

VIOLATIONS = [
    ("ends once", "it is gone", enqueued("a")),
    ("ends once", "it is queued", enqueued("a") + seen("a", state="queued")),
    ("ends once", "it is running", start("a") + seen("a", state="running")),
    ("ends once", "became 2 tasks", runs("a") + runs("b", ref="a")),
    ("ends once", "became 2 tasks", enqueued("a") + runs("b", ref="a")),
    ("ends once", "ran 2 times", start("a") + runs("a")),
    ("ends once", "changed after", runs("a") + seen("a", 2)),
    ("ends once", "changed after", runs("a") + seen("a", state="queued")),
    ("ends once", "and yet attempt 2 ran", runs("a") + start("a", 2)),
    ("ends once", "which no attempt gave", start("a") + seen("a")),
    ("ends once", "which no attempt gave", start("a") + end("a", state="failed") + seen("a")),
    ("ends once", "which no attempt gave", start("a") + seen("a", state="dead_letter", error="Lost.")),
    ("ends once", "rolled back", sent("a") + event("rolled back", refs=["a"]) + runs("a")),
    ("ends once", "Only 1 of the 2", sent("a", "b") + runs("a")),
    ("order", "started before", start("a", session="s") + in_line("b") + ends("a")),
    ("order", "started before", start("a", session="s") + in_line("b") + start("a", 2, "s") + ends("a", 2)),
    ("order", "enqueued first", enqueued("a") + enqueued("b") + in_line("b", "a")),
    ("order", "enqueued first", enqueued("a") + sent("b") + in_line("b", "a")),
    ("order", "in its batch", enqueued("a", "b") + in_line("b", "a")),
    ("stale write", "kept the outcome", TWO_ATTEMPTS + ends("a")),
    ("stale write", "kept what attempt 1 computed", TWO_ATTEMPTS + step(1) + ends("a", 2)),
    ("stale write", "more than once", start("a") + step(1) + start("a", 2) + step(2) + ends("a", 2)),
    ("stale write", "no attempt computed", runs("a", step(1, author=1))),
    ("slots", "fired 2 times", schedule(100) + fires("a", 100) + fires("b", 100) + slot(100, task="b")),
    ("slots", "neither as fired", schedule(102) + slot(100, "missed", count=2)),
    ("slots", "neither as fired", schedule(100) + slot(100, "due")),
    ("slots", "never ran", schedule(100) + slot(100, task="a")),
    ("slots", "does not name that task", schedule(100) + fires("a", 100) + slot(100, "missed")),
    ("slots", "not one of its slots", schedule(99) + fires("a", 100.5) + slot(100.5, task="a")),
    ("effects", "happened 2 times", PAID(1) + PAID(2)),
    ("effects", "happened 2 times", PAID(1) + inquiry() + PAID(2)),
    ("effects", "did not happen", RECEIPT(1)),
    ("budgets", "allowed 30, of 20", charge("a") + charge("b") + charge("c")),
    ("budgets", "only 10 of 20", charge("a") + charge("b", "refused")),
    ("budgets", "start for 30, of 20", called("a") + called("b") + called("c")),
    ("limits", "and had 2", runs("a", entered("a", "run"), runs("b", entered("b", "run")))),
    ("limits", "and had 2", runs("a", entered("a", "step"), runs("b", entered("b", "run")), step(1))),
    (
        "limits",
        "and had 2",
        start("a") + entered("a", "task") + runs("b", entered("b", "task")) + start("a", 2) + ends("a", 2),
    ),
    ("limits", "let 3 through in 4.00 s", metered((0, 0), (100, 101), (101, 102), (103, 104))),
    ("approvals", "nobody had given", by("a", 1, "verdict", approved=True) + answering()),
    ("approvals", "nobody had given", answering(approved=False) + by("a", 1, "verdict", approved=True)),
    ("approvals", "2 times", answering("p") + answering("q")),
    ("signals", "Wait 0 of task a was given signal 1", listener(1, 0)),
    ("signals", "Wait 1 of task a was given signal 0", listener(0, 0)),
    ("signals", "before it was sent", listener(0, 1, sends=[0])),
    ("signals", "without reading signals [1]", listener(0)),
    ("events", "started 'auditor' 2 times", published() + subscribed(names=["auditor"], mark="again")),
    ("events", "started 'auditor' 0 times", published()[:-1]),
    ("events", "started 'archivist' 0 times", publishing() + subscribed(names=["auditor"])),
    ("events", "had not been committed", publishing(rolls_back=True) + subscribed()),
    ("events", "had not been committed", caught(0) + published()),
    ("events", "Wait 1 of 'w' was given the event ('w', 0)", published() + caught(0, 0)),
    ("events", "Wait 0 of 'w' was given the event ('w', 1)", published(0) + published(1) + caught(1, 0)),
    ("events", "Wait 0 of 'x' was given", published() + caught(0, watcher="x")),
    ("events", "never woke", published(0) + published(1) + caught(0)),
    ("callbacks", "2 URLs", callback(0, urls="uv")),
    ("callbacks", "took the calls [0, 1]", callback(0, 1)),
    ("callbacks", "took the calls [0, 1]", callback(1)),
    ("callbacks", "nobody had made", callback(calls=[1])),
    ("cancels", "nobody had asked", start("a") + CANCELLED),
    ("cancels", "its cancel was acknowledged", runs("a", CANCEL)),
    ("cancels", "began after its cancel", SAGA + CANCEL + CLEANS_UP + paid("z", 2) + CANCELLED),
    ("ends once", "changed after", start("a") + CANCEL + CANCELLED + seen("a", state="queued")),
    ("ends once", "and yet attempt 2 ran", SAGA + released() + ends("a") + CLEANS_UP),
    ("sagas", "should be", SAGA + FAILS + FAILED),
    ("sagas", "should be", SAGA + FAILS + undone("y") + FAILED),
    ("sagas", "should be", SAGA + FAILS + undone("x", "y") + FAILED),
    ("sagas", "should be", SAGA + FAILS + undone("y", "y", "x") + FAILED),
    ("sagas", "should be", SAGA + FAILS + undone("z", "y", "x") + FAILED),
    ("sagas", "should be", SAGA + FAILS + undone("y", "x", receipt=2) + FAILED),
    ("sagas", "should be", SAGA + FAILS + undone("y", "x") + paid("z", 2) + FAILED),
    ("sagas", "is cancelled, so", SAGA + CANCEL + CLEANS_UP + released(2) + CANCELLED),
    ("sagas", "is succeeded, so", SAGA + released() + undone("y", "x", attempt=1) + ends("a")),
    ("sagas", "never ran its `finally`", SAGA + CANCEL + CLEANS_UP + undone("y", "x") + CANCELLED),
    ("sagas", "never ran its `finally`", SAGA + ends("a")),
    ("clean-up", "had to clean up", SAGA + FAILS + undone("y") + in_line("b") + undone("x") + FAILED),
    ("clean-up", "had to clean up", SAGA + CANCEL + in_line("b") + CLEANS_UP + released(2)),
    ("clean-up", "had to clean up", SAGA + CANCEL + inquiry("undo y") + in_line("b") + undone("y")),
    ("clean-up", "had to clean up", SAGA + CANCEL + inquiry("y") + runs("b", undone("y"), session="s")),
    ("children", "had not ended with", joined() + runs("b")),
    ("children", "had not ended with", runs("b") + joined(attempt=2)),
    ("goals", "needed 1 turns", goal(("c", "work"), *ONE_TURN)),
    ("goals", "needed 1 turns", goal(("a", "work"))),
    ("goals", "should be completed", goal(*ONE_TURN, status="active")),
    ("goals", "should be completed", goal(*ONE_TURN, versions=2)),
    ("idempotency", "did not give what the first", replied("a") + replied("b")),
    ("model calls", "again, after it had finished", said("x") + kept("x") + said("y", 2)),
    ("model calls", "again, after it had finished", said("x") + kept("x") + said("y")),
    ("model calls", "again, after it had finished", said("x") + said("y", 2) + kept("x")),
    ("model calls", "with 2 replies", said("x") + said("y") + kept("x") + kept("y", 2)),
    ("model calls", "had not given whole", said("x", fate="broken") + kept("x")),
    ("model calls", "had not given whole", said("xy") + kept("x")),
    ("streams", "left with 'abxyz'", stream(FAILED_TRY, GOOD_TRY)),
    ("streams", "left with 'bxyz'", stream((1, "text", "1.1", "a"), DROP, (4, "text", "1.1", "b"), GOOD_TRY)),
    ("streams", "left with 'xy'", stream((5, "text", "2.1", "xy"))),
    ("streams", "left with ''", stream(GOOD_TRY, (7, "drop", "2.1", None))),
    ("streams", "read as 'aab'", stream((1, "text", "1.1", "a"), FAILED_TRY, DROP, GOOD_TRY)),
    ("streams", "read as 'b'", stream((2, "text", "1.1", "b"), DROP, GOOD_TRY)),
    ("streams", "an item twice", stream(FAILED_TRY, DROP, DROP, GOOD_TRY)),
    ("streams", "0 of its 1 events", stream(GOOD_TRY, events=1)),
    ("streams", "2 of its 1 events", stream((1, "event", "1.1", 0), (2, "event", "2.1", 0), GOOD_TRY, events=1)),
    ("streams", "never got its result", stream(GOOD_TRY, ends=False)),
    ("receipts", "has 0 receipts", fault("database", ANSWERED)),
    ("receipts", "has 2 receipts", ANSWERED + receipt() * 2),
    ("receipts", "lacks a call", BROKEN + ELSEWHERE + receipt(n="answered")),
    ("receipts", "lacks a call", ANSWERED + upstream() + receipt()),
    ("receipts", "charged 2000, and owed from 1000 to 1000", ANSWERED + receipt(2000)),
    ("receipts", "charged 12, and owed from 1000", ANSWERED + receipt(12)),
    ("receipts", "charged 0, and owed from 10", BROKEN + receipt(0, m="unfinished")),
    ("receipts", "charged 12, and owed from 0 to 0", calling() + upstream(fate="refused") + receipt(12, m="failed")),
    ("receipts", "while nothing failed", fault("server-2", ANSWERED) + receipt(12, m="unfinished")),
    ("receipts", "while nothing failed", fault("database") + ANSWERED + fault("database") + receipt(12, m="failed")),
    ("receipts", "has used 12, and its receipts were charged 1000", whole_call("c") + key(12)),
    ("key budgets", "after its key had spent 1000", whole_call("c") + whole_call("d") + key(2000)),
    ("key budgets", "only 1000 of 2000", whole_call("c") + calling("d") + got("spent", "", "d") + key(1000, 2000)),
    ("failover", "went to another model", BROKEN + ELSEWHERE + got(text="one three four ")),
    ("failover", "went to another model", BROKEN + ELSEWHERE + got("failed", "one ")),
    ("failover", "no model said", calling() + upstream() + got(text="one one two ")),
    ("failover", "as a whole answer", BROKEN + got(text="one ")),
    ("failover", "as a whole answer", calling() + upstream() + got(text="")),
    ("errors", "exited by itself", event("error", who="worker-1", what="It exited by itself.")),
]

ALLOWED = {
    "an enqueue without an answer that was lost": sent("a", "b"),
    "an enqueue without an answer that ran": sent("a") + runs("a"),
    "a permanent failure": start("a") + end("a", state="failed") + seen("a", 1, "failed", "Permanent: attempt 1"),
    "racing enqueues in either order": sent("a") + enqueued("b") + acknowledged("a") + in_line("b", "a"),
    "an enqueue without an answer that came late": sent("a") + enqueued("b") + in_line("b", "a"),
    "a thawed attempt beside the next in line": (
        enqueued("a", "b") + start("a", 2, "s") + ends("a", 2) + runs("b", start("a", 1, "s"), end("a", 1), session="s")
    ),
    "a stale step that was refused": TWO_ATTEMPTS + by("a", 1, "computed", step="x") + step(2) + ends("a", 2),
    "a step stored in time whose answer was read late": (
        start("a") + by("a", 1, "computed", step="x") + start("a", 2) + step(2, 1) + step(1, 1) + ends("a", 2)
    ),
    "a slot backfilled in a missed range": (
        schedule(102) + fires("a", 101) + slot(100, "missed", count=3) + slot(101, task="a")
    ),
    "a slot's task with two attempts": (
        schedule(100) + by("a", 2, "fired", schedule="s", slot=100) + fires("a", 100) + slot(100, task="a")
    ),
    "an effect that a review ran again": inquiry() + PAID(2) + RECEIPT(2),
    "a frozen call that goes out after its review": inquiry() + PAID(2) + PAID(1) + RECEIPT(2),
    "a replayed charge": charge("a") + charge("a") + charge("b") + charge("c", "refused"),
    "model calls that use a budget up": called("a") + called("b"),
    "other keys of a limit at once": runs("a", entered("a", "run"), runs("b", entered("b", "run", key=1))),
    "a former owner beside the next holder of its permit": (
        start("a") + entered("a", "run") + runs("b", entered("b", "run")) + start("a", 2) + entered("a", "run", 2)
    )
    + ends("a", 2),
    "a holder after a step has ended": runs("a", entered("a", "step"), step(1), runs("b", entered("b", "run"))),
    "a burst, and then the rate": metered((0, 0), (0, 0), (0, 5), (0, 10)),
    "calls that were frozen between their charge and their start": metered((0, 30), (10, 30), (20, 30)),
    "an answer sent twice": answering() + answering() + by("a", 1, "verdict", approved=True),
    "signals in order": listener(0, 1),
    "a signal sent twice": listener(0, 1, sends=[0, 0, 1]),
    "events in order, one of them sent twice and replayed": published(0) * 2 + published(1) + caught(0, 1) * 2,
    "an event without an answer, lost or not": publishing(0) + publishing(1) + subscribed(1),
    "a callback that is replayed, and whose reply was lost": callback(urls="uu"),
    "a cancel that came too late": runs("a", event("cancelling", task="a")),
    "a saga that succeeded": SAGA + released() + ends("a"),
    "a saga that failed and was undone": SAGA + FAILS + undone("y", "x") + FAILED + in_line("b"),
    "an undo that a review ran again": (
        SAGA + FAILS + inquiry("undo y", 2) + undone("y") + undone("y", "x", attempt=3) + FAILED
    ),
    "a task that is seen cancelled before it cleans up": (
        SAGA + CANCEL + CANCELLED + CLEANS_UP + released(2) + undone("y", "x") + seen("a", 2, "cancelled", "Undone.")
    ),
    "a clean-up that waited for a review behind the next in line": (
        SAGA + CANCEL + in_line("b") + inquiry("y") + CLEANS_UP + released(2) + undone("y", "x") + CANCELLED
    ),
    "a request sent twice, and one with another key": replied("a") * 2 + replied("b", "other"),
    "a model call made again because its reply was never kept": said("x") + said("y", 2) + kept("y", 2) + kept("y", 3),
    "a former owner's model call": said("y", 2) + kept("y", 2) + said("x"),
    "a failed try that was dropped": stream((1, "event", "1.1", 0), FAILED_TRY, DROP, GOOD_TRY),
    "a stream cut at other places": stream((1, "text", "2.1", "x"), (3, "text", "2.1", "yz")),
    "a failover before the first word": (
        calling()
        + upstream(fate="silent")
        + ELSEWHERE
        + got(text="three four ")
        + receipt(1012, m="failed", n="answered")
    ),
    "an answer that broke off": BROKEN + got("failed", "one ") + receipt(14, m="unfinished"),
    "a receipt whose server died before the call": calling() + got("cut off", "") + receipt(12, m="unfinished"),
    "an estimate for an answer in an outage": calling()
    + fault("database", upstream(), got())
    + receipt(12, m="unfinished"),
    "calls under way as a key's budget ran out": (
        calling("d") + whole_call("c") + whole_call("d")[1:] + calling("e") + got("spent", "", "e") + key(2000)
    ),
    "a join": runs("b") + joined(),
    "a turn with two attempts": goal(*ONE_TURN, ("a", "work")),
    "a goal without an answer that was lost": event("goal sent", goal="g", turns=1),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.jsonl"


def judge(path, events):
    path.write_text("\n".join(map(json.dumps, events + runs("bystander"))))
    return checker.judge(path).violations


@pytest.mark.parametrize(("rule", "words", "events"), VIOLATIONS, ids=[f"{row[0]}: {row[1]}" for row in VIOLATIONS])
def test_a_violation_is_flagged(path, rule, words, events):
    assert any(words in found for found in judge(path, events).get(rule, []))


def test_every_rule_has_a_forged_violation():
    assert {rule for rule, _, _ in VIOLATIONS} == checker.RULES.keys()


@pytest.mark.parametrize("events", ALLOWED.values(), ids=ALLOWED)
def test_what_the_guarantees_allow_is_not_flagged(path, events):
    assert judge(path, events) == {}


def test_an_empty_log_does_not_pass(path):
    path.touch()
    assert "proves nothing" in str(checker.judge(path))


def test_trials_are_summed_for_each_transport(tmp_path):
    trials = {"1/postgres": runs("a"), "2/postgres": fault("database"), "2/rocketmq": enqueued("a")}
    for name, events in trials.items():
        (folder := tmp_path / name).mkdir(parents=True)
        judge(folder / "events.jsonl", events)
        totals.record(folder, checker.judge(folder / "events.jsonl"), 600)
    rows = totals.table(tmp_path).splitlines()
    assert rows[:4] == [
        "|  | postgres | rocketmq |",
        "| --- | ---: | ---: |",
        "| trials | 2 | 1 |",
        "| seconds | 1,200 | 600 |",
    ]
    assert {"| tasks | 3 | 1 |", "| faults | 1 | 0 |", "| fault: f | 1 | 0 |"} < set(rows)
    assert rows[-1] == "| violations | 0 | 1 |"


def test_a_torn_event_spoils_no_other_and_a_growing_one_is_awaited(path):
    log = Log(path)
    tail = Tail(log, "start")
    with path.open("ab", buffering=0) as file:
        file.write(b'\n{"event":"start","ta')
        for each in runs("a"):
            log.note(**each)
        assert tail.more() == start("a")
        assert checker.judge(path).violations == {}
        file.write(b'\n{"event":"start","task":')
        assert tail.more() == []
        file.write(b'"b"}')
    assert tail.more() == [{"event": "start", "task": "b"}]
    assert tail.more() == []
    log.close()


def test_the_checker_imports_only_itself_and_the_standard_library():
    for source in [ROOT / "chaos/__init__.py", *(ROOT / "chaos/checker").rglob("*.py")]:
        for node in ast.walk(ast.parse(source.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or "."] if isinstance(node, ast.ImportFrom) else []
            for name in names:
                assert name.startswith("chaos.checker") or name.partition(".")[0] in sys.stdlib_module_names, source


def test_the_checker_runs_where_runlane_is_not_installed(path):
    def bare(*arguments):
        return subprocess.run([sys.executable, "-S", "-E", *arguments], cwd=ROOT, capture_output=True, text=True)

    assert "No module named 'runlane'" in bare("-c", "import runlane").stderr
    judge(path, enqueued("a"))
    done = bare("-m", "chaos.checker", path)
    assert (done.returncode, done.stderr) == (1, "")
    assert "VIOLATED: ends once (1)" in done.stdout
