"""The `tenants` section."""

from typing import Any

from runlane.ledger import interventions
from runlane.ledger.ops import Op, Query
from runlane.schemas.changes import Change, differences
from runlane.schemas.tenants import TenantPolicy


def plan(entries: dict[str, TenantPolicy], prune: bool) -> Op[tuple[list[Change], list[Query]]]:
    found = yield from interventions.tenant_policies()
    wanted = {tenant: policy.model_dump(mode="json", exclude_none=True) for tenant, policy in entries.items()}
    changes = [_change(tenant, found.get(tenant), policy) for tenant, policy in wanted.items()]
    if prune:
        changes += [Change(section="tenants", id=id, action="remove") for id in sorted(found.keys() - wanted.keys())]
    if all(change.action == "unchanged" for change in changes):
        return changes, []
    return changes, [interventions.set_tenant_policies(wanted, prune=prune)]


def _change(tenant: str, old: dict[str, Any] | None, new: dict[str, Any]) -> Change:
    if old is None:
        return Change(section="tenants", id=tenant, action="create")
    differing = {key: pair for key, pair in differences(old, new).items() if pair[0] != pair[1]}  # 200 is 200.0
    return Change(section="tenants", id=tenant, action="update" if differing else "unchanged", differences=differing)
