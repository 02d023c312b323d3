"""`runlane demo`."""

import signal
import sys


def demo() -> None:
    """Show the whole chain with real processes, on the embedded database, and exit."""
    from runlane.cli.demo.play import play

    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that its processes are ended
    play()
