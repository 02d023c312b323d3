"""Runs the core's tests on a copy of the source without agents, goals, routing and decisions."""

import os
import shutil
import subprocess
import sys

from tests.guards import copy_with

FEATURES = ("agents", "goals", "routing", "decisions")
CORE = ("ledger", "relay", "scheduler", "schemas", "workers", "platform/client")
LINES_THAT_NAME_THEM = [
    ("platform/features.py", ', "decisions", "routing", "goals", "agents"', ""),
    ("cli/registry.py", '    "decision_view:of_task",\n    "routes:of_task",\n', ""),
    ("cli/registry.py", '    "agents:Declared",\n', ""),
]

if __name__ == "__main__":
    with copy_with(LINES_THAT_NAME_THEM) as copy:
        for feature in FEATURES:
            shutil.rmtree(copy / "runlane" / feature)
        command = [sys.executable, "-m", "pytest", "-n", "3", "-m", "not feature", *(f"tests/{it}" for it in CORE)]
        sys.exit(subprocess.call([*command, *sys.argv[1:]], cwd=copy, env={**os.environ, "PYTHONPATH": str(copy)}))
