"""What the sections share: the entries that a file leaves stored, and how that differs from before."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from runlane.ledger.ops import Row
from runlane.platform.applyfile import refusal
from runlane.schemas.changes import Change, differences
from runlane.schemas.spec import Spec
from runlane.schemas.values import printable

T = TypeVar("T")


def after(stored: Mapping[str, T], entries: Mapping[str, T] | None, prune: bool) -> dict[str, T]:
    """`entries` is None for a section that the file leaves out."""
    return dict(entries) if prune and entries is not None else {**stored, **(entries or {})}


def changes_to(
    section: str, old: Mapping[str, Spec | Row], new: Mapping[str, Spec | Row], entries: Mapping[str, object] | None
) -> list[Change]:
    """One for each of the file's entries, and then one for each that was pruned."""
    changes = []
    for id in entries or ():
        if id not in old:
            changes.append(Change(section=section, id=id, action="create"))
        elif old[id] == new[id]:
            changes.append(Change(section=section, id=id, action="unchanged"))
        else:
            pairs = differences(_fields(old[id]), _fields(new[id]))
            differing = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}  # 200 is 200.0
            changes.append(Change(section=section, id=id, action="update", differences=differing))
    return changes + [Change(section=section, id=id, action="remove") for id in sorted(old.keys() - new.keys())]


def refuse_any(section: str, entries: Mapping[str, object] | None, faults: Sequence[tuple[str, str]]) -> None:
    """Each fault comes with its entry's id. A file can break an entry that it does not name."""
    lines = [
        printable(f"{section} entry {id!r}{'' if id in (entries or ()) else ', which is stored'}: {fault}")
        for id, fault in faults
    ]
    if lines:
        raise refusal(lines, len(lines))


def stored_form(spec: Spec | None) -> Row | None:
    return None if spec is None else spec.model_dump(mode="json", exclude_defaults=True)


def _fields(entry: Spec | Row) -> Row:
    return (stored_form(entry) or {}) if isinstance(entry, Spec) else entry
