"""What people and other services do to tasks, approvals, sessions and tenants."""

from collections.abc import Mapping
from typing import Any

from runlane.ledger.connections.errors import StillStopping
from runlane.ledger.ops import Op, Pause, Query, call, invocation
from runlane.schemas.ids import keyed_id, new_id
from runlane.schemas.values import to_json

_STOPPING_POLLS = 50
_TENANT_POLICIES = "SELECT tenant, jsonb_strip_nulls(to_jsonb(p) - 'tenant') AS policy FROM runlane.tenant_policy p"


def cancel(task_id: str, *, clean_up: bool = True) -> Op[None]:
    yield from call("cancel", wanted=task_id, clean_up=clean_up)


def retry(task_id: str, from_step: str | None = None, *, repeat_effects: bool = False) -> Op[None]:
    yield from once_stopped(
        "retry", wanted=task_id, request=new_id(), from_step=from_step, repeat_effects=repeat_effects
    )


def expedite(task_id: str) -> Op[None]:
    yield from call("expedite", wanted=task_id, request=new_id())


def signal(task_id: str, name: str, value: str, key: str | None = None, types: str | None = None) -> Op[None]:
    signal_id = new_id() if key is None else keyed_id(key)
    yield from call("send_signal", signal_id=signal_id, of_task=task_id, of_name=name, sent=value, sent_types=types)


def answer(approval_id: str, *, approves: bool, by: str, note: str | None) -> Op[None]:
    yield from call("answer_approval", wanted=approval_id, person=by, approves=approves, remark=note)


def pause(tenant: str, session: str) -> Op[None]:
    yield from call("pause_session", of_tenant=tenant, session_name=session, reason="it was paused by hand")


def resume(tenant: str, session: str) -> Op[None]:
    yield from call("resume_session", of_tenant=tenant, session_name=session)


def tenant_policies() -> Op[dict[str, dict[str, Any]]]:
    return {row["tenant"]: row["policy"] for row in (yield Query(_TENANT_POLICIES))}


def set_tenant_policies(policies: Mapping[str, Mapping[str, object]], *, prune: bool) -> Query:
    """A statement, so that `apply` can store it together with the file's other sections."""
    rows = [{**policy, "tenant": tenant} for tenant, policy in policies.items()]
    return invocation("set_tenant_policies", policies=to_json(rows), prune=prune)


def once_stopped(routine: str, **arguments: object) -> Op[Any]:
    """A cancelled run settles within about a second, so waiting spares the caller a loop."""
    for _ in range(_STOPPING_POLLS):
        try:
            return (yield from call(routine, **arguments))
        except StillStopping:
            yield Pause(0.1)
    return (yield from call(routine, **arguments))
