"""The manual's examples that need the local model. The sentences are made up, and model-labelled."""

import json

import pytest

from runlane.decisions.tools.asking import PROBE
from tests.decisions.local.test_local_model import MONEY, OTHER, PAYING
from tests.docs.blocks import assert_names_an_extra, block, commands
from tests.docs.examples.terminal import Terminal
from tests.server.support import http
from tests.support.waiting import until

pytestmark = [pytest.mark.models, pytest.mark.timeout(900)]

SENTENCES = [(f"{text}{ending}", text in PAYING) for text in PAYING + OTHER for ending in ("", ", please")]


@pytest.fixture
def terminal(fleet):
    return Terminal(fleet)


def lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def test_a_point_asks_the_local_model(terminal, client):
    assert_names_an_extra(*commands(block("local-model", "pip install")))
    client.apply(terminal.write("runlane.yaml", block("local-model", "kind: local")))

    def suggested():
        client.decide("intent", PROBE, "I was charged twice on my bill", baseline=None)
        return [it.suggestion for it in client.decisions(limit=5) if it.suggestion]

    assert until(suggested, "the model to load", 600)[0] == "billing"


def test_a_head_is_trained_calibrated_and_served(terminal):
    terminal.write("refund.json", json.dumps(MONEY.wire()))
    terminal.write("refunds.csv", "state,label\n" + "".join(f'"{text}",{label}\n' for text, label in SENTENCES))
    train, calibrate = commands(block("decision-tools", "decisions train"))
    terminal.run(train, timeout=600)
    assert "emperature" in terminal.run(calibrate)

    [serve] = commands(block("local-model", "decisions serve"))
    address = terminal.start(serve.replace("8100", "0"), r"http://127.0.0.1:\d+")[0]
    with http(address) as caller:
        reply = caller.post("/v1/systemone", json={"state": "repay the fee", "questions": {"q": MONEY.wire()}})
    assert reply.json()["answers"]["q"]["noul"] > 0.5


def test_a_head_is_fitted_for_routing(terminal):
    terminal.write("difficulty.json", block("routing-quality", "How hard"))
    terminal.write("rows.jsonl", lines({"state": {"message": text}, "label": int(hard)} for text, hard in SENTENCES))
    train, calibrate = commands(block("routing-quality", "decisions train"))
    terminal.run(train, timeout=600)
    assert "emperature" in terminal.run(calibrate)


def test_both_measurements_run_on_a_readers_own_rows(terminal):
    rows = [{"state": text, "label": it, "weak_correct": it, "strong_correct": True} for text, it in SENTENCES]
    terminal.write("DATA/money.jsonl", lines(rows))
    terminal.write("DATA/questions.json", json.dumps({"money": MONEY.wire()}))
    [accuracy], [routing] = (
        commands(block("local-model", "benchmarks.local_model")),
        commands(block("routing-quality", "benchmarks.routing")),
    )
    assert "| money | 24 | 0.50 | english |" in terminal.run(f"{accuracy} --model english", timeout=600)
    assert "| knowing the outcomes | 50.0% |" in terminal.run(f"{routing} --model english", timeout=600)
