"""Stores and loads the declared models and routes."""

from collections.abc import Mapping
from typing import NamedTuple

from runlane.ledger.ops import Op, Query, Row, invocation
from runlane.schemas.values import to_json

_DECLARED = """
SELECT runlane.routing_stamp() AS stamp,
    (SELECT json_object_agg(id, spec) FROM runlane.model) AS models,
    (SELECT json_object_agg(id, spec) FROM runlane.route WHERE spec IS NOT NULL) AS routes
"""


class Declared(NamedTuple):
    stamp: str
    models: dict[str, Row]
    routes: dict[str, Row]


def declared() -> Op[Declared]:
    row = (yield Query(_DECLARED))[0]
    return Declared(row["stamp"], row["models"] or {}, row["routes"] or {})


def hold(seen: Declared) -> Query:
    """Raises `Conflict` if a model, a route or a decision point has changed since `seen` was read."""
    return invocation("lock_routing", seen=seen.stamp)


def store(models: Mapping[str, Row | None], routes: list[Row]) -> Query:
    """Each of `routes` has an `id`, a `spec` and its `models`, and gets its next version. No spec removes an entry."""
    return invocation("store_routing", models=to_json(models), routes=to_json(routes))
