"""Work that takes many turns, and ends on evidence: continuation, acceptance, plans and the meta-reasoner."""

from runlane.goals.failures import Drifted, Infeasible
from runlane.goals.models import (
    Adaptation,
    Criterion,
    Critique,
    Event,
    Failure,
    PlanNode,
    Requirement,
    Snapshot,
    Version,
)
from runlane.goals.plans import Plan, Step
from runlane.goals.reasoning import register_reasoner, register_strategy
from runlane.goals.turn import CurrentGoal, SyncGoal, current_goal

__all__ = [
    "Adaptation",
    "Criterion",
    "Critique",
    "CurrentGoal",
    "Drifted",
    "Event",
    "Failure",
    "Infeasible",
    "Plan",
    "PlanNode",
    "Requirement",
    "Snapshot",
    "Step",
    "SyncGoal",
    "Version",
    "current_goal",
    "register_reasoner",
    "register_strategy",
]
