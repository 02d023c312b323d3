"""What runs ask of goals, and share with the clients.

`caller` says who acts, as `runlane.goal_caller_fault` reads it.
"""

from collections.abc import Sequence
from typing import Any

from runlane.goals.models import Goal, Requirement, Snapshot, Version
from runlane.ledger.ops import Op, Query, Row, call
from runlane.schemas.errors import NotFound
from runlane.schemas.runs import NO_FENCE, Claim
from runlane.schemas.values import to_json

_GOAL = "SELECT * FROM runlane.goal WHERE id = %(id)s"
_CONTENT = "SELECT content FROM runlane.goal_version WHERE goal_id = %(id)s AND id = %(version)s"


def as_run(claim: Claim) -> str:
    """Whatever is done in a run's name may raise `Fenced`."""
    return to_json({"task": claim.task_id, "fence": claim.fence})


def goal(goal_id: str) -> Op[Goal]:
    rows = yield Query(_GOAL, {"id": goal_id})
    if not rows:
        raise NotFound(f"There is no goal {goal_id}.")
    return Goal.model_validate(rows[0])


def content(goal_id: str, version_id: str) -> Op[str]:
    rows = yield Query(_CONTENT, {"id": goal_id, "version": version_id})
    if not rows:
        raise NotFound(f"Goal {goal_id} has no version {version_id}.")
    return str(rows[0]["content"])


def snapshot(goal_id: str, caller: str) -> Op[Snapshot]:
    return Snapshot.model_validate((yield from call("goal_snapshot", wanted=goal_id, caller=caller)))


def publish(goal_id: str, caller: str, version_id: str, slot: str, expected: int, text: str) -> Op[Version]:
    reply = yield from call(
        "publish_version",
        wanted=goal_id,
        caller=caller,
        version_id=version_id,
        to_slot=slot,
        expected=expected,
        body=text,
    )
    return Version.model_validate(reply)


def check(goal_id: str, caller: str, key: str) -> Op[Requirement]:
    return Requirement.model_validate((yield from call("check_requirement", wanted=goal_id, caller=caller, of_key=key)))


def enter(claim: Claim) -> Op[Row]:
    if claim.fence == NO_FENCE:
        return call("briefing", wanted=claim.goal_id, entering=claim.task_id)
    return _for_run("enter_goal", claim)


def tell(claim: Claim, **notes: object) -> Op[None]:
    yield from call("tell_goal", of_task=claim.task_id, run=claim.fence, notes=to_json(notes))


def mark(claim: Claim, criterion: str, passed: bool, evidence: str) -> Op[None]:
    yield from _for_run("mark_criterion", claim, of_criterion=criterion, met=passed, proof=evidence)


def count_call(claim: Claim, name: str, occurrence: int) -> Op[str | None]:
    """None if it was counted, else why the call may not be made."""
    return _for_run("count_goal_call", claim, of_name=name, number=occurrence)


def standing(claim: Claim) -> Op[Row | None]:
    return _for_run("goal_standing", claim)


def load_plan(claim: Claim) -> Op[tuple[Goal, dict[str, Row]]]:
    """The goal, and how each of its steps' and planners' tasks ended, if it has."""
    reply = yield from _for_run("load_plan", claim)
    return Goal.model_validate(reply["goal"]), reply["ended"]


def store_plan(claim: Claim, tree: str, starts: Sequence[Row], cancels: Sequence[str]) -> Op[None]:
    yield from _for_run("store_plan", claim, tree=tree, starts=to_json(starts), cancels=list(cancels))


def _for_run(routine: str, claim: Claim, **arguments: object) -> Op[Any]:
    return call(routine, wanted=claim.goal_id, caller=as_run(claim), **arguments)
