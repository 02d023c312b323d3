"""Stores a checked file's sections in the ledger, all or none.

A section is a field of `ApplyFile` and a module here, listed in `SECTIONS`. Its `plan(entries, prune)` reads what is
stored, and gives the changes and the statements that make them. A statement that raises `Conflict` has every section
planned again. `models` and `routes` refer to each other and to `decisions`, and `agents` to `routes`, so
their plans take the whole file, and `apply` calls them itself.
"""

from collections.abc import Callable
from typing import Any

from runlane.agents import apply as agents
from runlane.decisions import apply as decisions
from runlane.ledger.ops import Op, Query, Together
from runlane.notifications import apply as notify
from runlane.platform.apply import retention, schedules, tenants
from runlane.platform.applyfile import ApplyFile
from runlane.routing import apply as routing
from runlane.scheduler.edits import afresh
from runlane.schemas.changes import Change

SECTIONS: dict[str, Callable[[Any, bool], Op[tuple[list[Change], list[Query]]]]] = {
    "retention": retention.plan,  # first, as pruning locks its row before any schedule's
    "notify": notify.plan,
    "tenants": tenants.plan,
    "schedules": schedules.plan,
    "decisions": decisions.plan,
}


def apply(file: ApplyFile, *, dry_run: bool = False, prune: bool = False) -> Op[list[Change]]:
    def attempt() -> Op[list[Change]]:
        changes: list[Change] = []
        agent_changes, hold, agent_statements = yield from agents.plan(file, prune)
        routing_changes, routing_statements = yield from routing.plan(file, prune)
        statements = [*hold, *routing_statements]
        for name, plan in SECTIONS.items():
            if (entries := getattr(file, name)) is not None:
                its_changes, its_statements = yield from plan(entries, prune)
                changes += its_changes
                statements += its_statements
        if statements and not dry_run:
            yield Together(statements + agent_statements)
        return changes + routing_changes + agent_changes

    return afresh(attempt)
