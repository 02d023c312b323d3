"""The `notify` section."""

from runlane.ledger.ops import Op, Query
from runlane.notifications import queries as notices
from runlane.notifications.models import NotifyRule
from runlane.platform.apply.entries import after, changes_to
from runlane.schemas.changes import Change


def plan(entries: list[NotifyRule], prune: bool) -> Op[tuple[list[Change], list[Query]]]:
    found = yield from notices.rules()
    rules = {rule.id: rule for rule in entries}
    wanted = {id: rule.model_dump(mode="json", exclude_none=True) for id, rule in rules.items()}
    changes = [
        change.model_copy(update={"note": _needs(rules[change.id])}) if change.action == "create" else change
        for change in changes_to("notify", found, after(found, wanted, prune), wanted)
    ]
    rows = [
        {"id": id, "definition": wanted[id], "after_seconds": rule.after and rule.after.total_seconds()}
        for id, rule in rules.items()
        if found.get(id) != wanted[id]
    ]
    removed = [change.id for change in changes if change.action == "remove"]
    return changes, [notices.set_rules(rows, removed)] if rows or removed else []


def _needs(rule: NotifyRule) -> str | None:
    variables = [name for name in (rule.url_env, rule.secret_env) if name]
    return f"Workers need {' and '.join(variables)} in their environment." if variables else None
