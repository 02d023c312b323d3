import os
import sys
from types import ModuleType

import pytest

from tests.docs.examples.outside import Outside
from tests.docs.examples.terminal import Terminal


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    """The keys that the examples name, in place of any that a developer really has."""
    for name in ("JEV_API_KEY", "LARGE_KEY", "TILL_KEY", "CRM_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, f"made-up-{name}")
    for name in [name for name in os.environ if name.startswith("EXAMPLE_MODEL")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def outside():
    outside = Outside()
    yield outside
    outside.close()


@pytest.fixture
def terminal(fleet):
    return Terminal(fleet)


@pytest.fixture
def load(app, box, monkeypatch):
    """Runs Python blocks as one module, on the ledger of `box`, which then serves the module's tasks."""
    monkeypatch.setenv("RUNLANE_DATABASE_URL", box.url)

    def load(*blocks, name="example", **given):
        module = ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        vars(module).update(given)
        exec("\n".join(blocks), vars(module))
        monkeypatch.setattr(box, "_app", getattr(module, "app", app))
        return module

    return load


@pytest.fixture
def apply(box, outside, tmp_path):
    """Applies a YAML block to the ledger of `box`."""

    def apply(text):
        (path := tmp_path / "runlane.yaml").write_text(outside.pointed(text))
        return box.client.apply(path)

    return apply
