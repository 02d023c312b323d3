"""The commands that a reader types in a clone. Other suites check at length what each one does."""

import re

import pytest

from runlane.embedded import EmbeddedPostgres
from tests.docs.blocks import block, commands
from tests.support.fleet import ROOT

pytestmark = pytest.mark.docs


def in_this_environment(command):
    """`uv run` only finds the environment, which the tests are in already."""
    return re.sub(r"^uv run (--extra \w+ )?", "", command)


def test_the_readmes_first_commands(terminal):
    demo, dev, agent, test = commands(block("README", "runlane demo"))
    assert commands(block("agent-example", "refund_agent")) == [agent]
    assert test in (ROOT / ".ci/run").read_text().splitlines()

    assert "audit" in terminal.run(in_this_environment(demo), timeout=200)
    terminal.serve(in_this_environment(dev))
    try:
        assert "completed" in terminal.run(f"TMPDIR=$PWD {in_this_environment(agent)}", timeout=200)
    finally:
        for folder in terminal.folder.glob("refund-agent-*"):
            EmbeddedPostgres(folder / ".runlane").discard()
