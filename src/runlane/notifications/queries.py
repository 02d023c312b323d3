"""Notify rules, and what the sender must know before it sends a notice."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from runlane.ledger.ops import Op, Query, invocation
from runlane.schemas.values import to_json

_RULES = "SELECT id, definition FROM runlane.notify_rule"
_STANDING = """
SELECT r.definition AS rule, n.unanswered IS NOT NULL AND NOT EXISTS (
    SELECT FROM runlane.approval a
    WHERE a.id = n.unanswered AND a.status = 'pending' AND (a.expires_at > now()) IS NOT FALSE) AS answered
FROM runlane.notice n LEFT JOIN runlane.notify_rule r ON r.id = n.rule WHERE n.task_id = %(id)s
"""


class Standing(NamedTuple):
    rule: dict[str, Any] | None
    """As it is now, or None if it was removed."""
    answered: bool
    """It is a reminder, and its approval is no longer pending."""


def rules() -> Op[dict[str, dict[str, Any]]]:
    return {row["id"]: row["definition"] for row in (yield Query(_RULES))}


def set_rules(changed: Sequence[Mapping[str, object]], removed: Sequence[str]) -> Query:
    return invocation("set_notify_rules", changed=to_json(changed), removed=list(removed))


def standing(task_id: str) -> Op[Standing | None]:
    """None for a task that the ledger did not write as a notice."""
    rows = yield Query(_STANDING, {"id": task_id})
    return Standing(**rows[0]) if rows else None
