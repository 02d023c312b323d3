"""What runs and clients both ask of goals."""

from typing import Any, NamedTuple

from runlane.goals.models import Goal, Requirement, Snapshot, Version
from runlane.ledger.ops import Op, Query, Row, call, select
from runlane.schemas.errors import NotFound
from runlane.schemas.runs import NO_FENCE, Claim
from runlane.schemas.values import to_json

_GOAL = "SELECT *, runlane.unknown_tasks(goal) FROM runlane.goal WHERE id = %(id)s"
_CONTENT = "SELECT content FROM runlane.goal_version WHERE goal_id = %(id)s AND id = %(version)s"
_PROGRESS = """
SELECT g.id, p.* FROM runlane.goal g, runlane.goal_progress(g, coalesce(g.ended_at, now())) p
WHERE g.id = ANY (%(ids)s::uuid[])
"""
_STEPS = "SELECT id, state FROM runlane.task_row WHERE id = ANY (%(ids)s::uuid[])"
# Each kind has an index that holds no other goal, so none is missed among many healthy ones.
_KINDS_OF_TROUBLE = (
    "status IN ('conceded', 'exhausted') AND ended_at > now() - interval '1 day' ORDER BY ended_at DESC",
    "status = 'active' AND failures > 0 ORDER BY failures DESC",
    "status = 'active' AND deadline < now() ORDER BY deadline",
    "status BETWEEN 'paused' AND 'paused' ORDER BY status DESC, id DESC",
)
_OF_KIND = """(SELECT id, title, status, deadline, ended_at, coalesce(reason, array_to_string(recheck, ' ')) AS reason
FROM runlane.goal WHERE tenant = %(tenant)s AND {} LIMIT %(most)s)"""
_TROUBLED = " UNION ".join(map(_OF_KIND.format, _KINDS_OF_TROUBLE)) + " ORDER BY ended_at DESC, id"
_FOLLOWS = "SELECT role, follows FROM runlane.goal_work(%(task)s)"
_FRESH_IDS = """
WITH RECURSIVE line AS (
    SELECT id, parent_id FROM runlane.task_row WHERE id = %(task)s
    UNION ALL
    SELECT t.* FROM line l, LATERAL (SELECT id, parent_id FROM runlane.task_row WHERE id = l.parent_id LIMIT 1) t)
SELECT id::text FROM line
UNION ALL SELECT value #>> '{}' FROM runlane.step WHERE task_id = ANY (ARRAY(SELECT id FROM line)) AND kind = 'uuid'
"""
_RECEIPTS = """
SELECT receipt FROM runlane.goal_task w, jsonb_each(w.receipts) agent, jsonb_array_elements(agent.value) receipt
WHERE w.task_id = %(turn)s OR w.goal_id = %(id)s AND w.role = 'step' ORDER BY w.position
"""
# A handler's arguments are for reviewers' eyes only, while a model wrote a tool's. A stored result is not screened.
_EFFECTS = """
SELECT e.name, turn, outcome, CASE WHEN e.is_tool THEN left((s).call ->> 'arguments', 500) END AS arguments
FROM runlane.goal_effect e, runlane.effect_standing(e)
WHERE e.goal_id = %(id)s AND outcome IS NOT NULL AND e.work_id <> (SELECT task_id FROM runlane.goal_work(%(task)s))
ORDER BY e.position DESC LIMIT %(limit)s
"""


class Access(NamedTuple):
    """A goal, and who acts on it, as `runlane.goal_caller_fault` reads that."""

    goal_id: str
    caller: str

    def call(self, routine: str, /, **arguments: object) -> Op[Any]:
        return call(routine, wanted=self.goal_id, caller=self.caller, **arguments)

    def snapshot(self) -> Op[Snapshot]:
        return Snapshot.model_validate((yield from self.call("goal_snapshot")))

    def publish(self, id: str, slot: str, expected: int, text: str) -> Op[Version]:
        reply = yield from self.call("publish_version", version_id=id, to_slot=slot, expected=expected, body=text)
        return Version.model_validate(reply)

    def check(self, key: str, revision: int, generation: int | None, may_replay: bool = False) -> Op[Requirement]:
        seen = {"seen_revision": revision, "seen_generation": generation}
        reply = yield from self.call("check_requirement", of_key=key, may_replay=may_replay, **seen)
        return Requirement.model_validate(reply)

    def mark(self, criterion: str, passed: bool, evidence: str) -> Op[None]:
        yield from self.call("mark_criterion", of_criterion=criterion, met=passed, proof=evidence)


def fresh_ids(task_id: str) -> Op[list[str]]:
    """The ids of a task and its ancestors, and those that they have drawn."""
    return [row["id"] for row in (yield from select(_FRESH_IDS, task=task_id))]


def run_access(claim: Claim) -> Access:
    """Whatever is done in a run's name may raise `Fenced`."""
    return Access(claim.goal_id or "", to_json({"task": claim.task_id, "fence": claim.fence}))


def goal(goal_id: str) -> Op[Goal]:
    if rows := (yield Query(_GOAL, {"id": goal_id})):
        return Goal.model_validate(rows[0])
    raise NotFound(f"There is no goal {goal_id}.")


def content(goal_id: str, version_id: str) -> Op[str]:
    if rows := (yield Query(_CONTENT, {"id": goal_id, "version": version_id})):
        return str(rows[0]["content"])
    raise NotFound(f"Goal {goal_id} has no version {version_id}.")


def progress(goal_ids: list[str]) -> Op[dict[str, Row]]:
    """How far each has come. Unlike a snapshot, this takes no goal's lock."""
    return {row["id"]: row for row in (yield Query(_PROGRESS, {"ids": goal_ids}))}


def step_states(goal: Goal) -> Op[dict[str, str]]:
    """By task, for the steps that its plan has as running. The plan learns of their ends only at its next look."""
    ids = [it.task_id for it in goal.plan.walk() if it.task and it.state == "running"] if goal.plan else []
    return {row["id"]: row["state"] for row in (yield Query(_STEPS, {"ids": ids}))} if ids else {}


def troubled(tenant: str, most: int) -> Op[list[Row]]:
    """Those that gave up in the last day, are paused, are past their deadline, or whose last turn failed."""
    return select(_TROUBLED, tenant=tenant, most=most)


def work(claim: Claim) -> Op[Row]:
    """The `role` of the task, or of the one that it descends from, and the tasks that this `follows`."""
    return dict((yield Query(_FOLLOWS, {"task": claim.task_id}))[0])


def receipts(goal_id: str, turn_id: str | None) -> Op[list[Row]]:
    return [row["receipt"] for row in (yield Query(_RECEIPTS, {"id": goal_id, "turn": turn_id}))]


def others_effects(claim: Claim, limit: int) -> Op[list[Row]]:
    """The latest effects of the goal's other turns and steps, oldest first."""
    rows = yield Query(_EFFECTS, {"id": claim.goal_id, "task": claim.task_id, "limit": limit})
    return [{name: fact for name, fact in row.items() if fact is not None} for row in reversed(rows)]


def enter(claim: Claim) -> Op[Row]:
    if claim.fence == NO_FENCE:
        return call("briefing", wanted=claim.goal_id, entering=claim.task_id)
    return run_access(claim).call("enter_goal")


def tell(claim: Claim, **notes: object) -> Op[None]:
    yield from call("tell_goal", of_task=claim.task_id, run=claim.fence, notes=to_json(notes))
