"""Tells whether a call is made from a `finally` block or from a context manager's exit."""

import ast
import linecache
import sys
from functools import lru_cache
from types import FrameType

from runlane.workers.replay.operations import caller, current_branch, in_flight

_EXITS = ("__exit__", "__aexit__")
_BELOW_HANDLERS = (
    "asyncio.events",
    "asyncio.runners",
    "concurrent.",
    "runlane.workers.attempt",
    "runlane.workers.threads",
)


def is_cleanup_code() -> bool:
    """An exit counts only with an exception: otherwise it may be committing. False where no source can be read."""
    plain, exits = caller.get(), _EXITS if in_flight() else ()
    frame: FrameType | None = sys._current_frames().get(plain.thread.ident or 0) if plain else sys._getframe()
    while frame and not (module := frame.f_globals.get("__name__", "")).startswith(_BELOW_HANDLERS):
        code, line = frame.f_code, frame.f_lineno
        if not module.startswith(("runlane.", "asyncio.", "threading")):
            blocks = _finally_blocks(code.co_filename)
            if code.co_name in exits or any(line in it and it.start > code.co_firstlineno for it in blocks):
                return True
        frame = frame.f_back
    branch = current_branch.get()
    return branch is not None and branch.cleans_up


@lru_cache(maxsize=256)
def _finally_blocks(file: str) -> list[range]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # it has been edited since it was imported
        return []
    bodies = (node.finalbody for node in ast.walk(tree) if isinstance(node, (ast.Try, ast.TryStar)))
    return [range(body[0].lineno, (body[-1].end_lineno or 0) + 1) for body in bodies if body]
