"""Durable task orchestration for agent jobs, on one PostgreSQL ledger.

The public API is what is exported here, and by `runlane.agents`, `runlane.decisions`, `runlane.goals`,
`runlane.routing` and `runlane.testing`. All else is internal.
"""

from runlane.goals.models import Goal
from runlane.goals.plans import Plan, Step
from runlane.platform.app import App
from runlane.platform.client import AsyncClient, Client
from runlane.platform.context import Context, SyncContext
from runlane.routing.receipts import Receipt
from runlane.schemas.children import ChildOutcome
from runlane.schemas.errors import (
    BudgetExceeded,
    ChildFailed,
    Conflict,
    InvalidInput,
    NotFound,
    NotPerformed,
    Permanent,
    RateLimited,
    RunlaneError,
    Unavailable,
)
from runlane.schemas.options import BoundTask, Budget, NewTask, Retry
from runlane.schemas.records import Approval, Run, Task, TypedTask
from runlane.schemas.reviews import ReviewQuestion
from runlane.schemas.states import State
from runlane.workers.declared import effect, step
from runlane.workers.middleware import Middleware, Proceed, RunCall, StepCall
from runlane.workers.steps import Happened, reconcile

__all__ = [
    "App",
    "Approval",
    "AsyncClient",
    "BoundTask",
    "Budget",
    "BudgetExceeded",
    "ChildFailed",
    "ChildOutcome",
    "Client",
    "Conflict",
    "Context",
    "Goal",
    "Happened",
    "InvalidInput",
    "Middleware",
    "NewTask",
    "NotFound",
    "NotPerformed",
    "Permanent",
    "Plan",
    "Proceed",
    "RateLimited",
    "Receipt",
    "Retry",
    "ReviewQuestion",
    "Run",
    "RunCall",
    "RunlaneError",
    "State",
    "Step",
    "StepCall",
    "SyncContext",
    "Task",
    "TypedTask",
    "Unavailable",
    "effect",
    "reconcile",
    "step",
]
