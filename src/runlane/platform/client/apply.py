"""The clients' `apply`."""

import os
from collections.abc import Sequence
from typing import Any

from runlane.ledger.access import Scope
from runlane.ledger.ops import Blocking, Op
from runlane.platform import applyfile
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput
from runlane.schemas.operations import Change


def apply(
    self: Scope,
    /,
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    dry_run: bool = False,
    prune: bool = False,
) -> Op[list[Change]]:
    """Stores the sections of a file, a directory or a list of those, all or none. Gives what became of each entry."""
    paths: Sequence[Any] = path if isinstance(path, (list, tuple)) and path else [path]
    if not all(isinstance(it, (str, os.PathLike)) for it in paths):
        raise InvalidInput(f"path must be text or a Path, or a list of those, not {path!r:.80}.")
    file = yield Blocking(lambda: applyfile.read(*paths))
    dry_run, prune = checks.flag(dry_run, "dry_run"), checks.flag(prune, "prune")
    return (yield from applyfile.apply(file, dry_run=dry_run, prune=prune, scope=self))
