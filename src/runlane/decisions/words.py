"""Phrases that the command line and the console share."""

from runlane.decisions.models import StoredDecision


def question_of(decision: StoredDecision) -> str:
    """Its point, and the question's name too if the point asks several."""
    return decision.point if decision.question == decision.point else f"{decision.point}/{decision.question}"
