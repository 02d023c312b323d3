"""The retention setting, and one batch of pruning."""

from datetime import timedelta
from typing import NamedTuple

from runlane.ledger.ops import Op, Query, call

_WINDOW = "SELECT extract(epoch FROM keep)::float8 AS seconds FROM runlane.retention"
_SET_WINDOW = """
UPDATE runlane.retention SET
    keep = make_interval(secs => %(seconds)s), due_at = now(), stage = NULL, position = NULL, passes = 0
"""
_CLAIM_PAYLOAD_SWEEP = """
UPDATE runlane.retention SET payloads_due_at = now() + interval '1 hour' WHERE payloads_due_at <= now() RETURNING true
"""


class Pruned(NamedTuple):
    more: bool
    tasks: int


def window() -> Op[timedelta | None]:
    """None keeps for ever."""
    seconds = (yield Query(_WINDOW))[0]["seconds"]
    return None if seconds is None else timedelta(seconds=seconds)


def set_window(keep: timedelta | None) -> Query:
    return Query(_SET_WINDOW, {"seconds": None if keep is None else keep.total_seconds()})


def prune(batch: int) -> Op[Pruned]:
    return Pruned(**(yield from call("prune", batch=batch)))


def claim_payload_sweep() -> Op[bool]:
    """True for one caller an hour, among all schedulers."""
    return bool((yield Query(_CLAIM_PAYLOAD_SWEEP)))
