"""Replaces this process with a new one of the same command, which is the only way to end a thread that will not stop.

The process id stays, so a service manager notices nothing. The old process keeps its last runs' leases, and the new
one settles them, so their sessions move on only when nothing of the old one is left.
"""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import psutil

from runlane.ledger.runs import polls
from runlane.platform.location import open_ledger
from runlane.schemas.errors import Unavailable
from runlane.schemas.runs import Outcome
from runlane.telemetry import tracing

CAN_REPLACE = sys.platform != "win32"

_VARIABLE = "RUNLANE_HANDOVER"
_FLUSH_SECONDS = 2.0
_descriptor = os.environ.pop(_VARIABLE, None)
_DIRECTORY, _ENVIRONMENT = os.getcwd(), dict(os.environ)  # before the app can change them

kept: dict[str, Any] = {}
"""What each process passes on to the next."""


def take_over() -> None:
    """Call it before the app is loaded, which may be slow or fail."""
    if _descriptor is None:
        return
    with open(int(_descriptor)) as file:
        kept.update(json.load(file))
    if outcomes := kept.pop("outcomes"):
        with open_ledger(kept["url"]) as database, suppress(Unavailable):  # then they end with their leases
            database.run(polls.take_over(kept["worker"], outcomes))
    if kept.pop("exits"):
        sys.exit()


def replace(outcomes: Sequence[Outcome] = (), *, exits: bool = False) -> NoReturn:
    """With `exits`, the new process only settles."""
    for child in psutil.Process().children(recursive=True):  # such as a `multiprocessing` pool
        with suppress(OSError, psutil.Error):
            if os.getpgid(child.pid) == os.getpgrp():
                child.kill()
    tracing.flush(_FLUSH_SECONDS)
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    with tempfile.TemporaryFile("w+") as file:
        json.dump(kept | {"outcomes": outcomes, "exits": exits}, file)
        file.seek(0)
        os.set_inheritable(file.fileno(), True)
        os.chdir(_DIRECTORY)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], _ENVIRONMENT | {_VARIABLE: str(file.fileno())})
