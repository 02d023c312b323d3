"""What readers are told when a failover has lost the end of a stream. The replicas' tests have a real one."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

import pytest

from runlane.cli import tasks
from runlane.ledger.steps import journal
from tests.server.support import events, ok
from tests.support.lane import item
from tests.support.waiting import until


@pytest.fixture
def fail_over(sql):
    """Leaves the ledger as it is on a promoted replica that had a stream only up to that position."""
    move = "UPDATE runlane.original SET first_server = first_server + interval '{} day'"
    moves = []

    def fail_over(position):
        moves.append(-1)
        sql(f"DELETE FROM runlane.stream WHERE first > {position}; {move.format(-1)}")

    yield fail_over
    sql(move.format(len(moves)))


def say(lane, claim, text, part="1.1", kind="text"):
    lane.run(journal.store([], [item(claim, kind, text, part=part, step="say")]))


def test_a_connected_reader_is_reset_and_then_gets_what_is_left(as_, client, lane, fail_over):
    task = client.enqueue("job")
    lane.emit(claim := lane.claim()[0], "kept", "lost")
    with as_("admin").stream("GET", f"/tasks/{task.id}/stream") as response:
        stream = events(response)
        assert [next(stream).data["value"] for _ in range(2)] == ["kept", "lost"]
        fail_over(1)
        lane.emit(claim, "new")
        lane.settle(claim)
        *told, end = stream
    told = [(it.kind, it.data["value"], it.data["is_repeat"]) for it in told]
    assert (told, end.kind) == ([("reset", None, False), ("event", "kept", True), ("event", "new", False)], "result")


def test_a_reader_that_polls_gets_no_event_twice_as_a_message(as_, client, lane, fail_over):
    def poll(seen):
        told = list(events(reader.get(f"/tasks/{task.id}/events?wait=0", headers={"Last-Event-ID": seen})))
        return [(it.kind, it.data if it.kind != "reset" else None) for it in told], told[-1].id

    task, reader = client.enqueue("job"), as_("admin")
    lane.emit(claim := lane.claim()[0], "kept", "lost")
    told, seen = poll("0")
    assert told == [("message", "kept"), ("message", "lost")]
    fail_over(1)
    told, seen = poll(seen)
    assert told == [("reset", None), ("repeat", "kept")]
    lane.emit(claim, "new")
    assert poll(seen)[0] == [("message", "new")]


def test_a_chat_turn_that_is_resumed_begins_its_text_again(as_, client, lane, fail_over):
    service, turn = as_("service"), {"name": "job", "prompt": "Well?"}
    lane.register()
    task = ok(service.post("/sessions/s/messages?wait=0", json=turn), 202)
    say(lane, claim := lane.claim()[0], "Kept.")
    say(lane, claim, "Lost.", part="1.2")
    fail_over(5)
    headers = {"Accept": "text/event-stream", "Last-Event-ID": f"{task['id']}:10"}
    told = events(service.post("/sessions/s/messages?wait=0", json=turn, headers=headers))
    assert [(it.kind, it.id[37:], it.data["value"]) for it in told] == [("reset", "0", None), ("text", "5", "Kept.")]


@pytest.mark.parametrize("as_json", [False, True])
def test_the_command_withdraws_what_it_has_shown(url, client, lane, fail_over, monkeypatch, as_json):
    monkeypatch.setenv("RUNLANE_DATABASE_URL", url)
    task, out, err = client.enqueue("job"), StringIO(), StringIO()
    lane.emit(claim := lane.claim()[0], "begun")
    say(lane, claim, "Hmm", kind="draft")
    say(lane, claim, "Lost.", part="1.2")
    with redirect_stdout(out), redirect_stderr(err), ThreadPoolExecutor() as pool:
        following = pool.submit(tasks.commands, ["stream", task.id, *["--json"] * as_json], standalone_mode=False)
        try:
            until(lambda: following.done() or "Lost." in out.getvalue())
            fail_over(4)
            say(lane, claim, "New.", part="1.3")
        finally:
            lane.settle(claim)
        following.result()
    out, err = out.getvalue(), err.getvalue()
    if as_json:
        kinds = "event draft text reset event draft text result"
        assert [json.loads(it)["kind"] for it in out.splitlines()] == kinds.split()
    else:
        assert out == "Lost.\nNew.\n"
        assert err == '["begun"]\n[draft] Hmm\n[The text above is withdrawn.]\n[draft] Hmm\n'
