"""`runlane demo`."""

import signal
import sys

from runlane.cli.demo.play import play  # a worker thereby finds the tasks of every scene


def demo() -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that its processes are ended
    play()
