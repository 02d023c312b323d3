"""The manual's code runs, and what it draws from the source has not drifted."""

import inspect
import re
import sys
from types import ModuleType

import pytest

from runlane import App
from runlane.platform import applyfile
from runlane.schemas.states import moves
from tests.support.fleet import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def load(url, monkeypatch):
    """Runs a page's Python blocks, in order, as one module."""
    monkeypatch.setenv("RUNLANE_DATABASE_URL", url)

    def load(name):
        module = ModuleType("page")
        monkeypatch.setitem(sys.modules, "page", module)
        exec("\n".join(blocks(ROOT / name, "python")), vars(module))
        assert isinstance(module.app, App)
        return module

    return load


@pytest.mark.parametrize(
    ("page", "task", "args", "state", "result"),
    [
        ("README.md", "refund", {"order_id": 7, "amount": 40}, "waiting_approval", None),
        ("docs/tasks.md", "greet", {"name": "ops"}, "succeeded", "Hello, ops."),
        ("docs/steps.md", "lengths", {"words": [" a ", "bcd"]}, "succeeded", [1, 3]),
        ("docs/steps.md", "settle_invoice", {}, "succeeded", "tx-81"),
        ("docs/delegation.md", "fix", {"checkout": "/", "bug": "It is slow."}, "failed", None),
        ("docs/waiting.md", "release", {"version": "1.0"}, "waiting_approval", None),
        ("docs/waiting.md", "sum_of_squares", {"count": 4}, "succeeded", 14),
    ],
)
def test_the_examples_run(load, runlane_sandbox, page, task, args, state, result):
    ended = runlane_sandbox(load(page).app).run(task, args)
    assert (ended.state, ended.result) == (state, result)


@pytest.mark.parametrize(("page", "turns"), [("docs/goals.md", 2), ("docs/plans.md", 1)])
def test_the_example_goals_complete(load, runlane_sandbox, page, turns):
    example = load(page)
    box = runlane_sandbox(example.app)
    goal = example.start(box.client)
    box.drain()
    assert (box.client.goal(goal.id).status, box.client.goal(goal.id).turns) == ("completed", turns)


def test_the_example_tests_pass(load, runlane_sandbox):
    tests = [test for name, test in inspect.getmembers(load("docs/testing.md")) if name.startswith("test_")]
    assert tests
    for test in tests:
        test(runlane_sandbox)


def test_every_yaml_example_is_a_valid_apply_file():
    files = [(page.name, block) for page in PAGES for block in blocks(page, "yaml")]
    assert files
    for name, block in files:
        assert applyfile.parse(block.encode(), name).model_fields_set


def test_the_diagram_is_the_transition_table():
    [diagram] = blocks(ROOT / "docs/guarantees.md", "mermaid")
    assert re.findall(r"(\w+) --> (\w+)", diagram) == moves()


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
