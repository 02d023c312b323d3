"""Durable task orchestration for agent jobs, on one PostgreSQL ledger.

The public API is what is exported here, and by `runlane.accounts`, `runlane.agents`, `runlane.decisions`,
`runlane.goals`, `runlane.routing` and `runlane.testing`. All else is internal.

Each name is imported on first use, so that a program loads only what it needs. `__init__.pyi` lists them for editors.
"""

from importlib import import_module

_EXPORTS = {
    "decisions.timeline": "Timeline",
    "goals.models": "Goal",
    "goals.plans": "Plan Step",
    "platform.app": "App Register",
    "platform.client": "AsyncClient Client",
    "platform.context": "Context SyncContext",
    "routing.receipts": "Receipt",
    "schemas.changes": "Change",
    "schemas.children": "ChildOutcome",
    "schemas.errors": (
        "BudgetExceeded ChildFailed Conflict InvalidInput NotFound NotPerformed Permanent RateLimited "
        "RunlaneError Unavailable"
    ),
    "schemas.operations": "BulkResult Reason Refusal Why",
    "schemas.options": "BoundTask Budget NewTask Retry",
    "schemas.records": (
        "Answer Approval Artifact Finding Review Run Session Signal StepRecord Task TypedTask Undo Usage"
    ),
    "schemas.reviews": "ReviewQuestion UnmetCall",
    "schemas.roles": "Role",
    "schemas.slots": "Backfill Slot StoredSchedule",
    "schemas.states": "State",
    "workers.declared": "effect step",
    "workers.middleware": "Middleware Proceed RunCall StepCall",
    "workers.records": "Child",
    "workers.steps": "Happened reconcile",
    "workers.waits": "Verdict",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name in ("agents", "decisions", "goals", "routing"):
        return import_module(f"{__name__}.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
