"""The `notify` section."""

from runlane.ledger import notices
from runlane.ledger.ops import Op, Query
from runlane.schemas.changes import Change, differences
from runlane.schemas.notify import NotifyRule


def plan(entries: list[NotifyRule], prune: bool) -> Op[tuple[list[Change], list[Query]]]:
    found = yield from notices.rules()
    changes, rows = [], []
    for rule in entries:
        wanted, old = rule.model_dump(mode="json", exclude_none=True), found.pop(rule.id, None)
        if old == wanted:
            changes.append(Change(section="notify", id=rule.id, action="unchanged"))
            continue
        rows.append({"id": rule.id, "definition": wanted, "after_seconds": rule.after and rule.after.total_seconds()})
        if old is None:
            changes.append(Change(section="notify", id=rule.id, action="create", note=_needs(rule)))
        else:
            changes.append(Change(section="notify", id=rule.id, action="update", differences=differences(old, wanted)))
    removed = sorted(found) if prune else []
    changes += [Change(section="notify", id=id, action="remove") for id in removed]
    return changes, [notices.set_rules(rows, removed)] if rows or removed else []


def _needs(rule: NotifyRule) -> str | None:
    variables = [name for name in (rule.url_env, rule.secret_env) if name]
    return f"Workers need {' and '.join(variables)} in their environment." if variables else None
