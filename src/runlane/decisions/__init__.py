"""Typed judgments with probabilities: the questions, their answers, and what a provider of your own needs.

Importing this package loads no HTTP client and no model. Its submodules are internal.
"""

from runlane.decisions.decision import Ask, Decision
from runlane.decisions.judge import Criterion, Judgement
from runlane.decisions.provider import Abstention, Answer, ProviderError, Reply, Request
from runlane.decisions.questions import Choice, Noul, Score
from runlane.decisions.seams import register_seam

__all__ = [
    "Abstention",
    "Answer",
    "Ask",
    "Choice",
    "Criterion",
    "Decision",
    "Judgement",
    "Noul",
    "ProviderError",
    "Reply",
    "Request",
    "Score",
    "register_seam",
]
