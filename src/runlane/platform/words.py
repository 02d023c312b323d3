"""Phrases that the command line, the console and `why` share."""

from runlane.schemas.decisions import StoredDecision
from runlane.schemas.slots import StoredSchedule


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def trigger_of(schedule: StoredSchedule) -> str:
    """Such as `every 15m`. It does not parse the definition, which may be what is broken."""
    entry = schedule.definition
    return next((f"{key} {entry[key]}" for key in ("cron", "every", "at") if key in entry), "unreadable")


def question_of(decision: StoredDecision) -> str:
    """Its point, and the question's name too if the point asks several."""
    return decision.point if decision.question == decision.point else f"{decision.point}/{decision.question}"
