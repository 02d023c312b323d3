"""Which tenant an id belongs to."""

from typing import Literal

from runlane.ledger.ops import Op, Query

Kind = Literal["task", "approval", "schedule", "goal", "decision", "receipt"]
"""Each is a table with an `id` and a `tenant`."""


def belongs(kind: Kind, id: str, tenant: str) -> Op[bool]:
    rows = yield Query(f"SELECT tenant FROM runlane.{kind} WHERE id = %(id)s", {"id": id})
    return bool(rows) and rows[0]["tenant"] == tenant
