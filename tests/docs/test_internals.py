"""What the page for contributors shows is in the source."""

import inspect
import re

from runlane.decisions.operations import clear_flag
from tests.docs.blocks import block
from tests.support.fleet import ROOT


def test_the_operation_that_it_shows_is_the_real_one():
    assert block("internals", "def clear_flag") == inspect.getsource(clear_flag)


def test_every_file_that_it_names_exists():
    named = re.findall(r"`([\w/]+\.(?:pyi?|sql|json))`", (ROOT / "docs/internals.md").read_text())
    files = [str(it) for folder in ("src", "tests") for it in (ROOT / folder).rglob("*.*")]
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
