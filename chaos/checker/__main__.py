"""`python -m chaos.checker LOG` judges a log that was kept."""

import argparse
import sys
from pathlib import Path

from chaos.checker import judge

parser = argparse.ArgumentParser(prog="python -m chaos.checker", description="Judges a trial's events.jsonl.")
parser.add_argument("log", type=Path)
try:
    verdict = judge(parser.parse_args().log)
except OSError as error:
    parser.error(str(error))
print(verdict)
sys.exit(bool(verdict.violations))
