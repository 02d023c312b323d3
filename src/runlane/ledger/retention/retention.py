"""The retention setting, and one batch of pruning."""

from datetime import timedelta
from typing import NamedTuple

from runlane.ledger.ops import Op, Query, call
from runlane.schemas.values import to_json

Windows = dict[tuple[str, str], timedelta | None]
"""By tenant and task name, either of which is empty for any. None keeps for ever."""
ALL = ("", "")

_WINDOW = "SELECT extract(epoch FROM keep)::float8 AS seconds, rules FROM runlane.retention"
_SET_WINDOW = """
UPDATE runlane.retention SET
    keep = CASE WHEN %(sets_usual)s THEN make_interval(secs => %(seconds)s) ELSE keep END,
    rules = CASE WHEN %(sets_rules)s THEN %(rules)s ELSE rules END,
    due_at = now(), stage = NULL, position = NULL, passes = 0
"""
_CLAIM_PAYLOAD_SWEEP = """
UPDATE runlane.retention SET payloads_due_at = now() + interval '1 hour' WHERE payloads_due_at <= now() RETURNING true
"""


class Pruned(NamedTuple):
    more: bool
    tasks: int


def windows() -> Op[Windows]:
    row = (yield Query(_WINDOW))[0]
    rules = {(tenant, name): it for tenant, names in (row["rules"] or {}).items() for name, it in names.items()}
    return {key: it and timedelta(seconds=it) for key, it in (rules | {ALL: row["seconds"]}).items()}


def set_windows(kept: Windows, *, sets_usual: bool, sets_rules: bool) -> Query:
    """What a file leaves out is not written back, since another file may have changed it meanwhile."""
    seconds = {key: it and it.total_seconds() for key, it in kept.items()}
    usual, rules = seconds.pop(ALL), dict[str, dict[str, object]]()
    for (tenant, name), length in seconds.items():
        rules.setdefault(tenant, {})[name] = length
    parts = {"sets_usual": sets_usual, "sets_rules": sets_rules}
    return Query(_SET_WINDOW, {"seconds": usual, "rules": to_json(rules) if rules else None, **parts})


def prune(batch: int) -> Op[Pruned]:
    return Pruned(**(yield from call("prune", batch=batch)))


def claim_payload_sweep() -> Op[bool]:
    """True for one caller an hour, among all schedulers."""
    return bool((yield Query(_CLAIM_PAYLOAD_SWEEP)))
