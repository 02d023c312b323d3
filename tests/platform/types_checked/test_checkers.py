"""mypy and pyright hold a task's arguments and result to its handler's hints."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

USAGE = Path(__file__).with_name("usage.py")
CHECKERS = {"mypy": ["--strict", "--follow-imports=silent"], "basedpyright": ["--pythonpath", sys.executable]}


@pytest.mark.parametrize("checker", CHECKERS)
def test_exactly_the_mistakes_are_refused(checker, tmp_path):
    (tmp_path / "usage.py").write_text(text := USAGE.read_text())
    (tmp_path / "pyrightconfig.json").write_text('{"typeCheckingMode": "standard"}')
    command = [sys.executable, "-m", checker, *CHECKERS[checker], "usage.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    refused = {int(line) for line in re.findall(r"usage\.py:(\d+)(?::\d+ -|:) error", report.stdout)}
    mistakes = {number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# refused")}
    assert refused == mistakes, report.stdout + report.stderr
