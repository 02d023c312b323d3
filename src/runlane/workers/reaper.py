"""Ends the programs of a worker's runs when its process ends, however that happens."""

import os
import subprocess
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

_SCRIPT = "trap '' TERM; while read -r line; do groups=$line; done; kill -s KILL -- $groups"


class Reaper:
    """A shell that is told of their process groups, and kills the last that it heard of when its pipe closes."""

    def __init__(self, groups: Callable[[], Iterable[int]]) -> None:
        self._groups = groups
        self._lock = threading.Lock()
        self._shell: subprocess.Popen[bytes] | None = None

    def update(self, *, starting: bool = True) -> None:
        """Call it now and then too, since the id of a group that has ended may go to a stranger."""
        with self._lock, suppress(OSError):  # a system with no shell goes without
            if starting and not self._shell:
                self._shell = subprocess.Popen(
                    _SCRIPT, 0, shell=True, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
                )
                assert self._shell.stdin
                os.register_at_fork(after_in_child=self._shell.stdin.close)
            if self._shell and self._shell.stdin and not self._shell.stdin.closed:
                self._shell.stdin.write(" ".join(f"-{group}" for group in self._groups()).encode() + b"\n")

    def close(self) -> None:
        self.update(starting=False)
        if self._shell:
            self._shell.communicate()
