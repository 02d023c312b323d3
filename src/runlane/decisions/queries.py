"""Stores and loads decision points' policies, and stores what decisions leave."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runlane.decisions.models import DecisionRecord, Example, Mode, OutcomeRecord
from runlane.decisions.policies import Policy
from runlane.ledger.ops import OnCallersConnection, Op, Query, Row, call, invocation
from runlane.schemas.values import to_json

_LATEST = """
SELECT DISTINCT ON (point) point, version, revision, policy::text,
    bool_or(mode = 'shadow') OVER (PARTITION BY point) AS shadowed
FROM runlane.decision_policy WHERE revision > %(after)s ORDER BY point, version DESC
"""
_CONCLUDE = "SELECT CAST(runlane.store_decisions('[]', CAST(%(outcomes)s AS json), '[]', '[]') AS text) AS value"


class Latest(NamedTuple):
    """A point's newest version. `policy` is None if that removed it."""

    version: int
    revision: int
    policy: Policy | None
    shadowed: bool


def latest(after: int = 0) -> Op[dict[str, Latest]]:
    """The points that have changed since the revision `after`."""
    rows = yield Query(_LATEST, {"after": after})
    return {
        row["point"]: Latest(
            row["version"],
            row["revision"],
            row["policy"] and Policy.model_validate_json(row["policy"]),
            row["shadowed"],
        )
        for row in rows
    }


def store_policies(found: Mapping[str, Latest], changed: Mapping[str, Policy | None]) -> Query:
    """Gives each changed point its next version. Raises `Conflict` if any point has changed since `found` was read."""
    versions = []
    for point, policy in changed.items():
        version = found[point].version + 1 if point in found else 1
        text = policy and policy.model_copy(update={"version": version}).model_dump_json(exclude_defaults=True)
        versions.append(
            {"point": point, "version": version, "mode": policy.mode if policy else Mode.OFF, "policy": text}
        )
    seen = max((point.revision for point in found.values()), default=0)
    return invocation("store_decision_policies", seen=seen, versions=to_json(versions))


def store(
    records: Sequence[DecisionRecord], outcomes: Sequence[OutcomeRecord], examples: Sequence[Example], drops: list[Row]
) -> Op[None]:
    inputs = [dict(it) | {"question": to_json(it.question), "state": to_json(it.state)} for it in examples]
    yield from call(
        "store_decisions",
        records=_array(records),
        outcomes=_array(outcomes),
        examples=to_json(inputs),
        drops=to_json(drops),
    )


def conclude(outcomes: Sequence[OutcomeRecord], connection: object) -> Op[None]:
    """A decision keeps its first outcome."""
    query = Query(_CONCLUDE, {"outcomes": _array(outcomes)})
    yield query if connection is None else OnCallersConnection(connection, query)


def _array(models: Sequence[DecisionRecord | OutcomeRecord]) -> str:
    return f"[{','.join(model.model_dump_json() for model in models)}]"
