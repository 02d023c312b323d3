"""Declared agents as tasks, with scripted models."""

import sys
from decimal import Decimal

import pytest

from runlane import Budget
from tests.agents import tools
from tests.agents.support import DEAR, TOKENS_PER_CALL, call, complete, results_in, text_of, tools_in

pytestmark = pytest.mark.agents


def test_each_model_call_is_routed_with_a_receipt_and_charged(bench, models):
    bench.declare("lookup")
    task = bench.ask(503, call("lookup", order=7), "It came to 70.")

    assert task.result == complete("It came to 70.")
    assert results_in(models.requests[-1]) == ['{"order":7,"total":70}']
    assert [receipt.model for receipt in bench.client.receipts(task.id)] == ["second"] * 3
    usage = bench.client.timeline(task.id).usage
    assert (usage.tokens, usage.tool_calls, usage.cost) == (3 * TOKENS_PER_CALL, 1, Decimal("0.00012"))


def test_a_reply_with_only_its_substance_is_not_bought_again(bench, models):
    bench.declare("lookup", check_answer=False)
    asking = {"tool_calls": [{"id": "1", "function": call("lookup", order=7)["function"]}]}
    task = bench.ask(
        {"choices": [{"message": asking}], "usage": {"prompt_tokens": 2, "completion_tokens": 1}},
        {"choices": [{"message": {"content": "It came to 70."}}], "usage": {}},
    )
    assert task.result == complete("It came to 70.")
    assert (len(models.requests), tools.calls) == (2, [("lookup", 7)])
    assert [it.input_tokens for it in bench.client.receipts(task.id)] == [2, None]
    assert 100 < bench.client.timeline(task.id).usage.tokens < 1000  # with an estimate for the second


def test_an_agent_with_no_tools_is_offered_none_and_is_not_checked(bench, models):
    bench.declare(max_tokens=50)
    assert bench.ask("Hello\0.").result == complete("Hello\ufffd.")
    assert tools_in(models.requests[0]) == {}
    assert models.requests[0]["max_tokens"] == 50
    assert models.checks == []


def test_a_protected_tool_waits_for_approval_of_its_exact_arguments(bench, models):
    bench.declare("lookup", "refund", approve=["refund"])
    task = bench.ask(call("lookup", order=7), call("refund", order=7, amount=70), call("refund", order=7, amount=71))

    (approval,) = bench.client.approvals()
    assert (task.state, approval.name) == ("waiting_approval", "refund")
    assert approval.details == {"tool": "refund", "arguments": {"order": 7, "amount": 70}}
    assert tools.calls == [("lookup", 7)]

    assert bench.answer(task).state == "waiting_approval"
    assert tools.calls == [("lookup", 7), ("refund", 7, 70)]
    models.script.append("Refunded once.")
    assert bench.answer(task, approved=False, note="Once is enough.").result == complete("Refunded once.")

    assert tools.calls == [("lookup", 7), ("refund", 7, 70)]
    assert len(models.requests) == 4
    assert "Once is enough." in results_in(models.requests[-1])[-1]
    assert [event["status"] for event in bench.events(task, "tool_result")] == ["succeeded", "succeeded", "denied"]
    assert [event["tool"] for event in bench.events(task, "tool_call")] == ["lookup", "refund", "refund"]
    assert bench.client.timeline(task.id).usage.tool_calls == 2


def test_an_approver_sees_every_argument_or_the_call_fails(bench):
    bench.declare("book", approve=["book"])
    at = "2027-01-01T08:00:00"
    task = bench.ask(call("book", at=at, rooms=["a\0 and all the others"]), call("book", at=at, rooms=["a"]))
    assert [it.details["arguments"] for it in bench.client.approvals()] == [{"at": at, "rooms": ["a"]}]
    bench.client.cancel(task.id)
    assert [event["status"] for event in bench.events(task, "tool_result")] == ["not_run"]


def test_a_rejection_binds_even_if_the_tool_is_no_longer_protected(bench):
    bench.declare("refund", approve=["refund"])
    task = bench.ask(call("refund", order=7, amount=70), "It was not approved.")
    bench.declare("refund")
    assert bench.answer(task, approved=False).state == "succeeded"
    assert tools.calls == []


def test_parallel_calls_keep_their_own_results_on_replay(bench, models):
    bench.declare("slow", "refund", approve=["refund"])
    side_by_side = [call("slow", "a", name="one", after="two"), call("slow", "b", name="two")]
    task = bench.ask(side_by_side, call("refund", "c", order=7, amount=1), "Done.")

    assert bench.answer(task).result == complete("Done.")
    assert tools.calls == [("slow", "two"), ("slow", "one"), ("refund", 7, 1)]
    assert results_in(models.requests[-1]) == ["result of one", "result of two", "refunded 1.0"]


def test_parallel_approvals_are_answered_one_by_one(bench, models):
    bench.declare("refund", approve=["refund"])
    task = bench.ask([call("refund", "a", order=1, amount=5), call("refund", "b", order=2, amount=900)], "One went.")
    for approval in bench.client.approvals():
        answer = bench.client.approve if approval.details["arguments"]["amount"] == 5 else bench.client.reject
        answer(approval.id, by="approver-1")
    assert bench.finish(task).result == complete("One went.")
    assert tools.calls == [("refund", 1, 5)]


def test_the_action_guard_holds_an_effect_and_a_person_is_asked_once(bench):
    bench.declare("refund", effects=["refund"])
    bench.switch_on("action_guard", {"field": "keywords.amount", "above": 100, "answer": False}, {"answer": True})
    task = bench.ask(call("refund", order=1, amount=5), call("refund", order=2, amount=900), "Both went.")

    (approval,) = bench.client.approvals()
    assert approval.details["arguments"] == {"order": 2, "amount": 900}
    assert approval.details["held_by"][0]["point"] == "action_guard"
    assert bench.answer(task).result == complete("Both went.")
    assert tools.calls == [("refund", 1, 5), ("refund", 2, 900)]


def test_the_action_guard_cannot_waive_an_approval(bench):
    bench.declare("refund", approve=["refund"])
    bench.switch_on("action_guard", {"answer": True})
    assert bench.ask(call("refund", order=1, amount=5)).state == "waiting_approval"


def test_a_tools_failure_goes_to_the_model_without_its_secret_and_is_replayed(bench, models):
    bench.declare("flaky", "refund", approve=["refund"])
    task = bench.answer(bench.ask(call("flaky", key="k"), call("refund", order=7, amount=1), "Partly."))

    assert task.result == complete("Partly.")
    assert tools.calls == [("flaky", "k"), ("refund", 7, 1)]
    assert "ConnectionError: refused" in results_in(models.requests[-1])[0]
    assert "hunter2" not in text_of(models.requests[-1])


@pytest.mark.parametrize("how", ["lost", "unreadable"])
def test_an_effect_in_doubt_waits_for_review_and_is_not_repeated(bench, models, how):
    bench.declare("wire")
    task = bench.ask(call("wire", how=how), "Sent.")
    assert (task.state, len(models.requests)) == ("needs_review", 1)

    bench.client.review(task.id, happened=True, result={"sent": True}, by="operator-1")
    assert bench.finish(task).result == complete("Sent.")
    assert results_in(models.requests[-1]) == ['{"sent":true}']
    assert tools.calls == [("wire", how)]


def test_an_effect_that_was_not_performed_is_a_failure_and_a_reconcile_check_is_asked(bench, models):
    bench.declare("wire", "ship", effects=["wire", "ship"])
    task = bench.ask(call("wire", how="refused"), call("ship", order=7), "Shipped, not paid.")
    assert [event["status"] for event in bench.events(task, "tool_result")] == ["failed", "succeeded"]
    assert results_in(models.requests[-1])[1] == "order 7 had shipped"


def test_a_permanent_error_from_a_tool_fails_the_task(bench):
    bench.declare("wire", idempotent=["wire"])
    task = bench.ask(call("wire", how="fatal"))
    assert (task.state, task.error) == ("failed", "Permanent: the bank said so")


@pytest.mark.parametrize(("budget", "made"), [(Budget(tool_calls=1), 2), (Budget(tokens=DEAR), 1)])
def test_a_budget_stops_the_run(bench, models, budget, made):
    bench.declare("lookup")
    models.tokens_per_call = DEAR
    task = bench.ask(*[call("lookup", order=n) for n in range(5)], budget=budget)
    assert (task.state, len(models.requests), tools.calls) == ("failed", made, [("lookup", 0)])
    assert task.error.startswith("BudgetExceeded")


def test_an_effect_is_not_repeated_or_asked_about_again_until_the_model_says_that_it_means_to(bench, models):
    bench.declare("refund", "book", approve=["book"], check_answer=False)
    twice = [call("refund", "a", order=7, amount=70), call("refund", "b", order=7, amount=70)]
    reworded, book = call("refund", amount=70.0, order=7), call("book", at="2027-01-01T08:00:00", rooms=["a"])
    confirm = call("repeat_confirm", name="refund", reason="There were two charges.")
    task = bench.ask(twice, reworded, confirm, reworded, call("refund", order="7", amount="70"), book, book, "Done.")
    assert bench.answer(task, approved=False, note="We are full.").result == complete("Done.")

    assert tools.calls == [("refund", 7, 70)] * 2
    statuses = [event["status"] for event in bench.events(task, "tool_result")]
    assert statuses == ["succeeded", "not_run", "not_run", "succeeded", "not_run", "denied", "not_run"]
    results = results_in(models.requests[-1])
    assert ("refunded 70.0" in results[2], "We are full." in results[-1]) == (True, True)
    assert ["repeat_confirm" in tools_in(request) for request in models.requests[:2]] == [False, True]


def test_a_tool_knows_whom_it_serves_and_has_a_key_for_each_call(bench, models):
    bench.declare("whoami")
    bench.ask(call("whoami"), call("whoami"), "Done.", tenant="acme", user="user-1")
    first, second = results_in(models.requests[-1])
    assert first.startswith('["acme","user-1","')
    assert first != second


def test_history_is_by_tenant_user_and_session(bench, models):
    bench.declare("lookup")
    ours = {"tenant": "acme", "user": "user-1", "session": "chat-1"}
    bench.ask(call("lookup", order=7), "It came to 70.", prompt="My order is 7.", **ours)
    for other in ({"tenant": "globex"}, {"user": "user-2"}, {"user": None}, {"session": "chat-2"}, {"session": None}):
        bench.ask("Who?", prompt="And me?", **ours | other)
        assert text_of(models.requests[-1]) == "Help the customer.\nAnd me?"

    bench.declare("lookup", instructions="Be brief.")
    bench.ask("7.", prompt="Which order?", **ours)
    said = ["Be brief.", "My order is 7.", "", '{"order":7,"total":70}', "It came to 70.", "Which order?"]
    assert text_of(models.requests[-1]).split("\n") == said


def test_the_key_is_sent_and_a_missing_one_is_named(bench, models, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for another server")
    bench.declare(attempts=1)
    bench.ask("Hello.")
    bench.declare(attempts=1, model={"api_key_env": "SCRIPTED_KEY"})
    assert "Set the variable SCRIPTED_KEY, which holds the key of model 'first'" in bench.ask().error
    monkeypatch.setenv("SCRIPTED_KEY", "k-1")
    bench.ask("Hello.")
    assert [request["key"] for request in models.requests] == ["Bearer none", "Bearer k-1"]


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        ("no_such_module:f", "needs the module 'no_such_module'"),
        ("tests.agents.tools:refnud", "Did you mean 'refund'?"),
    ],
)
def test_a_tool_that_cannot_be_found_is_named(bench, tool, words):
    bench.declare(tool)
    task = bench.ask()
    assert task.state == "failed"
    assert words in task.error


def test_a_provider_that_this_worker_lacks_is_named_and_not_held_against_the_model(bench, sql, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai.providers.anthropic", None)
    bench.declare(attempts=1, model={"provider": "anthropic"})
    assert "Model 'first' cannot be set up here" in bench.ask().error
    assert sql("SELECT * FROM runlane.cooldown") == []


def test_a_prompt_is_required(bench):
    bench.declare()
    assert "An agent needs a prompt" in bench.ask(prompt=None).error
