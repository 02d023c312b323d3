"""Declared agents, and the history of their conversations."""

from collections.abc import Mapping

from runlane.ledger.ops import Op, Query, Row, invocation
from runlane.schemas.runs import Claim
from runlane.schemas.values import to_json

HISTORY = "history"
"""The kind of the steps that hold a turn's messages. Their name is the conversation's."""

_HISTORY = """
WITH turn AS MATERIALIZED (
    SELECT s.task_id, s.position FROM runlane.step s
    WHERE s.kind = 'history' AND s.occurrence = 1 AND (s.tenant, s.name, s.voided) = (%(tenant)s, %(conversation)s, 0)
      AND (SELECT t.state FROM runlane.task t WHERE t.id = s.task_id) = 'succeeded'
    ORDER BY s.position DESC LIMIT %(turns)s)
SELECT s.value::text FROM turn JOIN runlane.step s USING (task_id)
WHERE (s.kind, s.name, s.voided) = ('history', %(conversation)s, 0) ORDER BY turn.position, s.occurrence
"""


def declared() -> Op[dict[str, Row]]:
    return {row["id"]: row["spec"] for row in (yield Query("SELECT id, spec FROM runlane.agent ORDER BY id"))}


def policies() -> Op[dict[str, Row]]:
    """All that a worker needs to claim an agent's tasks: its `queue`, `attempts` and `timeout`."""
    return {row["id"]: row["policy"] for row in (yield Query("SELECT id, policy FROM runlane.agent"))}


def spec(name: str) -> Op[Row | None]:
    rows = yield Query("SELECT spec FROM runlane.agent WHERE id = %(id)s", {"id": name})
    return rows[0]["spec"] if rows else None


def store(agents: Mapping[str, Row | None]) -> Query:
    """Each has a `spec` and a `policy`, or is None to be removed."""
    return invocation("store_agents", agents=to_json(agents))


def history(claim: Claim, conversation: str, turns: int) -> Op[list[str]]:
    """The stored parts of the latest turns that succeeded, oldest first."""
    rows = yield Query(_HISTORY, {"tenant": claim.tenant, "conversation": conversation, "turns": turns})
    return [row["value"] for row in rows]
