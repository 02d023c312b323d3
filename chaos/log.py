"""The one file that every handler and client of a trial appends to.

The kernel orders appends, so an event's place in the file says what came before it, and no clock has to be trusted.
"""

import json
import os
from pathlib import Path
from typing import Any

VARIABLE = "CHAOS_LOG"


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

    def note(self, event: str, **facts: Any) -> None:
        """The newline comes first, so a write that SIGKILL cuts short spoils no other."""
        record = b"\n" + json.dumps({"event": event, **facts}, separators=(",", ":")).encode()
        if os.write(self._descriptor, record) < len(record):
            raise OSError(f"{self.path} took only part of an event. Is its disk full?")

    def close(self) -> None:
        os.close(self._descriptor)


class Tail:
    """Follows some kinds of event while the log grows, from its start or from its last `recent` bytes."""

    def __init__(self, log: Log, *events: str, recent: int | None = None) -> None:
        self._path = log.path
        self._starts = tuple(b'{"event":"%s"' % event.encode() for event in events)
        self._offset = 0 if recent is None else max(log.path.stat().st_size - recent, 0)

    def more(self) -> list[dict[str, Any]]:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            lines = file.read().split(b"\n")
            found = [_whole(line) for line in lines if line.startswith(self._starts)]
            self._offset = file.tell() - (0 if _whole(lines[-1]) else len(lines[-1]))  # it may still be growing
        return [event for event in found if event]


def _whole(line: bytes) -> dict[str, Any] | None:
    try:
        return json.loads(line)
    except ValueError:
        return None
