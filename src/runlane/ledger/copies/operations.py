"""Recognising the original, and declaring what a copy is. No operation has a rule, so the server offers none."""

from runlane.ledger.access import Scope
from runlane.ledger.audit_log.writing import OPERATORS, Subject
from runlane.ledger.ops import Op, call, select_one
from runlane.schemas.records import Ledger

_LEDGER = """
SELECT o.id, (SELECT name FROM runlane.identity), (o.place <> runlane.place()) IS TRUE AS is_copy, o.addresses
FROM runlane.original o
"""


def ledger(self: Scope, /) -> Op[Ledger]:
    """Which ledger this is, and whether it is held as a copy."""
    return Ledger(**(yield from select_one(_LEDGER)))


def adopt_ledger(self: Scope, /) -> Op[Ledger]:
    """Declares a restored ledger the original, whose tokens then need confirming. Stop the former one first."""
    return declare(self, "ledger.adopt", None, force=False)


def declare(scope: Scope, action: str, new_id: str | None, *, force: bool) -> Op[Ledger]:
    subject = Subject((yield from ledger(scope)).id, OPERATORS, new_id or "")
    yield from scope.audited(action, [subject], call("declare_ledger", new_id=new_id, force=force))
    return (yield from ledger(scope))
