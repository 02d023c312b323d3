"""The tables of the core and of every feature."""

from importlib import import_module
from pathlib import Path

import runlane
from runlane.ledger.metadata import metadata

_SOURCE = Path(runlane.__file__).parents[1]

for _path in _SOURCE.glob("runlane/**/tables.py"):
    import_module(".".join(_path.relative_to(_SOURCE).with_suffix("").parts))

__all__ = ["metadata"]
