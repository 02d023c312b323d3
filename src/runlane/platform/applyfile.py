"""Reads the file for `apply`. It gives the whole file, checked, or says where each fault is."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationError

from runlane.agents.specs import AgentName, AgentSpec
from runlane.decisions.policies import DecisionsSection
from runlane.notifications.models import NotifyRule
from runlane.platform.yamlfile import Document, Malformed, content_of
from runlane.routing.specs import ModelSpec, RouteSpec
from runlane.scheduler.timetable import check_fires
from runlane.schemas.errors import InvalidInput
from runlane.schemas.fields import Name
from runlane.schemas.retention import Retention
from runlane.schemas.schedules import Schedule
from runlane.schemas.spec import SUBJECT, Fault, InvalidAt, Place, Spec, faults
from runlane.schemas.tenants import TenantPolicy
from runlane.schemas.values import printable

_MOST_FAULTS_SHOWN = 10
_NESTED_SECTIONS = (("decisions", "points"), ("decisions", "providers"))


def _fires(schedule: Schedule) -> Schedule:
    check_fires(schedule, datetime.now(UTC))
    return schedule


def _distinct(entries: list[Any]) -> list[Any]:
    seen: dict[str, int] = {}
    for index, entry in enumerate(entries):
        if (first := seen.setdefault(entry.id, index)) != index:
            raise InvalidAt(f"Duplicate id: entries {first + 1} and {index + 1} both have it.", index, "id")
    return entries


class ApplyFile(Spec):
    """A section is None when the file leaves it out. `--prune` leaves such a section alone, and clears an empty one."""

    schedules: Annotated[list[Annotated[Schedule, AfterValidator(_fires)]], AfterValidator(_distinct)] | None = None
    tenants: dict[Name, TenantPolicy] | None = None
    notify: Annotated[list[NotifyRule], AfterValidator(_distinct)] | None = None
    retention: Retention | None = None
    decisions: DecisionsSection | None = None
    models: dict[Name, ModelSpec] | None = None
    routes: dict[Name, RouteSpec] | None = None
    agents: dict[AgentName, AgentSpec] | None = None


def read(path: str | os.PathLike[str]) -> ApplyFile:
    return parse(content_of(path), os.fspath(path))


def parse(content: bytes, name: str) -> ApplyFile:
    """`name` is what errors call the file. They give one fault on each line."""
    document = Document()
    try:
        document.load(content)
    except Malformed as error:
        raise InvalidInput(_describe(name, document, Fault(error.place, str(error)), error.line)) from None
    if document.root is None:  # more likely a failed export than a wish to change nothing
        raise InvalidInput(printable(f"{name} is empty: it has none of {', '.join(ApplyFile.model_fields)}."))
    found = list(_ambiguities(document))
    try:
        result = ApplyFile.model_validate(document.root)
    except ValidationError as error:
        found += faults(error)
    if not found:
        return result
    found.sort(key=lambda fault: document.line_of(fault.place) or 0)
    lines = [_describe(name, document, fault, document.line_of(fault.place)) for fault in found[:_MOST_FAULTS_SHOWN]]
    raise refusal(lines, len(found))


def refusal(lines: Sequence[str], count: int) -> InvalidInput:
    """The first few of `count` faults, one on each line."""
    shown = lines[:_MOST_FAULTS_SHOWN]
    rest = [f"And {count - len(shown):,} more."] if count > len(shown) else []
    return InvalidInput("\n".join([*shown, *rest]))


def _ambiguities(document: Document) -> Iterator[Fault]:
    """What the models would take, but the author may have meant otherwise."""
    for section in ApplyFile.model_fields:
        if isinstance(document.root, dict) and document.root.get(section, ...) is None:
            fill = "a time such as 30d" if section == "retention" else "[] for an empty list or {} for an empty mapping"
            yield Fault((section,), f"{SUBJECT} has nothing under it. Write {fill}, or leave it out.")
    for place, text in document.bare_dates:
        if "args" in place[2:-1]:
            yield Fault(
                place, f'{SUBJECT} is an unquoted date, and arguments are JSON, which has none. Write "{text}".'
            )


def _describe(name: str, document: Document, fault: Fault, line: int | None) -> str:
    where = [name, f"line {line}"] if line else [name]
    place = fault.place
    if place[:2] in _NESTED_SECTIONS and len(place) > 2:
        place = (f"{place[0]}.{place[1]}", *place[2:])
    if entry := _entry(document.root, place):
        where.append(entry)
    sentence = Fault(place, fault.cause).sentence(skip=2 if entry else 0, whole="the entry" if entry else "the file")
    if sentence.endswith(("must be text, not int.", "must be text, not float.", "must be text, not bool.")):
        sentence += " Put it in quotes."
    return printable(f"{', '.join(where)}: {sentence}")


def _entry(root: Any, place: Place) -> str | None:
    """An entry is known by its key or its id, or else by its position."""
    if len(place) < 2 or not isinstance(root, dict):
        return None
    section, key = place[:2]
    if isinstance(key, str):
        return f"{section!s:.60} entry {key!r:.80}"
    entries = root.get(section)
    entry = entries[key] if isinstance(entries, list) and key < len(entries) else None
    if isinstance(entry, dict) and isinstance(entry.get("id"), str) and entry["id"]:
        return f"{section!s:.60} entry {entry['id']!r:.80}"
    return f"{section!s:.60} entry {key + 1}"
