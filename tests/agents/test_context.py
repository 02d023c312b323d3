"""What the model sees of a long conversation, and how a long run grows, with scripted models."""

import json

import pytest

from runlane.agents.folding import KEPT_ROUNDS
from runlane.routing.conversation import tokens_in
from tests.agents.support import TOO_LONG, call, complete, results_in, text_of


def echoes(count, size=2000):
    return [call("echo", f"call_{n}", text=f"{n:03} ", times=size // 4) for n in range(count)]


def rounds_in(request):
    asked = [it["id"] for message in request["messages"] for it in message.get("tool_calls", ())]
    assert asked == [message["tool_call_id"] for message in request["messages"] if message["role"] == "tool"]
    return [int(id.removeprefix("call_")) for id in asked]


def test_the_view_is_compacted_and_the_history_is_not(bench, models):
    options = {"pinned": ["Never pay twice."], "check_answer": False, "max_tokens": 500}
    bench.declare("echo", model={"context": 3200}, **options)
    bench.ask(*echoes(8), "Done.", session="chat-1")

    for request in models.requests:
        assert tokens_in(json.dumps([request["messages"], request["tools"]])) + 500 <= 3200
        assert all(text in text_of(request) for text in ("Help the customer.", "Never pay twice.", "Refund order 7."))
        assert {len(result) for result in results_in(request)} <= {2000}
    assert rounds_in(models.requests[-1]) == [5, 6, 7]
    assert "left out" in text_of(models.requests[-1], "system")

    bench.ask("Yes.", prompt="Done?", session="chat-1")
    assert text_of(models.requests[-1], "user").splitlines() == ["Refund order 7.", "Done?"]
    assert "Done." in text_of(models.requests[-1], "assistant")
    bench.declare("echo", **options)
    bench.ask("Yes.", prompt="Sure?", session="chat-1")
    assert rounds_in(models.requests[-1]) == list(range(8))


@pytest.mark.parametrize(
    "too_much",
    [
        {"pinned": ["word " * 2000]},
        {"max_tokens": 2000},
        {"model": {"context": 1250}},  # room for all but the tools' schemas
    ],
)
def test_what_must_stay_whole_and_cannot_fit_is_said(bench, models, too_much):
    bench.declare("echo", **{"model": {"context": 2000}} | too_much)
    result = bench.ask("Hello.").result
    assert (result["complete"], models.requests) == (False, [])
    assert "do not fit whole" in result["reason"]


def test_a_result_too_long_for_any_model_is_not_cut(bench):
    bench.declare("echo", model={"context": 2000})
    assert "do not fit whole" in bench.ask(*echoes(1, 20_000)).result["reason"]


def test_one_huge_turn_does_not_hide_those_before_it(bench, models):
    bench.declare(model={"context": 2000})
    for prompt in ("I am user-1.", "word " * 5000, "Who am I?"):
        bench.ask("Noted.", prompt=prompt, session="chat-1")
    assert text_of(models.requests[-1], "user").splitlines() == ["I am user-1.", "Who am I?"]


def test_a_413_gets_one_reduction_with_no_failover_and_no_mark(bench, models, sql):
    bench.declare("echo", "refund", approve=["refund"], check_answer=False)
    task = bench.ask(*echoes(8), 413, call("refund", "call_8", order=7, amount=1), "Done.")
    assert bench.answer(task).result == complete("Done.")

    refused, reduced, after_replay = map(rounds_in, models.requests[-3:])
    assert (refused, reduced, after_replay) == (list(range(8)), [5, 6, 7], [5, 6, 7, 8])
    assert {request["model"] for request in models.requests} == {"first"}
    assert {it.outcome for receipt in bench.client.receipts(task.id) for it in receipt.candidates} == {"answered"}
    assert sql("SELECT * FROM runlane.cooldown") == []


@pytest.mark.parametrize("between", [[], echoes(1)], ids=["at once", "later"])
def test_a_second_413_ends_as_incomplete(bench, models, sql, between):
    bench.declare("echo")
    task = bench.ask(413, *between, 413, "Never asked for.")
    assert (task.state, task.result["complete"], models.script) == ("succeeded", False, ["Never asked for."])
    assert "HTTP 413" in task.result["reason"]
    assert {request["model"] for request in models.requests} == {"first"}
    assert sql("SELECT * FROM runlane.cooldown") == []


def test_a_context_that_proves_too_short_gets_the_reduction_and_then_a_failover(bench, models):
    bench.declare()
    assert bench.ask(TOO_LONG, TOO_LONG, "Hello.").result == complete("Hello.")
    assert [request["model"] for request in models.requests] == ["first", "first", "second"]


def test_the_working_history_stays_short_and_a_model_with_room_sees_all(bench, models):
    count = KEPT_ROUNDS + 4
    bench.declare("count_messages", check_answer=False)
    bench.ask(*[call("count_messages", f"call_{n}") for n in range(count)], "Done.")
    assert results_in(models.requests[-1])[-3:] == [str(2 * KEPT_ROUNDS + 2)] * 3  # which keeps a replay linear
    assert [rounds_in(request) for request in models.requests] == [list(range(n)) for n in range(count + 1)]


def test_a_point_chooses_the_old_results_to_keep(bench, models):
    bench.declare("echo", model={"context": 3200}, check_answer=False, max_tokens=500)
    wanted = [
        {"question": f"round_{n}", "field": f"round_{n}", "contains": "000 000", "answer": True} for n in range(9)
    ]
    bench.switch_on("result_retention", *wanted, {"answer": False})
    bench.ask(*echoes(8), 503, "Done.")  # the second model is asked about afresh
    assert rounds_in(models.requests[-1]) == [0, 6, 7]
