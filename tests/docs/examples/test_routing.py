"""Routes and receipts."""

import json
import textwrap

import pytest

from tests.docs.blocks import block, commands, output, shape
from tests.docs.examples.outside import favouring

pytestmark = pytest.mark.docs

HELLO = [{"role": "user", "content": "Hello"}]


def named(model):
    model.used(1200, 300)
    return model.name


@pytest.fixture
def enforced():
    """The page's first file, with its point out of shadow, and time to answer on a busy machine."""
    return block("routing", "strategy: difficulty").replace("mode: shadow", "mode: enforce, timeout_ms: 20000")


def test_a_task_calls_the_model_that_its_route_picks(load, box, apply, outside):
    outside.reply, outside.models.script = favouring(0.9), ["Hi."]
    apply(block("routing", "strategy: difficulty"))
    task = box.run(load(block("routing", "AsyncOpenAI")).answer, {"question": "Hello"})
    [receipt] = box.client.receipts(task.id)
    assert (task.result, receipt.model, receipt.input_tokens) == ("Hi.", "small", 20)


def test_branches_follow_the_reply_of_an_extension(box, apply, outside, enforced):
    outside.reply = lambda body: json.loads(block("routing", '"assessment"'))
    apply(enforced.replace("systemone", "extension") + block("routing", "strategy: branches").removeprefix("routes:\n"))
    assert box.client.route("support", HELLO, named, session="s") == "qwen-7b"
    later = [*HELLO, {"role": "assistant", "content": "Hi."}, {"role": "user", "content": "Again"}]
    assert box.client.route("support", later, named, session="s") == "big-1"  # the reply rates the first turn poorly


def test_a_phase_leaves_out_a_model_by_its_catalogue(app, load, box, apply, outside, enforced):
    outside.reply = favouring(0.9)
    described = enforced.replace("name: qwen-7b", "description: cheap, name: qwen-7b")
    described = described.replace("name: big-1", "description: strong, name: big-1")
    apply(described + "  summarise: {strategy: phase, point: difficulty, models: [small, large]}\n")
    handler = "@app.task\nasync def summarise(ctx):\n" + textwrap.indent(block("routing", "catalogue="), "    ")
    load(handler, app=app, messages=HELLO, call=named)
    [receipt] = box.client.receipts(box.run("summarise").id)
    assert (receipt.status, receipt.model, receipt.reason) == ("answered", "small", "picked")


def test_a_receipt_is_explained_as_shown(box, apply, outside, enforced, terminal):
    outside.reply = favouring(0.62)
    apply(enforced)
    receipt = box.client.route("chat", HELLO, lambda model: named(model) and model.receipt)
    shown = block("receipts", "routes show")
    [show] = commands(shown)
    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    assert shape(terminal.run(shape(show).replace("ID", receipt))) == shape(output(shown))


def test_rated_stages_are_calibrated(box, apply, outside, enforced, terminal):
    apply(enforced)
    for n in range(12):
        first = [{"role": "user", "content": f"Question {n}"}]
        outside.reply = favouring(0.9)
        box.client.route("chat", first, named, session=f"s{n}")
        outside.reply = favouring(0.05 if n % 4 else 0.9)
        box.client.route("chat", [*first, {"role": "assistant", "content": "So."}, *HELLO], named, session=f"s{n}")
    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    samples, calibrate = commands(block("receipts", "routes samples"))
    terminal.run(samples)
    assert len((terminal.folder / "samples.jsonl").read_text().splitlines()) == 12
    assert "emperature" in terminal.run(calibrate)
