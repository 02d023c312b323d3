"""A budget as it is declared, for a schedule's tasks or a tenant's sessions."""

from runlane.schemas.fields import Amount, Quantity
from runlane.schemas.spec import Spec


class BudgetLimits(Spec):
    """None is no limit, and 0 allows nothing."""

    tokens: Quantity | None = None
    tool_calls: Quantity | None = None
    cost: Amount | None = None
