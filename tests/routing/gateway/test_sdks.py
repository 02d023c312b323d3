"""The makers' own SDKs, with nothing changed but their base URL and key."""

from decimal import Decimal
from types import SimpleNamespace

import pytest

from runlane import Budget
from tests.agents.providers.stand_ins import ANSWER_TOKENS, KEY, Cut, Fault
from tests.agents.providers.support import lookup
from tests.routing.gateway.support import KINDS
from tests.routing.support import outcomes

pytestmark = pytest.mark.providers
each_protocol = pytest.mark.parametrize("kind", KINDS)
both_ways = pytest.mark.parametrize("stream", [False, True])


@each_protocol
@both_ways
def test_a_tool_loop_is_one_turn_with_a_receipt_and_a_charge_for_each_call(gate, apis, kind, stream):
    gate.declare(kind)
    talk = gate.talk(kind, key := gate.key())
    apis.script += [lookup(7, 8), "Both have shipped."]
    assert (talk.say(stream=stream), talk.looked_up) == ("Both have shipped.", [7, 8])

    first, second = receipts = gate.receipts()
    assert (second.turn, second.status, second.token_id) == (first.id, "answered", key.id)
    assert [(it.input_tokens, it.output_tokens) for it in receipts] == [
        (it.tokens, ANSWER_TOKENS) for it in apis.requests
    ]
    given = sum(it.tokens for it in apis.requests)
    assert gate.used(key) == (given + 2 * ANSWER_TOKENS, Decimal(given + 4 * ANSWER_TOKENS) / 1000)
    assert key.token not in str([it.headers for it in apis.requests])


@each_protocol
def test_the_model_that_took_over_keeps_the_tool_loop(gate, apis, sql, kind):
    gate.declare(kind, "one", "two")

    talk = gate.talk(kind)
    talk.look_up = lambda _: sql("DELETE FROM runlane.cooldown RETURNING model")[0][0]
    apis.script += [Fault("overload"), lookup(7), "Shipped.", "Goodbye."]
    assert (talk.say(stream=True), talk.say("Thanks.")) == ("Shipped.", "Goodbye.")
    assert list(map(outcomes, gate.receipts())) == [
        [("one", "failed"), ("two", "answered")],
        [("two", "answered")],
        [("one", "answered")],
    ]


@each_protocol
@both_ways
def test_conversations_that_begin_alike_keep_their_own_turns(gate, apis, sql, kind, stream):
    gate.declare(kind, "one", "two")
    talk, other = gate.talk(kind), gate.talk(kind)

    def meanwhile(_):
        sql("DELETE FROM runlane.cooldown")
        return other.say(stream=stream)

    talk.look_up = meanwhile
    apis.script += [Fault("overload"), lookup(7), lookup(7), "Shipped.", "Shipped."]
    talk.say(stream=stream)
    first, others, *_ = receipts = gate.receipts()
    turns = [(it.turn, it.model) for it in receipts]
    assert turns == [(first.id, "two"), (others.id, "one"), (others.id, "one"), (first.id, "two")]


@each_protocol
@both_ways
def test_with_no_header_a_rating_goes_to_the_answer_that_the_request_repeats(gate, judged, apis, servers, kind, stream):
    judged(kind)
    talk, other = gate.talk(kind), gate.talk(kind)
    apis.script += ["A poor answer.", "A good answer.", "Better."]
    talk.say("One", stream=stream)
    other.say("One", stream=stream)
    servers.answers["rating"] = [0.9, 0.1, 0]
    talk.say("Two", stream=stream)
    poor, good, then = gate.receipts()
    assert (then.previous.stage, then.reason, bool(poor.rating), good.rating) == (poor.id, "low_score", True, None)


@each_protocol
def test_a_cooldown_holds_for_later_requests_and_the_sdk_waits_as_long_as_it_is_told(gate, apis, kind):
    gate.declare(kind)
    apis.script += [Fault("rate", retry_after=1), "Shipped.", Fault("rate", retry_after=50)]
    assert gate.talk(kind, retries=1).say() == "Shipped."
    for talk in (gate.talk(kind), gate.talk(kind)):
        with pytest.raises(talk.errors.RateLimitError) as refused:
            talk.say()
        assert 40 < int(refused.value.response.headers["retry-after"]) <= 50
    assert len(apis.requests) == 3 and outcomes(gate.receipts()[-1]) == [("one", "skipped")]


@each_protocol
@pytest.mark.parametrize(
    "fault", [Fault("overload", in_stream=True), Cut("It has been shipped.")], ids=["error", "cut"]
)
def test_after_the_first_byte_no_other_model_is_tried_and_the_sdk_raises(gate, apis, kind, fault):
    gate.declare(kind, "one", "two")
    talk = gate.talk(kind, key := gate.key())
    apis.script += [fault, "From the second."]
    with pytest.raises(talk.errors.APIError, match="(?i)overloaded" if isinstance(fault, Fault) else "broken off"):
        talk.say(stream=True)
    [receipt] = gate.receipts()
    assert (receipt.status, outcomes(receipt), len(apis.requests)) == ("failed", [("one", "unfinished")], 1)
    assert gate.used(key) == (receipt.charged_tokens, receipt.charged_cost) and receipt.charged_cost > 0


def test_a_model_of_another_protocol_is_skipped_and_the_receipt_says_why(gate, apis):
    gate.route(**{kind: gate.model(kind) for kind in ("gemini", "anthropic", "chat", "responses")})
    apis.script.append(lambda request: request.body["model"])
    answers = [gate.talk(kind).say() for kind in KINDS]
    assert answers == ["gpt-5.2", "gpt-5.4", "claude-sonnet-4-6"]
    assert [it.why for it in gate.receipts()[1].candidates] == [
        "it speaks the protocol of google, and the request is in Responses",
        "it speaks Messages, and the request is in Responses",
        "it speaks Chat Completions, and the request is in Responses",
        None,
    ]
    gate.declare("azure")
    assert gate.talk("chat").say() == "gpt-5.2"
    with pytest.raises((talk := gate.talk("anthropic")).errors.BadRequestError, match="it speaks Chat Completions"):
        talk.say()


@each_protocol
def test_the_model_list_has_the_keys_routes_and_any_other_name_is_not_found(gate, apis, kind):
    fixed = {"strategy": "fixed", "models": ["one"]}
    gate.apply(models={"one": gate.model(kind)}, routes={"main": fixed, "team/fast": fixed, "private": fixed})
    talk = gate.talk(kind, gate.key(routes=["main", "team/fast", "gone"]))
    assert [it.id for it in talk.sdk.models.list()] == ["main", "team/fast"]
    assert talk.sdk.models.retrieve("team/fast").id == "team/fast"
    for name, words in ("mian", "name one of: gone, main"), ("private", "name one of"), ("gone", "not declared"):
        with pytest.raises(talk.errors.NotFoundError, match=words):
            talk.say(model=name)
        with pytest.raises(talk.errors.NotFoundError):
            talk.sdk.models.retrieve(name)
    assert apis.requests == gate.receipts() == []


@each_protocol
def test_a_spent_budget_is_refused_in_a_way_that_is_not_retried(gate, apis, kind):
    gate.declare(kind)
    talk = gate.talk(kind, key := gate.key(budget=Budget(cost=0.08)), retries=2)
    apis.script.append("Shipped.")
    assert talk.say() == "Shipped."
    with pytest.raises(talk.errors.APIStatusError, match=r"budget of this key is spent \(cost: .* of 0.08") as refused:
        talk.say()
    answer = refused.value.response
    expected = (402, "billing_error") if kind == "anthropic" else (429, "insufficient_quota")
    assert (answer.status_code, answer.json()["error"]["type"]) == expected
    assert answer.request.headers["x-stainless-retry-count"] == "0"
    assert len(apis.requests) == 1 and gate.used(key)[1] == gate.receipts()[0].cost


@each_protocol
def test_a_request_that_every_model_refuses_gets_the_providers_own_error(gate, apis, kind):
    gate.declare(kind, "one", "two")
    with pytest.raises((talk := gate.talk(kind)).errors.BadRequestError) as refused:
        talk.say(extra_body={"colour": "red"})
    assert refused.value.response.json() == apis.refusals.pop() == apis.refusals.pop()
    [receipt] = gate.receipts()
    assert (receipt.id, receipt.charged_tokens) == (refused.value.response.headers["runlane-receipt"], 0)


@each_protocol
def test_a_providers_refusal_of_the_server_is_not_taken_for_the_callers(gate, apis, monkeypatch, kind):
    gate.declare(kind)
    talk = gate.talk(kind)
    apis.script.append(Fault("quota"))
    with pytest.raises(talk.errors.InternalServerError, match="quota or credit is spent"):
        talk.say()
    monkeypatch.setenv("STAND_IN_KEY", "stale")
    with pytest.raises(talk.errors.InternalServerError, match="HTTP 401"):
        talk.say()
    apis.refusals.pop()
    with pytest.raises(talk.errors.AuthenticationError):
        gate.talk(kind, SimpleNamespace(token=KEY)).say()


@both_ways
def test_a_stored_response_goes_on_in_its_turn_and_only_for_its_tenant(gate, apis, raw, stream):
    gate.route(one=gate.model("responses"))
    talk, stranger = gate.talk("responses"), gate.talk("responses", gate.key("theirs"))
    apis.script += ["Shipped.", "Goodbye."]
    talk.say(stream=stream)
    id, item = talk.response.id, {"type": "item_reference", "id": talk.response.output[0].id}
    for given in {"previous_response_id": id}, {"conversation": {"id": id}}, {"input": [item]}:
        with pytest.raises(talk.errors.NotFoundError, match="The tenant 'theirs' has no conversation"):
            stranger.sdk.responses.create(**{"model": "main", "input": "What was that?"} | given)
    assert len(apis.requests) == 1

    gate.route(elsewhere=gate.model("responses", url=raw.url), one=gate.model("responses"))
    talk.sdk.responses.create(
        model="main", previous_response_id=id, input=[{"role": "assistant", "content": "Hm"}, item]
    )
    first, second = gate.receipts()
    assert (second.turn, outcomes(second)) == (first.id, [("one", "answered")])
    apis.script.append("Again.")
    talk.sdk.responses.create(model="main", previous_response_id=id, input=[{"role": "user", "content": "And now?"}])
    third = gate.receipts()[-1]
    assert third.turn == third.id and "another provider has stored" in third.candidates[0].why


@each_protocol
def test_a_route_decides_protects_and_degrades_for_a_conversation_known_by_its_header(
    gate, judged, apis, servers, kind
):
    judged(kind)
    apis.script.append(lambda _: "An answer.")
    named = {"X-Conversation-Id": "ticket-1"}
    talk, stranger = gate.talk(kind, **named), gate.talk(kind, gate.key("theirs"), **named)
    talk.say("One")
    talk.say("Two")
    del talk.history[:2]  # so its first message no longer tells which conversation it is
    stranger.history = list(talk.history)
    servers.answers["rating"] = [0.9, 0.1, 0]
    stranger.say("Three")
    talk.say("Three")
    servers.faults["judge"] = 500
    talk.say("Hello")
    found = [(it.model, it.reason, it.source, it.session) for it in gate.receipts()]
    assert found[1:] == [
        ("small", "simple", "decision", "ticket-1"),
        ("large", "low_score", "decision", "ticket-1"),
        ("small", "simple", "heuristic", "ticket-1"),
    ]
    assert [(it.model, it.previous) for it in gate.receipts("theirs")] == [("small", None)]


@each_protocol
@both_ways
def test_the_cache_is_counted_as_each_protocol_reports_it(gate, apis, kind, stream):
    gate.declare(kind)
    talk, more = gate.talk(kind), {"cache_control": {"type": "ephemeral"}} if kind == "anthropic" else {}
    apis.script += [lookup(7), "Shipped."]
    talk.say("A long story. " * 500, stream=stream, **more)
    receipt, request = gate.receipts()[-1], apis.requests[-1]
    assert (receipt.input_tokens, receipt.cache_read_tokens) == (request.tokens, request.cache_read)
    assert request.cache_read > 1000 and (receipt.cache_write_tokens or 0) == request.cache_write
