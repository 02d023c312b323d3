"""One entry of the `tenants` section."""

from runlane.schemas.fields import Count, Rate
from runlane.schemas.limits import BudgetLimits
from runlane.schemas.options import OnFailure
from runlane.schemas.spec import Spec


class TenantPolicy(Spec):
    """A tenant's limits. None is no limit."""

    enqueues_per_second: Rate | None = None
    session_enqueues_per_second: Rate | None = None
    max_backlog: Count | None = None
    max_running: Count | None = None
    pause_after_failures: Count | None = None
    on_failure: OnFailure | None = None
    session_budget: BudgetLimits | None = None
