"""The bytes on both sides, with providers and callers that misbehave."""

import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import repeat

import httpx2
import pytest

from runlane import Budget, InvalidInput
from runlane.ledger.ops import select
from runlane.routing.gateway import exchange, keys, protocols, upstream
from runlane.routing.request import Model
from runlane.routing.specs import ModelSpec
from tests.agents.providers.stand_ins import KEY
from tests.routing.gateway.support import delta, event, watched
from tests.routing.support import outcomes
from tests.server.support import address, http
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.providers

PATH = "/v1/chat/completions"
PLAIN = {"model": "main", "messages": [{"role": "user", "content": "x" * 400}]}
STREAMED = PLAIN | {"stream": True, "stream_options": {"include_usage": True}}
ESTIMATE = 101
USAGE = {"prompt_tokens": 20, "completion_tokens": 10}
ANSWER = json.dumps({"choices": [{"message": {"content": "Yes."}}], "usage": USAGE}).encode()
END = [event({"choices": [], "usage": USAGE}), b"data: [DONE]\n\n"]


@pytest.fixture
def key(gate, raw):
    gate.declare("chat", "one", "two", url=raw.url)
    return gate.key()


@pytest.fixture
def caller(gate, key):
    return gate.http(key.token)


def sent_by_hand(served, key, body):
    connection, content = socket.socket(), json.dumps(body)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(PATIENCE)
    connection.connect(address(served))
    head = f"POST {PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key.token}\r\nContent-Length: {len(content)}"
    connection.sendall(f"{head}\r\n\r\n{content}".encode())
    return connection


def test_a_request_is_unchanged_but_for_its_name_and_an_answer_is_unchanged(caller, raw):
    body = STREAMED | {"unheard_of": {"b": [2**70, 0.1, None], "a": "é\u0000😀"}}
    whole = b'data:{"choices":\r\ndata: [{"delta": {"content": "\xc3\xa9"}}]}\r\n\r\n: ping\n\n' + b"".join(END)
    raw.script += [[whole[at : at + 7] for at in range(0, len(whole), 7)], [b" " + ANSWER]]
    assert caller.post(PATH, json=body, headers={"Cookie": "mine", "OpenAI-Organization": "other"}).content == whole
    answer = caller.post(PATH, json=PLAIN)
    assert (answer.content, answer.cookies) == (b" " + ANSWER, {})
    assert json.dumps(raw.requests[0][1]) == json.dumps(body | {"model": "gpt-5.2"})
    for headers, _ in raw.requests:
        assert (headers["authorization"], headers["cookie"], headers["openai-organization"]) == (
            f"Bearer {KEY}",
            None,
            None,
        )
    assert len(raw.ports) == 1


async def test_a_byte_order_mark_and_mixed_line_ends_lose_no_event():
    async def chunks():
        yield b"\xef\xbb\xbfdata: 1\n\rdata: 2\r\n\rdata: 3\n\n"

    assert [upstream.data_of(it) async for events in upstream.events(chunks()) for it in events] == [b"1", b"2", b"3"]


def test_a_servers_own_error_number_is_not_taken_for_a_status():
    errors = {"code": 1214, "type": "invalid_request_error"}, {"code": 7}, {"code": 429}
    assert list(map(protocols.status_of, errors)) == [400, 500, 429]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
async def test_events_are_the_same_wherever_a_stream_is_cut_into_chunks(ending):
    whole = b"event: a\ndata: 1\n\n: note\n\ndata: 2\ndata: 3\n\n".replace(b"\n", ending)

    async def chunks(at):
        yield whole[:at]
        yield whole[at:] + b"data: half"

    for at in range(len(whole)):
        found = [it async for events in upstream.events(chunks(at)) for it in events]
        assert (b"".join(found), list(map(upstream.data_of, found))) == (whole, [b"1", b"", b"2\n 3"])


@pytest.mark.parametrize(
    "bad",
    [
        [b"data: {nonsense\n\n"],
        [b"data: [1]\n\n"],
        [b": only\n\n"],
        [event({"error": {"message": "Busy."}})],
        [b"<html>"],
    ],
)
def test_a_stream_that_is_malformed_from_its_start_goes_to_the_next_model(gate, caller, key, raw, bad):
    raw.script += [bad, [delta("Yes."), *END]]
    assert caller.post(PATH, json=STREAMED).content == delta("Yes.") + b"".join(END)
    assert outcomes(gate.receipts()[0]) == [("one", "failed"), ("two", "answered")]
    lost = 0 if b"Busy" in bad[0] else ESTIMATE  # a provider bills what it has not refused
    assert gate.used(key) == (30 + lost, Decimal(40 + lost) / 1000)


@pytest.mark.parametrize("bad", [[b"data: {nonsense\n\n"], [b'data: {"cho'], repeat(b"x" * 1000, 200)])
def test_a_stream_that_turns_malformed_ends_in_an_error_and_is_charged(gate, caller, key, raw, monkeypatch, bad):
    monkeypatch.setattr(upstream, "MAX_BYTES", 100_000)
    raw.script.append([delta("y" * 40), *bad])
    first, last, _ = caller.post(PATH, json=STREAMED).content.split(b"\n\n")
    [receipt] = gate.receipts()
    assert first + b"\n\n" == delta("y" * 40) and receipt.id in json.loads(last[5:])["error"]["message"]
    assert (receipt.status, receipt.candidates[0].why) == ("failed", "its answer broke off: raised MalformedAnswer")
    assert (gate.used(key)[0], len(raw.requests)) == (ESTIMATE + 10, 1)


def test_answers_that_are_no_answers_give_an_error_that_sdks_retry(gate, caller, key, raw):
    raw.script += [[b"<html>"], [b'{"status": "ok"}']]
    answer = caller.post(PATH, json=PLAIN)
    assert (answer.status_code, answer.json()["error"]["type"]) == (502, "server_error")
    assert outcomes(gate.receipts()[0]) == [("one", "failed"), ("two", "failed")]
    assert gate.used(key)[0] == 2 * ESTIMATE


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": "many"}, {"prompt_tokens": -5, "completion_tokens": 1}])
def test_an_answer_that_does_not_tell_its_use_is_charged_an_estimate(gate, caller, key, raw, usage):
    raw.script.append([delta("y" * 40), event({"choices": [{"finish_reason": "stop"}], "usage": usage})])
    assert b"error" not in caller.post(PATH, json=STREAMED).content
    [receipt] = gate.receipts()
    assert (receipt.status, receipt.input_tokens, receipt.cost) == ("answered", None, None)
    assert gate.used(key) == (ESTIMATE + 10, Decimal("0.121"))


def test_a_count_that_comes_before_the_end_is_not_taken_for_the_last(gate, caller, key, raw):
    early = {"choices": [{"delta": {"content": "y" * 40}}], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    raw.script.append([event(early)])
    assert b"broken off" in caller.post(PATH, json=STREAMED).content
    assert gate.used(key)[0] == ESTIMATE + 10


def test_a_compaction_that_the_totals_leave_out_is_charged(gate, raw):
    gate.declare("anthropic", url=raw.url)
    last, compaction = {"input_tokens": 20, "output_tokens": 10}, {"input_tokens": 900, "output_tokens": 70}
    usage = last | {"iterations": [compaction | {"type": "compaction"}, last | {"type": "message"}]}
    raw.script.append([json.dumps({"content": [], "usage": usage}).encode()])
    gate.http((key := gate.key()).token).post("/v1/messages", json=PLAIN).raise_for_status()
    assert gate.used(key) == (1000, Decimal("1.08"))


COUNTS = {"input_tokens": 20, "output_tokens": 10}
SEARCHES = [{"type": "web_search_call", "action": {"type": it}} for it in ("search", "open_page", "search")]


@pytest.mark.parametrize(
    ("kind", "path", "answer", "cost"),
    [
        ("chat", PATH, {"choices": [], "usage": USAGE, "service_tier": "priority"}, "0.08"),
        ("chat", PATH, {"choices": [], "usage": USAGE, "service_tier": "default"}, "0.04"),
        ("responses", "/v1/responses", {"output": SEARCHES, "usage": COUNTS, "service_tier": "flex"}, "0.04"),
        (
            "anthropic",
            "/v1/messages",
            {"content": [], "usage": COUNTS | {"server_tool_use": {"web_search_requests": 3}}},
            "0.07",
        ),
    ],
)
def test_a_faster_tier_and_web_searches_are_charged(gate, raw, kind, path, answer, cost):
    gate.declare(kind, url=raw.url)
    raw.script.append([json.dumps(answer).encode()])
    gate.http((key := gate.key()).token).post(path, json=PLAIN).raise_for_status()
    assert gate.used(key) == (30, Decimal(cost))


@pytest.mark.parametrize("words", ["insufficient_quota", "retryDelay': '3000s"])
def test_a_refusal_that_quotes_its_request_rests_no_model(caller, raw, sql, words):
    refusal = json.dumps({"error": {"message": f"Invalid value: {words}"}}).encode()
    raw.script += [(400, [refusal])] * 2
    answer = caller.post(PATH, json=PLAIN | {"service_tier": words})
    assert (answer.status_code, answer.content, sql("SELECT model FROM runlane.cooldown")) == (400, refusal, [])


@pytest.mark.parametrize(("code", "rested"), [("context_length_exceeded", []), ("server_error", [("one",)])])
def test_a_response_that_fails_rests_its_model_only_if_that_is_at_fault(gate, raw, sql, code, rested):
    gate.declare("responses", url=raw.url)
    failed = {"type": "response.failed", "response": {"output": [], "error": {"code": code}}}
    raw.script.append(sent := [event({"type": "response.output_text.delta", "delta": "y" * 40}), event(failed)])
    body = {"model": "main", "input": "x" * 400, "stream": True}
    assert gate.http((key := gate.key()).token).post("/v1/responses", json=body).content == b"".join(sent)
    assert (sql("SELECT model FROM runlane.cooldown"), gate.used(key)[0]) == (rested, ESTIMATE + 10)


def test_a_makers_key_is_read_without_the_space_around_it(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up\n")  # a header with a line break would be quoted in an error
    assert upstream.key_of(Model("gpt-5.2", ModelSpec(name="gpt-5.2"), "")) == "made-up"


def test_a_providers_key_is_in_no_error(gate, caller, raw):
    quoting = {"error": {"message": f"You sent {KEY}."}}
    for status in (400, 500):
        raw.script += [(status, [json.dumps(quoting).encode()])] * 2
        answer = caller.post(PATH, json=PLAIN)
        assert "You sent" in answer.text and KEY not in answer.text
    raw.script.append([delta("Yes"), event(quoting)])
    assert "You sent" in (text := caller.post(PATH, json=STREAMED).text) and KEY not in text


@pytest.mark.parametrize("body", [PLAIN, STREAMED], ids=["waiting", "reading"])
def test_a_caller_that_leaves_ends_the_providers_call_and_is_charged(gate, served, key, raw, body):
    raw.script.append([delta("y" * 40), raw.HANG])
    with sent_by_hand(served, key, body) as connection:
        until(lambda: raw.sent, "the provider to begin")
        while body is STREAMED and b"yyy" not in connection.recv(4096):
            pass
        assert gate.used(key)[0] == ESTIMATE  # which it would keep if the server died now
    assert raw.was_left.wait(PATIENCE)
    assert gate.interrupted().charged_tokens == gate.used(key)[0] == ESTIMATE + 10 * (body is STREAMED)
    assert len(raw.requests) == 1


def test_a_call_whose_server_is_killed_keeps_its_receipt_and_its_estimate(gate, key, raw, fleet):
    server = fleet.start("serve", "--port", 0)
    raw.script += [[delta("y" * 40), raw.HANG], [ANSWER]]
    url = until(lambda: re.search(r"Serving on (http://[\d.]+:\d+)", server.output), "the server to start")[1]
    with http(url, key.token) as caller, caller.stream("POST", PATH, json=STREAMED) as answer:
        chunks = answer.iter_bytes()
        assert next(chunks) == delta("y" * 40)
        server.crash()
        with pytest.raises(httpx2.TransportError):
            list(chunks)
    assert raw.was_left.wait(PATIENCE)
    assert gate.http(key.token).post(PATH, json=PLAIN).content == ANSWER
    assert [(it.status, it.charged_tokens) for it in gate.receipts()] == [("unfinished", ESTIMATE), ("answered", 30)]
    assert gate.used(key)[0] == ESTIMATE + 30


def test_a_key_that_is_revoked_while_its_body_comes_starts_no_call(client, served, key, raw):
    body = json.dumps(PLAIN).encode()
    head = f"POST {PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key.token}\r\nExpect: 100-continue"
    with socket.create_connection(address(served), PATIENCE) as connection:
        connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        assert b" 100 " in connection.recv(4096)
        client.revoke_token(key.id)
        connection.sendall(body)
        assert b" 401 " in connection.recv(4096) and raw.requests == []


def test_a_slow_reader_holds_the_provider_back(gate, served, key, raw):
    gate.declare("chat", url=raw.url, timeout=3)
    raw.script.append(repeat(event({"padding": "y" * 2**18}), 2**12))
    with sent_by_hand(served, key, STREAMED):
        assert raw.was_left.wait(PATIENCE)
        until(lambda: gate.receipts()[0].status == "failed", "the call to time out")
    assert 2**18 < raw.sent < 2**24  # of 2**30. The sockets' own buffers take a few megabytes


def test_requests_that_come_together_are_each_charged_once(gate, caller, key, raw):
    raw.script += [[ANSWER]] * 40
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda _: caller.post(PATH, json=PLAIN), range(40)))
    assert {it.headers["runlane-receipt"] for it in answers} == {it.id for it in gate.receipts() if it.cost}
    assert gate.used(key) == (40 * 30, 40 * Decimal("0.04"))


def test_no_call_waits_for_anothers_connection(gate, served, key, raw, monkeypatch):
    monkeypatch.setattr(upstream, "_POOL_SIZE", 1)
    raw.script += [[b" ", raw.HANG], [ANSWER], [ANSWER]]
    with sent_by_hand(served, key, PLAIN):
        until(lambda: raw.sent, "the provider to begin")
        assert [gate.http(key.token).post(PATH, json=PLAIN).content for _ in range(2)] == [ANSWER] * 2
    assert gate.interrupted() and len(raw.ports) == 2


def test_a_request_whose_input_does_not_fit_is_refused_and_leaves_the_room_to_others(gate, key, raw):
    caller = gate.http(gate.key(budget=Budget(tokens=ESTIMATE)).token)
    raw.script.append([ANSWER])
    assert "tokens: 0 used and 117 more wanted, of 101" in caller.post(PATH, json=PLAIN).text
    assert caller.post(PATH, json=PLAIN | {"messages": [{"role": "user", "content": "Hi."}]}).content == ANSWER
    assert [(it.status, it.charged_tokens) for it in gate.receipts()] == [("refused", 0), ("answered", 30)]


def test_a_limit_that_is_above_the_models_own_is_left_out(gate, key, raw):
    raw.script += [(400, [b'{"error": {"message": "max_completion_tokens is too large: 49899."}}']), [ANSWER]]
    assert gate.http(gate.key(budget=Budget(tokens=50_000)).token).post(PATH, json=PLAIN).content == ANSWER
    assert [body.get("max_completion_tokens") for _, body in raw.requests] == [50_000 - ESTIMATE, None]


@pytest.mark.parametrize(
    ("kind", "path", "given", "sent"),
    [
        ("vllm", PATH, {}, {"max_tokens": 2899}),
        ("chat", PATH, {"max_completion_tokens": 2899}, {"max_completion_tokens": 2899}),
        ("responses", "/v1/responses", {}, {"max_output_tokens": 2899}),
        (
            "anthropic",
            "/v1/messages",
            {"max_tokens": 9000, "thinking": {"type": "enabled", "budget_tokens": 8000}},
            {"max_tokens": 2899, "thinking": {"type": "enabled", "budget_tokens": 1449}},
        ),
    ],
)
def test_an_answer_is_limited_to_what_is_left_in_its_own_protocol(gate, raw, kind, path, given, sent):
    gate.declare(kind, url=raw.url)
    raw.script.append([b'{"choices": [], "output": [], "content": []}'])
    assert gate.http(gate.key(budget=Budget(tokens=3000)).token).post(path, json=PLAIN | given).status_code == 200
    assert {name: it for name, it in raw.requests[0][1].items() if name not in PLAIN} == sent


@pytest.mark.parametrize("budget", [Budget(tokens=1001), Budget(cost=1.901)])
@pytest.mark.parametrize("limit", [{}, {"max_completion_tokens": 475, "n": 2}])
def test_no_call_starts_on_what_an_open_call_may_yet_use(gate, key, raw, monkeypatch, budget, limit):
    caller, may_end, replies = (
        gate.http((key := gate.key(budget=budget)).token),
        threading.Event(),
        watched(monkeypatch),
    )

    def long_answer():
        may_end.wait(PATIENCE)
        [(_, body)] = raw.requests
        usage = {"prompt_tokens": ESTIMATE, "completion_tokens": body["max_completion_tokens"] * body.get("n", 1)}
        yield json.dumps({"choices": [], "usage": usage}).encode()

    raw.script += [long_answer() for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        answers = [threads.submit(caller.post, PATH, json=PLAIN | limit) for _ in range(3)]
        until(lambda: len(replies) == 3, "each to start or wait")
        may_end.set()
    assert sorted(it.result().status_code for it in answers) == [200, 429, 429]
    assert (len(raw.requests), gate.used(key)[0]) == (1, 1001)


def test_calls_that_fit_run_together_and_one_that_waits_starts_when_another_ends(gate, served, key, raw, monkeypatch):
    caller, replies = gate.http((key := gate.key(budget=Budget(tokens=1000))).token), watched(monkeypatch)
    raw.script += [[b" ", raw.HANG], [b" ", raw.HANG], [ANSWER]]
    body = PLAIN | {"max_tokens": 340}
    with ThreadPoolExecutor(1) as threads, sent_by_hand(served, key, body):
        with sent_by_hand(served, key, body):
            until(lambda: len(raw.requests) == 2, "both to begin")
            third = threads.submit(caller.post, PATH, json=body)
            until(lambda: len(replies) == 3, "the third to ask")
            assert [*replies.values()] == [None, None, True]
        assert third.result().content == ANSWER
    until(lambda: sum(it.candidates[0].why == "it was interrupted" for it in gate.receipts()) == 2, "both to end")
    assert gate.used(key)[0] == 2 * ESTIMATE + 30


def test_a_reservation_lasts_for_as_long_as_its_server_renews_it(gate, served, key, raw, sql, monkeypatch):
    monkeypatch.setattr(exchange, "_RENEW_SECONDS", 0.05)
    key, ends = (
        gate.key(budget=Budget(tokens=1000)),
        "SELECT value ->> 'until' FROM runlane.token, jsonb_each(reserved)",
    )
    lapsed = json.dumps({"of a server that died": {"tokens": 1000, "until": "2020-01-01"}})
    sql("UPDATE runlane.token SET reserved = %s WHERE id = %s", lapsed, key.id)
    raw.script.append([b" ", raw.HANG])
    with sent_by_hand(served, key, PLAIN):
        until(lambda: raw.sent, "the provider to begin")
        [first] = sql(ends)
        until(lambda: sql(ends) > [first], "a renewal")
    assert gate.interrupted() and sql(ends) == []


@pytest.mark.parametrize("options", [None, {"include_usage": False, "include_obfuscation": False}])
def test_a_stream_that_asks_for_no_count_gets_none_and_is_charged_its_true_use(gate, caller, key, raw, options):
    raw.script.append([delta("Yes."), *END])
    assert caller.post(PATH, json=STREAMED | {"stream_options": options}).content == delta("Yes.") + END[1]
    assert (raw.requests[0][1]["stream_options"], gate.used(key)[0]) == ((options or {}) | {"include_usage": True}, 30)


def test_a_server_that_cannot_be_asked_for_a_count_gets_the_request_as_it_came(gate, caller, raw):
    raw.script += [(422, [b'{"detail": "stream_options: not permitted"}']), sent := [delta("Yes."), *END]]
    assert caller.post(PATH, json=PLAIN | {"stream": True}).content == b"".join(sent)
    assert "stream_options" not in raw.requests[1][1] and outcomes(gate.receipts()[0]) == [("one", "answered")]


@pytest.mark.parametrize(("spent_meanwhile", "status", "calls"), [(83, 200, 1), (84, 429, 0)])
def test_a_start_that_is_sent_again_is_held_to_the_budget(gate, key, raw, monkeypatch, spent_meanwhile, status, calls):
    def twice(token_id, task_id, fence, entry, store=keys.store):
        if entry.get("starts"):
            spend = "UPDATE runlane.token SET used_tokens = %(tokens)s WHERE id = %(id)s RETURNING id"
            yield from select(spend, tokens=spent_meanwhile, id=token_id)
            yield from store(token_id, task_id, fence, entry)
        return (yield from store(token_id, task_id, fence, entry))

    monkeypatch.setattr(keys, "store", twice)
    raw.script.append([ANSWER])
    answer = gate.http(gate.key(budget=Budget(tokens=200)).token).post(PATH, json=PLAIN)
    assert (answer.status_code, len(raw.requests)) == (status, calls)


def test_a_cost_budget_passes_over_a_model_with_no_price(gate, raw):
    gate.declare("vllm", url=raw.url, price=None)
    answer = gate.http(gate.key(budget=Budget(cost=5)).token).post(PATH, json=PLAIN)
    assert (answer.status_code, raw.requests) == (429, []) and "it has no price" in answer.text


def test_a_tool_loop_whose_history_is_with_the_provider_is_one_turn(gate, raw):
    gate.declare("responses", "one", "two", url=raw.url)
    caller, result = gate.http(gate.key().token), {"type": "function_call_output", "call_id": "c", "output": "7"}
    raw.script += [(400, [b"{}"]), *([b'{"id": "resp_%d", "output": []}' % number] for number in range(3))]
    for before, given in (None, "Where is it?"), ("resp_0", [result]), ("resp_1", [result]):
        caller.post("/v1/responses", json={"model": "main", "previous_response_id": before, "input": given})
    receipts = gate.receipts()
    assert [(it.turn, it.model) for it in receipts] == [(receipts[0].id, "two")] * 3


def test_a_stored_response_that_its_provider_has_dropped_is_not_retried(gate, raw):
    gate.declare("responses", url=raw.url)
    caller = gate.http(gate.key().token)
    raw.script += [[b'{"id": "resp_0", "output": []}'], (404, [b'{"error": {"message": "Gone."}}'])]
    answers = [
        caller.post("/v1/responses", json={"model": "main", "previous_response_id": it}) for it in (None, "resp_0")
    ]
    assert [it.status_code for it in answers] == [200, 404] and "Gone." in answers[1].text


def said(*parts, role="user"):
    return [{"role": role, "content": list(parts)}]


def test_nothing_in_the_providers_account_is_open_to_a_key(gate, caller, raw):
    file, source = {"file_id": "kept"}, {"source": {"type": "file", "file_id": "kept"}}
    tools = [
        {"type": "file_search", "vector_store_ids": ["kept"]},
        {"type": "code_interpreter", "container": {"type": "auto", "file_ids": ["kept"]}},
        {"type": "image_generation", "input_image_mask": file},
        {"type": "shell", "environment": {"type": "container_reference", "container_id": "kept"}},
    ]
    cases = [
        (PATH, {"messages": said({"type": "file", "file": file})}),
        (PATH, {"messages": [{"role": "assistant", "audio": {"id": "kept"}}]}),
        *(("/v1/responses", {"tools": [tool]}) for tool in tools),
        ("/v1/responses", {"prompt": {"id": "kept"}}),
        ("/v1/responses/compact", {"input": said({"type": "input_file"} | file)}),
        ("/v1/responses/input_tokens", {"input": [{"type": "function_call_output", "output": [file]}]}),
        ("/v1/messages", {"messages": said({"type": "tool_result", "content": [{"type": "document"} | source]})}),
        ("/v1/messages", {"messages": [], "container": {"skills": [{"type": "custom", "skill_id": "kept"}]}}),
    ]
    for path, body in cases:
        answer = caller.post(path, json={"model": "main"} | body)
        assert (answer.status_code, "'kept'" in answer.text) == (404, True), body
    assert raw.requests == []


def test_what_a_providers_tool_made_is_its_tenants_and_a_models_words_prove_nothing(gate, raw):
    gate.route(one=gate.model("anthropic", url=raw.url), two=gate.model("responses", url=raw.url))
    mine, theirs = gate.http(gate.key().token), gate.http(gate.key("theirs").token)
    made = {"type": "code_execution_tool_result", "content": {"content": [{"file_id": "made"}]}}
    used = {"type": "tool_use", "id": "1", "name": "open", "input": {"file_id": "named"}}
    ran = {"type": "code_interpreter_call", "id": "2", "container_id": "box", "code": "1"}
    built_in = {"skills": [{"type": "anthropic", "skill_id": "xlsx"}]}

    def post(caller, path, **body):
        return caller.post(f"/v1/{path}", json={"model": "main"} | body).status_code

    raw.script += [[json.dumps(it).encode()] for it in [{"content": [made, used], "output": [ran]}] * 4]
    assert post(mine, "messages", messages=said(), container=built_in) == post(mine, "responses", store=False) == 200
    for caller, status in (mine, 200), (theirs, 404):
        assert post(caller, "messages", messages=said(made, used, role="assistant")) == status
        assert post(caller, "responses", input=[ran], store=False) == status
    assert post(mine, "messages", messages=said({"type": "container_upload", "file_id": "named"})) == 404


def test_an_image_counts_as_an_image_wherever_it_is(gate, raw):
    model = gate.model("anthropic", url=raw.url, context=2000)
    gate.route(blind=model | {"capabilities": ["tools"]}, one=model)
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 100_000}}
    messages = [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [image]}]}]
    raw.script.append([b'{"content": []}'])
    gate.http(gate.key().token).post("/v1/messages", json={"model": "main", "messages": messages}).raise_for_status()
    assert [it.why for it in gate.receipts()[0].candidates] == ["it lacks images", None]


def test_bad_requests_are_refused_in_the_callers_protocol_and_reach_no_model(gate, caller, raw):
    cases = [
        (PATH, b"{", 400, "not JSON"),
        (PATH, b"[" * 5000, 400, "not JSON"),
        (PATH, b"[]", 400, "must be a JSON object"),
        (PATH, b"{}", 400, "model must be"),
        (PATH, b'{"model": "main"}', 400, "messages must be a list"),
        ("/v1/messages", b'{"model": "main", "messages": [7]}', 400, "messages[0] must be"),
        ("/v1/responses", b'{"model": "main", "input": 7}', 400, "input must be"),
        ("/v1/responses", b'{"model": "main", "background": true}', 400, "background is not supported"),
        ("/v1/responses", b'{"model": "main", "previous_response_id": ["\\u0000"]}', 404, "has no conversation"),
        ("/v1/responses", b'{"model": "main", "input": [{"type": "a_call", "id": "1"}]}', 404, "has no conversation"),
        ("/v1/responses/input_tokens", b'{"model": "main", "conversation": "c"}', 404, "has no conversation"),
        ("/v1/responses/input_tokens", b'{"model": "main"}', 400, "can take this request in Responses"),
        ("/v1/messages", b'{"model": "main", "messages": [], "container": "c"}', 404, "has no conversation"),
        ("/v1/embeddings", b"{}", 404, "The gateway has /v1/chat"),
        *((path, b" " * (2**24 + 1), 413, "larger than 16,777,216 bytes") for path in (PATH, "/v1/messages")),
    ]
    for path, body, status, words in cases:
        answer = caller.post(path, content=body)
        assert answer.status_code == status and words in answer.json()["error"]["message"], (path, body[:80])
        assert answer.json().get("type") == ("error" if path == "/v1/messages" else None)
    assert (
        "limit" in caller.post(PATH, json=PLAIN, headers={"X-Conversation-Id": "x" * 2000}).json()["error"]["message"]
    )
    assert raw.requests == gate.receipts() == []


def test_only_a_key_opens_the_gateway_and_it_opens_nothing_else(gate, client, caller, key):
    admin = gate.http(client.create_token("root", role="admin").token)
    assert "--route" in admin.post(PATH, json=PLAIN).json()["error"]["message"]
    assert caller.post("/api/v1/tasks", json={"name": "job"}).status_code == 403
    client.set_role("app", "viewer")
    assert caller.post(PATH, json=PLAIN).status_code == 403
    client.revoke_token(key.id)
    assert caller.post(PATH, json=PLAIN).json()["error"]["code"] == "invalid_api_key"
    for wrong in (
        {"routes": ["main"], "role": "viewer"},
        {"routes": ["main"], "actions": ["enqueue"]},
        {"routes": "main"},
        {"budget": Budget(cost=1)},
        {"routes": ["main"], "budget": 5},
        {"routes": ["main"], "budget": Budget(tool_calls=1)},
    ):
        with pytest.raises(InvalidInput):
            client.create_token("other", **{"role": "service"} | wrong)
