"""Reads and writes goals. `caller` says who acts, as `runlane.goal_caller_fault` reads it."""

from collections.abc import Mapping, Sequence
from typing import Any

from runlane.goals.models import Event, Goal, Requirement, Snapshot, Version
from runlane.ledger.ops import Op, Query, Row, call
from runlane.schemas.errors import NotFound
from runlane.schemas.ids import new_id
from runlane.schemas.runs import NO_FENCE, Claim
from runlane.schemas.values import to_json

_GOAL = "SELECT * FROM runlane.goal WHERE id = %(id)s"
_GOALS = "SELECT * FROM runlane.goal WHERE {} ORDER BY id DESC LIMIT %(limit)s"
_FILTERS = {"status": "status = %(status)s", "tenant": "tenant = %(tenant)s", "before": "id < %(before)s"}
_EVENTS = """
SELECT * FROM runlane.goal_event WHERE goal_id = %(id)s AND position < %(before)s ORDER BY position DESC LIMIT %(limit)s
"""
_CONTENT = "SELECT content FROM runlane.goal_version WHERE goal_id = %(id)s AND id = %(version)s"


def as_account(name: str | None, *, admin: bool = False) -> str:
    """None is whoever holds the database's own credentials."""
    return to_json({"account": name, "admin": True} if admin else {"account": name})


def as_run(claim: Claim) -> str:
    """Whatever is done in a run's name may raise `Fenced`."""
    return to_json({"task": claim.task_id, "fence": claim.fence})


def create(first_turn: Row, terms: Row) -> Op[str]:
    return str((yield from call("create_goal", first_turn=to_json(first_turn), terms=to_json(terms))))


def goal(goal_id: str) -> Op[Goal]:
    rows = yield Query(_GOAL, {"id": goal_id})
    if not rows:
        raise NotFound(f"There is no goal {goal_id}.")
    return Goal.model_validate(rows[0])


def goals(filters: Mapping[str, str], limit: int) -> Op[list[Goal]]:
    conditions = " AND ".join(["true", *(_FILTERS[name] for name in filters)])
    return list(map(Goal.model_validate, (yield Query(_GOALS.format(conditions), {**filters, "limit": limit}))))


def events(goal_id: str, before: int, limit: int) -> Op[list[Event]]:
    rows = yield Query(_EVENTS, {"id": goal_id, "before": before, "limit": limit})
    if not rows:
        yield from goal(goal_id)
    return list(map(Event.model_validate, rows))


def content(goal_id: str, version_id: str) -> Op[str]:
    rows = yield Query(_CONTENT, {"id": goal_id, "version": version_id})
    if not rows:
        raise NotFound(f"Goal {goal_id} has no version {version_id}.")
    return str(rows[0]["content"])


def snapshot(goal_id: str, caller: str) -> Op[Snapshot]:
    return Snapshot.model_validate((yield from call("goal_snapshot", wanted=goal_id, caller=caller)))


def edit(goal_id: str, caller: str, expected: int | None, changes: Row) -> Op[None]:
    yield from call(
        "edit_goal", wanted=goal_id, caller=caller, request=new_id(), expected=expected, changes=to_json(changes)
    )


def pause(goal_id: str, caller: str) -> Op[None]:
    yield from call("pause_goal", wanted=goal_id, caller=caller)


def resume(goal_id: str, caller: str) -> Op[None]:
    yield from call("resume_goal", wanted=goal_id, caller=caller, request=new_id())


def cancel(goal_id: str, caller: str) -> Op[None]:
    yield from call("cancel_goal", wanted=goal_id, caller=caller)


def complete(goal_id: str, caller: str) -> Op[list[str]]:
    """Gives the gate's objections, which are none if it completed the goal."""
    return call("complete_goal", wanted=goal_id, caller=caller)


def require(goal_id: str, caller: str, key: str, expected: int, slot: str, fields: Sequence[str]) -> Op[Requirement]:
    reply = yield from call(
        "set_requirement",
        wanted=goal_id,
        caller=caller,
        request=new_id(),
        of_key=key,
        expected=expected,
        in_slot=slot,
        with_fields=list(fields),
    )
    return Requirement.model_validate(reply)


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
