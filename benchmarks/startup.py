"""Measure how long runlane takes to import and to print its help, as ratios to importing psycopg and pydantic.

It needs no database. A missed target is only reported.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.rig import spread, verdict

TARGET = 2.0
BASELINE = "import psycopg, pydantic"
COMMANDS = {
    BASELINE: ["-c", BASELINE],
    "import runlane": ["-c", "import runlane"],
    "runlane --help": ["-m", "runlane", "--help"],
    "from runlane import App, Client, Context": ["-c", "from runlane import App, Client, Context"],
}


def milliseconds(arguments: list[str], bytecode: str) -> float:
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, stdout=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--repeats", type=int, default=15, metavar="N", help="default: 15")
    repeats = parser.parse_args().repeats
    if repeats < 1:
        parser.error("--repeats must be at least 1")
    # The commands alternate, so that a busy machine slows all alike. The first round only compiles the bytecode.
    with tempfile.TemporaryDirectory() as bytecode:
        _, *rounds = [{name: milliseconds(it, bytecode) for name, it in COMMANDS.items()} for _ in range(repeats + 1)]
    print("| A new process | Milliseconds | Ratio | Target |\n|---|---:|---:|---|")
    for name in COMMANDS:
        ratio = statistics.median(each[name] / each[BASELINE] for each in rounds)
        target = f"{TARGET:g}: {verdict(ratio <= TARGET)}" if name != BASELINE else ""
        print(f"| `{name}` | {spread([each[name] for each in rounds])} | {ratio:.2f} | {target} |")


if __name__ == "__main__":
    main()
