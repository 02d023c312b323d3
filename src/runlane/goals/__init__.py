"""Work that takes many turns, and ends on evidence: continuation, acceptance, plans and the meta-reasoner."""

from runlane.goals.failures import Drifted, Infeasible
from runlane.goals.models import Critique
from runlane.goals.plans import Plan, Step
from runlane.goals.reasoning import register_reasoner, register_strategy
from runlane.goals.turn import current_goal

__all__ = [
    "Critique",
    "Drifted",
    "Infeasible",
    "Plan",
    "Step",
    "current_goal",
    "register_reasoner",
    "register_strategy",
]
