"""What a policy makes of a finding: calibration, the threshold, the failure semantics, then the override. No I/O."""

from dataclasses import dataclass
from typing import Any

from runlane.decisions import thresholds
from runlane.decisions.calls import Finding
from runlane.decisions.decision import Ask, Decision
from runlane.decisions.models import Fallback, Mode, Reason, Risk, Source, Status, Value
from runlane.decisions.policies import Policy
from runlane.decisions.questions import Noul, Score
from runlane.schemas.errors import InvalidInput
from runlane.schemas.redaction import redact


@dataclass(frozen=True)
class Terms:
    """A policy as it applies to one question at one risk."""

    threshold: float
    temperature: float | None
    safe: Value | None
    override: Value | None
    on_error: Fallback
    on_unsure: Fallback


def terms_for(policy: Policy, name: str, ask: Ask, risk: Risk | None, on_unsure: Fallback | None) -> Terms:
    """Raises `InvalidInput` if the policy does not fit the question, which `apply` sees only if `type` is declared."""
    own, question, place = policy.for_question(name), ask.question, f"decisions.points.{policy.name}"

    def checked(field: str, given: Value | None) -> Value | None:
        if given is None:
            return None
        if (answer := question.answer(given)) is None:
            raise InvalidInput(f"{place}.{field} is {given!r}, which is not one of: {', '.join(question.keys)}.")
        return not answer if ask.inverted else answer

    if own.type not in (None, question.type):
        raise InvalidInput(f"{place}.type is {own.type}, but the question is a {question.type}.")
    on_error = policy.on_error or Fallback.CLOSED
    on_unsure = on_unsure or policy.on_unsure or on_error
    safe = own.safe_answer_for(risk)
    safe = checked("safe_answer", False if safe is None and isinstance(question, Noul) else safe)
    if safe is None and Fallback.CLOSED in (on_error, on_unsure):
        raise InvalidInput(f"{place}.safe_answer is required, since the point fails closed on a {question.type}.")
    override = checked("override", own.override_for(risk))
    return Terms(own.threshold_for(len(question.keys)), own.temperature, safe, override, on_error, on_unsure)


def like_baseline(ask: Ask, value: Value | None) -> Any:
    """A caller who names a Score's baseline by its level's text gets text back."""
    if isinstance(ask.question, Score) and isinstance(ask.baseline, str) and isinstance(value, int):
        return ask.question.levels[value]
    return value


def rule(ask: Ask, terms: Terms, finding: Finding) -> tuple[Decision, Fallback | None]:
    """The decision in enforce, and the failure semantics that it took, if any."""
    question = ask.question
    made = Decision(ask.baseline, finding.status, Source.BASELINE, Mode.ENFORCE, finding.reason, finding.detail)
    made.threshold = terms.threshold
    fallback: Fallback | None = terms.on_error

    if answer := finding.answer:
        made.probabilities = probabilities = thresholds.calibrated(answer.probabilities, terms.temperature)
        made.suggestion = question.answers[answer.choice or thresholds.likeliest(probabilities)]
        if isinstance(question, Score):
            expected = answer.score
            if expected is None or terms.temperature not in (None, 1):
                expected = sum(level * p for level, p in enumerate(probabilities.values()))
            made.score = expected / (len(probabilities) - 1)
        if thresholds.is_sure(question.type, probabilities, terms.threshold):
            made.status, made.source, fallback = Status.DECIDED, Source.PROVIDER, None
            made.value = like_baseline(ask, made.suggestion)
        else:
            made.status, made.reason, fallback = Status.INCONCLUSIVE, Reason.LOW_CONFIDENCE, terms.on_unsure

    if terms.override is not None:
        made.value, made.source = like_baseline(ask, terms.override), Source.OVERRIDE
        return made, None
    if made.reason == Reason.LOW_CONFIDENCE and ask.if_unsure is not None:
        made.value, made.source = ask.if_unsure, Source.SAFE_ANSWER
        return made, Fallback.CLOSED
    if fallback in (Fallback.CLOSED, Fallback.REVIEW):
        made.value, made.source = like_baseline(ask, terms.safe), Source.SAFE_ANSWER
    if fallback == Fallback.REVIEW:
        made.action, made.if_approved = "review", not terms.safe if isinstance(question, Noul) else ask.baseline
        made.asks = redact(question.text)
    elif fallback == Fallback.FLAG:
        made.action = "flag"
    return made, fallback
