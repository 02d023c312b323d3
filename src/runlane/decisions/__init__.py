"""Typed judgments with probabilities: questions, the pipeline that answers them, and its providers.

Importing this package loads no HTTP client and no model. A provider is imported when a point first needs it.
"""

from runlane.decisions.decider import Decider
from runlane.decisions.decision import Ask, Decision, Scope
from runlane.decisions.judge import Criterion, Judgement, Verdict
from runlane.decisions.provider import Abstention, Answer, Provider, ProviderError, Reply, Request
from runlane.decisions.providers.rules import register_rule
from runlane.decisions.questions import Choice, Noul, Score
from runlane.decisions.stores import MemorySink, StaticPolicies

__all__ = [
    "Abstention",
    "Answer",
    "Ask",
    "Choice",
    "Criterion",
    "Decider",
    "Decision",
    "Judgement",
    "MemorySink",
    "Noul",
    "Provider",
    "ProviderError",
    "Reply",
    "Request",
    "Scope",
    "Score",
    "StaticPolicies",
    "Verdict",
    "register_rule",
]
