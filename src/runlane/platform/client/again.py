"""Runs a task that has ended again, as a new one."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from runlane.ledger.access import Forbidden, Scope, allow
from runlane.ledger.audit_log.writing import Subject
from runlane.ledger.ops import BEHIND_MIGRATIONS, Op, Query, Row, select, together
from runlane.ledger.reading import tasks as task_reads
from runlane.platform.client import tasks
from runlane.relay import payloads
from runlane.schemas import checks, enqueuing
from runlane.schemas.errors import Conflict, InvalidInput, suggestion
from runlane.schemas.ids import new_id
from runlane.schemas.options import Budget, NewTask
from runlane.schemas.records import Task, task_id
from runlane.schemas.roles import Role
from runlane.schemas.values import to_json
from runlane.schemas.values.packing import Received

_ORIGIN = "rerun-of:"
_STORED = f"""
SELECT t.args::text, t.arg_types, t.hold_on_failure, t.slot_facts, t.goal_id, b.granted, b.asks,
    t.slot_facts #>> '{{policy,args_env}}' <> '{{}}' AS reads_environment, runlane.why_not_over(t) AS refusal
{BEHIND_MIGRATIONS}, runlane.task_row t LEFT JOIN runlane.budget b ON b.task_id = t.id WHERE t.id = %(id)s
"""
_WRITE = Query("SELECT pg_current_xact_id()::text")  # the audit log passes over a transaction that has only read


@allow(Role.SERVICE, "task", only=tasks.CREATOR)
def rerun(
    self: Scope,
    /,
    id: str,
    args: Mapping[str, Any] | None = None,
    *,
    without: Sequence[str] = (),
    key: str | None = None,
) -> Op[Task]:
    """Enqueues a new task like one that has ended. It shares no step with that, so its effects happen again.

    It has the same arguments, except for those in `args` and those named in `without`.
    """
    if not isinstance(args, Mapping | None):
        raise InvalidInput(f"args must map the parameters to change to their values, not be a {type(args).__name__}.")
    old = yield from task_reads.task(task_id(id))
    stored = next(iter((yield from select(_STORED, id=old.id))), None)
    if stored is None or stored["refusal"]:
        raise Conflict(stored["refusal"] if stored else f"Task {old.id} has not ended.")
    if old.deleted_at or stored["goal_id"]:
        why = "was deleted" if old.deleted_at else f"serves the goal {stored['goal_id']}, which starts its own tasks"
        raise Conflict(f"Task {old.id} {why}, so it cannot run again.")
    if self.account and stored["reads_environment"] and (args or without):
        raise Forbidden(f"Task {old.id} has its schedule's args_env, so only a Python client may change its arguments.")
    store = payloads.configured()
    text = yield from store.fetch(stored["args"])
    before, changes = Received.of(text, stored["arg_types"]), dict(args or {})
    for name in (gone := checks.names(without, "without")):
        if name not in before.usual:
            raise InvalidInput(f"Task {old.id} has no argument {name!r}.{suggestion(name, before.usual)}")
    names = before.types.get("names", {})  # a model's field may be stored under its alias
    kept = {it: value for it, value in json.loads(text).items() if not {it, names.get(it)} & {*gone, *changes}}
    new = _like(old, stored, kept | changes, key)

    def write() -> Op[Task]:
        row = tasks.row_of(self, new, new_id(), store.limit)
        after = Received.of(row["args"], row.get("arg_types"))
        if before.types:  # middleware may have changed more
            row["arg_types"] = _types(before, after, {it for it in kept if after.usual.get(it) == before.usual[it]})
        row |= {"slot_facts": stored["slot_facts"], "tags": [*row.get("tags", ()), _ORIGIN + old.id]}
        made = yield from tasks.insert(self, [row], store, None)
        if not made.winners:
            yield from self.audited("task.rerun", [Subject(old.id, old.tenant, row["id"])], together([_WRITE]))
        task = yield from tasks.get(self, made.winners.get(row["id"]) or row["id"])
        return (yield from self.visible(task))  # the key may be another's

    return (yield from enqueuing.around(self.enqueue_hooks, (new,), write))


def _like(old: Task, stored: Row, args: Row, key: str | None) -> NewTask:
    limits: Row = {measure: Decimal(limit) for measure, limit in (stored["granted"] or {}).items()}
    budget = None if stored["granted"] is None else Budget(**limits, on_exhausted="ask" if stored["asks"] else "fail")
    return NewTask(
        old.name,
        args,
        tenant=old.tenant,
        session=old.session,
        key=key,
        queue=old.queue,
        priority=old.priority,
        budget=budget,
        on_failure="hold" if stored["hold_on_failure"] else "continue",
        created_by=old.created_by,
        tags=[tag for tag in old.tags if not tag.startswith(_ORIGIN)],
    )


def _types(before: Received, after: Received, kept: set[str]) -> str:
    """What restores the kept arguments as they were sent, though their classes may not be loaded here."""
    members = after.members(()) | {name: it for name, it in before.members(()).items() if name in kept}
    shapes, patches = ({name: it.types[part] for name, it in members.items()} for part in ("shape", "patch"))
    old_enums, new_enums = (it.types.get("enums", {}) for it in (before, after))
    return to_json(
        {
            "shape": ["dict", ["all", None], ["by", list(shapes.items())]],
            "patch": ["in", patches],
            "enums": {kind: old_enums.get(kind, {}) | new_enums.get(kind, {}) for kind in old_enums | new_enums},
            "names": {stored: name for stored, name in before.types.get("names", {}).items() if stored in kept},
            "optional": [name for name in before.types.get("optional", ()) if name in kept],
        }
    )
