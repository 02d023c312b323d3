"""A delegated agent whose model calls go through the gateway."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from runlane import Budget, InvalidInput
from runlane.agents.delegation import coding_task
from tests.agents.delegation.conftest import app, repo, serve  # noqa: F401
from tests.agents.delegation.support import FOREVER, scripted, subtask, working
from tests.agents.providers.stand_ins import ANSWER_TOKENS, KEY
from tests.routing.gateway.support import watched
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.providers


@pytest.fixture
def delegate(gate, apis, client, serve):  # noqa: F811
    gate.declare("anthropic")
    apis.script.append(lambda _: "Done.")
    serve(
        scripted(gateway=gate.url, route="main"),
        scripted("lost", gateway=gate.url, route="nowhere"),
        scripted("codex", gateway=gate.url, route="main"),
    )
    return lambda *actions, agent="one", **options: client.enqueue("code", subtask(*actions, agent=agent), **options)


@pytest.fixture
def status_of_its_key(gate, repo):  # noqa: F811
    return lambda: gate.http((repo / "key").read_text()).get("/v1/models").status_code


def ended(client, task):
    return until(lambda: (it := client.get(task.id)).state not in ("queued", "running", "scheduled") and it, "its end")


def test_its_calls_are_the_tasks_and_its_own_word_is_not_charged(delegate, client, apis, status_of_its_key):
    task = delegate(["call_gateway", 2], ["cost", 9], ["tokens", 9000], budget=Budget(cost=1), tenant="shop")
    result, given = client.wait(task.id, PATIENCE).result, 2 * apis.requests[0].tokens
    tokens, cost = given + 2 * ANSWER_TOKENS, Decimal(given + 4 * ANSWER_TOKENS) / 1000
    assert (result["answer"], result["tokens"], result["cost"]) == ("Done.Done.", tokens, float(cost))
    assert [(it.tenant, it.attempt, it.model) for it in client.receipts(task.id)] == [("shop", 1, "one")] * 2
    usage = client.timeline(task.id).usage
    assert (usage.tokens, usage.cost, status_of_its_key(), client.tokens()) == (tokens, cost, 401, [])


@pytest.mark.parametrize(("tokens", "calls"), [(55, 2), (5, 0)])
def test_no_call_starts_that_the_tasks_budget_has_no_room_for(delegate, client, apis, tokens, calls):
    task = ended(client, delegate(["call_gateway", 5], budget=Budget(tokens=tokens)))
    assert (task.state, len(apis.requests)) == ("failed", calls) and "BudgetExceeded: The budget is spent" in task.error
    assert client.timeline(task.id).usage.tokens <= tokens


@pytest.mark.parametrize("end", ["turn", "cancel"])
def test_a_call_that_it_leaves_under_way_is_charged_once(delegate, gate, client, raw, repo, end):  # noqa: F811
    gate.declare("anthropic", url=raw.url)
    raw.script.append([b" ", raw.HANG])
    task = delegate(["leave_a_call_open"], ["until_file", "go"])
    until(lambda: raw.sent, "the provider to begin")
    if end == "turn":
        (repo / "go").touch()
    else:
        client.cancel(task.id)
    assert raw.was_left.wait(PATIENCE)
    until(lambda: all(run.ended_at for run in client.timeline(task.id).runs), "its run to end")
    [receipt] = client.receipts(task.id)
    assert client.timeline(task.id).usage.tokens == receipt.charged_tokens > 0


def test_a_call_waits_while_another_may_use_the_budget(delegate, gate, client, raw, repo, monkeypatch):  # noqa: F811
    gate.declare("anthropic", url=raw.url)
    raw.script.append([b" ", raw.HANG])
    replies = watched(monkeypatch)
    task = delegate(["leave_a_call_open"], ["until_file", "go"], ["call_gateway"], budget=Budget(tokens=100))
    until(lambda: raw.sent, "the provider to begin")
    (repo / "go").touch()
    until(lambda: len(replies) == 2, "the second call")
    assert ([*replies.values()], len(raw.requests)) == ([None, True], 1)
    client.cancel(task.id)
    until(lambda: all(run.ended_at for run in client.timeline(task.id).runs), "its run to end")


def test_a_call_that_outlasts_its_key_is_not_charged_again(delegate, gate, client, raw, repo, sql):  # noqa: F811
    gate.declare("anthropic", url=raw.url)
    may_end = threading.Event()

    def slowly():
        yield b" "
        may_end.wait(PATIENCE)
        yield b'{"content": [], "usage": {"input_tokens": 500, "output_tokens": 500}}'

    raw.script += [[b'{"content": [], "usage": {"input_tokens": 20, "output_tokens": 10}}'], slowly()]
    task = delegate(["call_gateway"], FOREVER)
    until(lambda: [it for it in client.receipts(task.id) if it.status == "answered"], "its call")
    body = {"model": "main", "messages": [{"role": "user", "content": "x" * 400}]}
    with ThreadPoolExecutor(1) as threads:
        answer = threads.submit(gate.http((repo / "key").read_text()).post, "/v1/messages", json=body)
        until(lambda: len(raw.requests) == 2, "the second call")
        its_key = "FROM runlane.token WHERE task_id IS NOT NULL"
        sql(f"SELECT runlane.begin_call(task_id, fence, id, %s) {its_key}", '{"tokens": 7}')
        sql(f"SELECT runlane.end_key(id, task_id, fence) {its_key}")
        may_end.set()
        assert answer.result().status_code == 200
    assert client.timeline(task.id).usage.tokens == 30 + 101
    assert sql("SELECT charge ->> 'tokens' FROM runlane.open_call") == [("7",)]  # which is the run's, and not the key's
    client.cancel(task.id)


@pytest.mark.parametrize("end", ["lapse", "cancel"])
def test_its_key_dies_with_the_lease(delegate, gate, client, sql, repo, end):  # noqa: F811
    task = delegate(["call_gateway"], FOREVER)
    until(lambda: [it for it in client.receipts(task.id) if it.status == "answered"], "its call")
    holder = gate.http((repo / "key").read_text())  # the next attempt writes another there
    assert holder.get("/v1/models").status_code == 200
    if end == "lapse":
        sql("UPDATE runlane.task_row SET lease_until = clock_timestamp() RETURNING id")
    else:
        client.cancel(task.id)
    assert holder.get("/v1/models").status_code == 401


def test_its_key_dies_when_its_task_gives_it_up_and_goes_on(gate, apis, client, app, repo, status_of_its_key):  # noqa: F811
    gate.declare("anthropic")
    apis.script.append("Done.")
    code = coding_task([scripted(gateway=gate.url, route="main")], within=repo.parent)

    seen = []

    @app.task
    async def impatient(ctx):
        coding = asyncio.create_task(code(ctx, **subtask(["call_gateway"], FOREVER)))
        await asyncio.to_thread(until, lambda: apis.requests, "its call")
        coding.cancel()
        await asyncio.wait([coding])
        seen.append(await asyncio.to_thread(status_of_its_key))

    with working(app):
        ended(client, client.enqueue("impatient"))
    assert seen == [401]


def test_it_is_given_no_providers_key_and_one_that_goes_round_the_gateway_is_charged_its_word(delegate, client):
    result = client.wait((task := delegate(["show_environment"], ["tokens", 70])).id, PATIENCE).result
    assert "OPENAI_BASE_URL" in result["answer"] and KEY not in result["answer"]
    assert client.timeline(task.id).usage.tokens == 70


def test_codex_is_led_to_the_gateway_though_it_has_a_login_of_its_own(delegate, gate, client):
    result = client.wait(delegate(["show_provider"], agent="codex").id, PATIENCE).result
    assert json.loads(result["answer"])["baseUrl"] == f"{gate.url}/v1"


def test_a_route_that_decides_records_its_decisions_with_the_task(judged, delegate, client, sql):
    judged("anthropic")
    client.wait((task := delegate(["call_gateway"])).id, PATIENCE)
    [receipt] = client.receipts(task.id)
    [(of_task,)] = sql("SELECT task_id::text FROM runlane.decision WHERE id = %s", receipt.decision_id)
    assert (receipt.model, of_task) == ("small", task.id)


def test_a_wrong_route_or_address_is_told_before_the_agent_starts(delegate, client):
    assert "There is no route 'nowhere'" in str(ended(client, delegate(agent="lost")).error)
    for wrong in {"route": "main"}, {"gateway": "http://127.0.0.1:1"}, {"gateway": "here", "route": "main"}:
        with pytest.raises(InvalidInput, match="gateway must be"):
            scripted(**wrong)
