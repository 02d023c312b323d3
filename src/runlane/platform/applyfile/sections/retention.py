"""The `retention` setting, and the `retention_rules` that make exceptions to it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, PlainValidator, model_validator

from runlane.ledger.ops import Op
from runlane.ledger.retention import retention
from runlane.ledger.sections import Entry, Kind, Mention, Planned, Sources
from runlane.schemas import durations
from runlane.schemas.fields import Name
from runlane.schemas.operations import Change
from runlane.schemas.spec import SUBJECT, InvalidAt, Spec, refuse

Window = timedelta | Literal["forever"]
_KINDS: tuple[Kind, Kind] = ("tenant", "task")


def _window(value: object) -> Window:
    """A bare number is refused: elsewhere it is seconds, and whoever writes 30 here means days."""
    if isinstance(value, str) and "".join(value.lower().split()) == "forever":
        return "forever"
    if not isinstance(value, str) or not value.strip()[:1].isdigit() or not value.strip()[-1].isalpha():
        refuse(f"must be a time with its unit, such as 30d, or forever, not {value!r:.60}")
    length = durations.duration(value, SUBJECT)
    if length < timedelta(seconds=1):
        refuse("must be at least 1s. To delete nothing, write forever")
    return length


_Window = Annotated[Window, PlainValidator(_window, json_schema_input_type=str)]


class RetentionRule(Spec):
    tenant: Name | None = None
    task: Name | None = None
    keep: _Window

    @model_validator(mode="after")
    def _is_for_something(self) -> Self:
        if self.tenant is None and self.task is None:
            raise InvalidAt("A rule needs a tenant, a task or both. For everything else, set `retention`.")
        return self


def _listed(value: object) -> object:
    return value if isinstance(value, list) else refuse("must be a list, as in [{tenant: acme, keep: 7d}]")


def _distinct(rules: Sequence[RetentionRule]) -> Sequence[RetentionRule]:
    seen: dict[object, int] = {}
    for index, rule in enumerate(rules):
        if seen.setdefault((rule.tenant, rule.task), index) != index:
            raise InvalidAt("An earlier rule is for the same tenant and task.", index)
    return rules


class Sections(Spec):
    retention: _Window | None = None
    retention_rules: Annotated[Sequence[RetentionRule], BeforeValidator(_listed), AfterValidator(_distinct)] | None = (
        None
    )
    """One setting, which replaces all that are stored, since rules only make sense together."""


def plan(file: Sections, sources: Sources) -> Op[Planned]:
    if file.retention is None and file.retention_rules is None:
        return Planned()
    old = yield from retention.windows()
    given = {retention.ALL: file.retention} if file.retention else {}
    given |= {(it.tenant or "", it.task or ""): it.keep for it in file.retention_rules or ()}
    new = {key: it for key, it in old.items() if key == retention.ALL or file.retention_rules is None}
    new |= {key: None if it == "forever" else it for key, it in given.items()}
    changes = [_change(key, old, new) for key in (*given, *sorted(old.keys() - new.keys()))]
    mentions = [
        Mention(Entry(change.section, change.id), kind, name)
        for key, change in zip(given, changes, strict=False)
        for kind, name in zip(_KINDS, key, strict=True)
        if name
    ]
    setting = retention.set_windows(new, sets_usual=bool(file.retention), sets_rules=file.retention_rules is not None)
    return Planned(changes, [setting] if new != old else [], mentions=mentions)


def _change(key: tuple[str, str], old: retention.Windows, new: retention.Windows) -> Change:
    was, becomes = (
        next(it[k] for k in (key, (key[0], ""), ("", key[1]), retention.ALL) if k in it) for it in (old, new)
    )
    shown = _written(becomes)
    names = ", ".join(f"{kind} {name}" for kind, name in zip(_KINDS, key, strict=True) if name)
    section, id, field = ("retention_rules", names, "keep") if names else ("retention", shown, "retention")
    if key in old and key in new and was == becomes:
        return Change(section=section, id=id, action="unchanged")
    shorter = becomes is not None and (was is None or becomes < was)
    return Change(
        section=section,
        id=id,
        action="create" if key not in old else "update" if key in new else "remove",
        differences={field: (_written(was), shown)},
        note=f"Finished work and its records will be deleted for good once {shown} old." if shorter else None,
    )


def _written(window: timedelta | None) -> str:
    if window is None:
        return "forever"
    return durations.written(window) if window % timedelta(days=1) else f"{window.days}d"
