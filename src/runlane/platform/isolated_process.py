"""The process in which a worker runs a task alone. It loads the worker's app anew."""

import os
import sys

from runlane.platform.app import served_by
from runlane.platform.loading import load_app
from runlane.platform.settings import settings
from runlane.telemetry import logs
from runlane.workers import isolated


def isolated_command(spec: str) -> list[str] | None:
    """Call it before the app is loaded, since importing that may change the directory."""
    return None if sys.platform == "win32" else [sys.executable, "-P", "-m", __name__, os.getcwd(), spec]


if __name__ == "__main__":
    directory, spec, descriptor = sys.argv[1:]  # the worker adds the last
    os.chdir(directory)
    logs.configure(settings().log_format)
    isolated.serve(int(descriptor), lambda: served_by(load_app(spec)))
