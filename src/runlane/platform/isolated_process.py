"""Tells a fork server where to find the app."""

import json
import os
import sys

from runlane.workers.isolated import ForkServer


def fork_server(spec: str, most: int | None = None) -> ForkServer | None:
    """Call it before the app is loaded, since importing that may change the directory."""
    place = os.getcwd(), json.dumps(list(map(str, sys.path))), spec
    command = [sys.executable, "-P", "-m", "runlane.platform.fork_server_main", *place]
    return None if sys.platform == "win32" else ForkServer(command, most)


def spec_of(app: object) -> str | None:
    """Where a new process can import it from."""
    for name, module in list(sys.modules.items()):
        if not name.endswith("main__"):
            for attribute, value in list(getattr(module, "__dict__", {}).items()):
                if value is app:
                    return f"{name}:{attribute}"
    return None
