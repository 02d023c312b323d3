"""What the harness tells a system's processes. Standard library only, as the peers' environment imports it too."""

from typing import NamedTuple


class Job(NamedTuple):
    """One task. Numbers count from 0 in the order of enqueueing."""

    number: int
    session: str | None = None


class Plan(NamedTuple):
    """What a run's worker is to expect."""

    tasks: int
    # Tasks numbered below this are in the way: the run ends without waiting for them.
    first_timed: int = 0
    sessions: bool = False
    steps: int = 0
    slow: bool = False
    # A system that polls should poll as fast as it can, whatever that costs in throughput.
    low_latency: bool = False
