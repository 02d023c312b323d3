"""A declared agent on a real model, through a route and a real worker.

The model is too small to call tools, so this tests the wire and the accounting.
"""

import json
from decimal import Decimal

import pytest

from runlane import Budget
from tests.decisions.support import down
from tests.decisions.tasks import MUTE, declare
from tests.support.waiting import reach

pytestmark = [pytest.mark.chat, pytest.mark.timeout(600)]

QUESTION = {"prompt": "What is the capital of France?"}
MAX_TOKENS = 12


@pytest.fixture(autouse=True)
def agent(llama, client, fleet, tmp_path):
    price = {"input": 1000, "output": 3000}
    with down() as nowhere:
        sections = {
            "models": {
                "gone": {"url": f"{nowhere}/v1", "price": price},
                "smol": {"url": llama.url, "context": 4096, "price": price},
            },
            "routes": {"chat": {"strategy": "fixed", "models": ["gone", "smol"]}},
            "agents": {
                "guide": {"route": "chat", "instructions": "Be brief.", "max_tokens": MAX_TOKENS, "progress": False}
            },
        }
        (tmp_path / "runlane.json").write_text(json.dumps(sections))
        client.apply(tmp_path / "runlane.json")
        fleet.worker("--grace", "0", RUNLANE_LEASE_SECONDS="60")
        yield


def test_a_conversation_is_routed_charged_and_never_paid_for_twice(llama, client, sql):
    before = llama.generated()
    first = client.wait(client.enqueue("guide", QUESTION, session="chat", budget=Budget(cost=5)).id, timeout=300)
    assert first.state == "succeeded", first.error
    assert first.result["complete"] is True
    assert "Paris" in first.result["answer"]
    [receipt] = client.receipts(first.id)
    assert (receipt.status, receipt.model, receipt.position) == ("answered", "smol", 2)
    assert 0 < receipt.output_tokens == llama.generated() - before <= MAX_TOKENS
    cost = Decimal(receipt.input_tokens + 3 * receipt.output_tokens) / 1000
    assert sql("SELECT tokens, cost FROM runlane.budget") == [(receipt.input_tokens + receipt.output_tokens, cost)]

    # The next turn is sent the first. Its result is held for a person, so a second attempt replays its call.
    declare(client, MUTE, "result_check", on_error="review")
    second = reach(client, client.enqueue("guide", QUESTION, session="chat"), "waiting_approval")
    [held], [later], generated = client.approvals(), client.receipts(second.id), llama.generated()
    assert later.input_tokens > receipt.input_tokens + receipt.output_tokens
    client.approve(held.id, by="approver-1")
    second = reach(client, second, "succeeded")
    assert (second.attempt, second.result) == (2, held.details["result"])
    assert (llama.generated(), client.receipts(second.id)) == (generated, [later])

    # A budget that has no room for the prompt stops the call before it is made.
    poor = reach(client, client.enqueue("guide", QUESTION, budget=Budget(tokens=5)), "failed")
    assert (poor.error.partition(":")[0], llama.generated()) == ("BudgetExceeded", generated)
    spent = sql("SELECT tokens FROM runlane.budget WHERE task_id = %s", poor.id)
    assert spent == [(0,)]
