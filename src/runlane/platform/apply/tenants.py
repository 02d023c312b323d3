"""The `tenants` section."""

from runlane.ledger.ops import Op, Query
from runlane.ledger.tasks import interventions
from runlane.platform.apply.entries import after, changes_to
from runlane.schemas.changes import Change
from runlane.schemas.tenants import TenantPolicy


def plan(entries: dict[str, TenantPolicy], prune: bool) -> Op[tuple[list[Change], list[Query]]]:
    found = yield from interventions.tenant_policies()
    wanted = {tenant: policy.model_dump(mode="json", exclude_none=True) for tenant, policy in entries.items()}
    changes = changes_to("tenants", found, after(found, wanted, prune), wanted)
    if all(change.action == "unchanged" for change in changes):
        return changes, []
    return changes, [interventions.set_tenant_policies(wanted, prune=prune)]
