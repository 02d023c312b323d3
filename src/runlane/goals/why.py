"""The goal that a task serves. A goal has its first turn's id, so this is also the answer for a goal."""

from collections.abc import Iterator

from runlane.ledger.ops import Row
from runlane.platform.why.cause import Cause, sentence
from runlane.schemas.shell import command

_ROLES = {"turn": "turn {}", "evaluation": "the evaluation of turn {}", "step": "a step", "planner": "the planner"}


def standing(facts: Row) -> Iterator[Cause]:
    if not (goal := facts["goal"]):
        return
    role = _ROLES.get(goal["role"], "a child task").format(goal["turn"])
    text = f"It is {role} of goal {goal['id']}, which is {goal['status']}."
    if goal["reason"]:
        text += f" {sentence(goal['reason'])}"
    if goal["status"] == "paused":
        yield Cause("goal_paused", text, [command("goals resume", goal["id"])])
        return
    if facts["state"] == "scheduled" and goal["role"] == "turn" and goal["turn"] > 1:
        text += " It waits out the goal's cooldown, or a deferral."
    successor = goal["current_task"] if facts["ended_at"] and facts["id"] == goal["id"] else None
    yield Cause("goal", text, [command("goals show", goal["id"])], blocker=successor)


def waits_for_steps(facts: Row) -> Cause:
    steps = facts["goal"]["steps"]
    text = f"Its plan waits for a step to end. Unfinished: {steps['count']:,}."
    return Cause("steps", text, blocker=steps["example"])
