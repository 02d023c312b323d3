"""Stores the files' sections, all or none, and records which file each entry is from."""

import posixpath
from collections.abc import Mapping

from runlane.ledger.access import Scope
from runlane.ledger.applying import applying as ledger
from runlane.ledger.audit_log.writing import OPERATORS, Subject
from runlane.ledger.ops import Op, Row, together
from runlane.ledger.sections import Entry, Planned, Sources
from runlane.platform.applyfile.model import PARTS, ApplyFile
from runlane.platform.applyfile.names import doubts
from runlane.platform.applyfile.reading import on_this_machine
from runlane.scheduler.edits import afresh
from runlane.schemas.errors import InvalidInput
from runlane.schemas.operations import WARNING, Change
from runlane.schemas.shell import command


def apply(
    file: ApplyFile,
    *,
    dry_run: bool = False,
    prune: bool = False,
    served: Mapping[str, Row] | None = None,
    scope: Scope | None = None,
) -> Op[list[Change]]:
    """`served` has the parameters of the tasks of a worker that is about to start."""
    if prune and None in file._own:
        raise InvalidInput("A pipe has no path to tell its entries from other files' by. To prune, give it a `source`.")

    def is_own(source: str) -> bool:
        return bool({source, f"{posixpath.dirname(source)}/"} & file._own)

    def attempt() -> Op[list[Change]]:
        name, stored = (yield from ledger.name()), (yield from ledger.sources())
        _check_ledger(file.ledger, name)
        own = [entry for entry, it in stored.items() if is_own(it) or is_own(_as_if_here(it))] if prune else []
        plans: list[Planned] = []
        for part in reversed(PARTS):  # a guard must be read before what it guards
            plans.insert(0, (yield from part.plan(file, Sources(file._source_of, own))))
        warnings = yield from doubts(plans, served or {})
        changes = [(plan, Entry(it.section, it.id, it.tenant), it) for plan in plans for it in plan.changes]
        moved: dict[Entry, str | None] = {}
        for _, entry, change in changes:
            old, new = stored.get(entry), file._source_of.get(entry)
            if old and change.action == "remove" and not is_own(old):
                raise InvalidInput(
                    f"{change.section} entry {change.id!r} is from {old}, which is on another machine and may be "
                    "another team's file. Nothing was stored. Give your file a `source`: that one if it is the same "
                    "file, or else a name of its own."
                )
            if old != new and (new or change.action == "remove"):
                moved[entry] = new
            if old and new and new not in (old, _as_if_here(old)):
                warnings[entry].append(f"It was last applied from {old}, and now belongs to {new}.")
        statements = [guard for plan in reversed(plans) for guard in plan.first]
        statements += [statement for plan in plans for statement in plan.statements] + ledger.set_sources(moved)
        if statements and not dry_run:
            subjects = [
                Subject(
                    it.id, it.id if it.section == "tenants" else it.tenant or OPERATORS, f"{it.action} in {it.section}"
                )
                for _, _, it in changes
                if it.action != "unchanged"
            ]
            yield from (scope or Scope()).audited("apply", subjects, together(statements))
        return [
            it.model_copy(update={"ledger": name, "note": _note(it, warnings[entry]), **plan.details(entry)})
            for plan, entry, it in changes
        ]

    return afresh(attempt)


def _as_if_here(source: str) -> str:
    """Containers have files at one path, and nothing tells a team's next deploy from another team's."""
    return on_this_machine(source.partition(":")[2])


def _note(change: Change, warnings: list[str]) -> str | None:
    said = [*warnings, (change.note or "").removeprefix(WARNING)]
    return WARNING + " ".join(said).strip() if warnings else change.note


def _check_ledger(wanted: str | None, name: str | None) -> None:
    if wanted not in (None, name):
        found = f"is {name!r}" if name else "has no name"
        advice = "" if name else f" If it is the right one, name it: `{command('migrate', name=str(wanted))}`."
        raise InvalidInput(
            f"The file is for the ledger {wanted!r}, and this ledger {found}. Nothing was stored.{advice}"
        )
