"""The clients' operations on goals. A client holds the database's own credentials, and so acts as an admin."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypedDict, Unpack, get_args

from runlane.goals import plans, strict_json
from runlane.goals import queries as ledger
from runlane.goals import terms as goal_terms
from runlane.goals.models import Event, Goal, Requirement, Snapshot, Status, Version
from runlane.goals.plans import PLAN_TASK, Plan
from runlane.ledger.access import Owner, Scope, allow
from runlane.ledger.audit_log.writing import Subject
from runlane.ledger.ops import Op, call, select_as
from runlane.schemas import checks
from runlane.schemas.checks import Duration
from runlane.schemas.errors import Conflict, InvalidInput, NotFound
from runlane.schemas.ids import new_id
from runlane.schemas.options import Arguments, Budget, NewTask, TaskRef, task_row
from runlane.schemas.roles import Role
from runlane.schemas.values import to_json
from runlane.telemetry import conventions

_LARGEST = 2**63 - 1
_GOALS = "SELECT *, runlane.unknown_tasks(goal) FROM runlane.goal WHERE {} ORDER BY id DESC LIMIT %(limit)s"
_FILTERS = {"status": "status = %(status)s", "tenant": "tenant = %(tenant)s", "before": "id < %(before)s"}
_EVENTS = """
SELECT * FROM runlane.goal_event WHERE goal_id = %(id)s AND position < %(before)s ORDER BY position DESC LIMIT %(limit)s
"""


def _owner_of(id: str) -> Op[str | None]:
    return (yield from ledger.goal(id)).owner


_OWNER = Owner(_owner_of, "Only the goal's owner or an admin has access to this.")


class Changes(TypedDict, total=False):
    title: str
    criteria: Mapping[str, str] | None
    evaluator: TaskRef | None
    max_turns: int | None
    max_calls: int | None
    cooldown: Duration
    max_idle_turns: int
    max_versions: int
    once: Iterable[str]
    repeatable: Iterable[str]


@allow(Role.SERVICE)
def create_goal(
    self: Scope,
    /,
    title: str,
    task: TaskRef | Plan,
    args: Arguments | None = None,
    *,
    tenant: str = "default",
    criteria: Mapping[str, str] | None = None,
    evaluator: TaskRef | None = None,
    requirements: Mapping[str, Mapping[str, Any]] | None = None,
    max_turns: int | None = None,
    max_calls: int | None = None,
    cooldown: Duration = 0,
    max_idle_turns: int | None = None,
    max_versions: int | None = None,
    once: Iterable[str] | None = None,
    repeatable: Iterable[str] | None = None,
    budget: Budget | None = None,
    deadline: datetime | Duration | None = None,
    owner: str | None = None,
    key: str | None = None,
    planner: TaskRef | None = None,
    reasoner: str | None = None,
    max_adaptations: int | None = None,
) -> Op[Goal]:
    """Runs `task`, or a plan, turn after turn, until the gate completes the goal or something stops it.

    `budget` and `deadline` cover all of its tasks together. The same `key` in a tenant gives the first goal back.
    `once` and `repeatable` name the effects that a later turn may come to again with no review.
    """
    terms = goal_terms.whole(
        title=title,
        criteria=criteria,
        evaluator=evaluator,
        requirements=requirements,
        max_turns=max_turns,
        max_calls=max_calls,
        cooldown=cooldown,
        max_idle_turns=max_idle_turns,
        max_versions=max_versions,
        once=once,
        repeatable=repeatable,
        plan=task if isinstance(task, Plan) else None,
        planner=planner,
        reasoner=reasoner,
        max_adaptations=max_adaptations,
    )
    if not isinstance(task, (str, Plan)) and not callable(task):
        raise InvalidInput(f"task must be a name, a function with @app.task or a Plan, not {task!r:.80}.")
    id = new_id()
    first = NewTask(
        PLAN_TASK if isinstance(task, Plan) else task,
        tenant=tenant,
        session=f"goal-{id}",
        key=key,
        budget=budget,
        deadline=deadline,
        created_by=None if owner is None else checks.name(owner, "owner"),
    )
    row = task_row(first, id) | {"args": plans.small_arguments(args), "arg_types": None}
    with conventions.enqueuing([row]):
        id = str((yield from call("create_goal", first_turn=to_json(row), terms=to_json(terms))))
    return (yield from ledger.goal(id))


@allow(Role.VIEWER, "goal")
def goal(self: Scope, /, id: str) -> Op[Goal]:
    return ledger.goal(goal_id(id))


@allow(Role.VIEWER)
def goals(
    self: Scope, /, *, status: str | None = None, tenant: str | None = None, before: str | None = None, limit: int = 100
) -> Op[list[Goal]]:
    """The newest goals first. For the next page, pass the last one's id as `before`."""
    filters = {
        "status": None if status is None else checks.choice(status, "status", among=get_args(Status)),
        "tenant": None if tenant is None else checks.name(tenant, "tenant"),
        "before": None if before is None else goal_id(before),
    }
    conditions = " AND ".join(["true", *(_FILTERS[name] for name, value in filters.items() if value)])
    return select_as(Goal, _GOALS.format(conditions), **filters, limit=_counter(limit, "limit"))


@allow(Role.VIEWER, "goal", only=_OWNER)
def goal_snapshot(self: Scope, /, id: str) -> Op[Snapshot]:
    """The goal, its marks, requirements and versions, and the gate's objections, all read under one lock."""
    return _access(self, id).snapshot()


@allow(Role.VIEWER, "goal", only=_OWNER)
def goal_history(self: Scope, /, id: str, *, before: int | None = None, limit: int = 100) -> Op[list[Event]]:
    """The newest events first. For the next page, pass the last one's position as `before`."""
    position = _LARGEST if before is None else checks.integer(before, "before", least=0, most=_LARGEST)
    events = yield from select_as(Event, _EVENTS, id=goal_id(id), before=position, limit=_counter(limit, "limit"))
    if not events:
        yield from goal(self, id)  # tells a goal with none from no goal
    return events


@allow(Role.SERVICE, "goal", only=_OWNER)
def edit_goal(self: Scope, /, id: str, *, expected_revision: int | None = None, **changes: Unpack[Changes]) -> Op[Goal]:
    """Replaces the terms that are given. The revision rises, so every mark goes stale and every binding is void."""
    given = checks.keyed(changes, "The edit", required=[], optional=Changes.__annotations__)
    if not given:
        raise InvalidInput(f"The edit changes nothing. Give one of {', '.join(Changes.__annotations__)}.")
    expected = None if expected_revision is None else _counter(expected_revision, "expected_revision")
    return _steer(self, id, "edit_goal", request=new_id(), expected=expected, changes=to_json(goal_terms.some(given)))


@allow(Role.SERVICE, "goal", only=_OWNER)
def pause_goal(self: Scope, /, id: str) -> Op[Goal]:
    """A run in progress goes on to its end. Nothing follows it, not even completion, before the resume."""
    return _steer(self, id, "pause_goal")


@allow(Role.SERVICE, "goal", only=_OWNER)
def resume_goal(self: Scope, /, id: str) -> Op[Goal]:
    return _steer(self, id, "resume_goal", request=new_id())


@allow(Role.SERVICE, "goal", only=_OWNER)
def cancel_goal(self: Scope, /, id: str) -> Op[Goal]:
    """Cancels the goal and its unfinished tasks. `Conflict` if it has ended in another way."""
    return _steer(self, id, "cancel_goal")


@allow(Role.SERVICE, "goal", only=_OWNER)
def complete_goal(self: Scope, /, id: str) -> Op[Goal]:
    """Asks the gate, which raises `Conflict` with its objections, or completes the goal and cancels its tasks."""
    completing = _access(self, id).call("complete_goal")
    if objections := (yield from self.audited("goal.complete", goal_id(id), completing, may_refuse=True)):
        raise Conflict(f"The gate refused. {' '.join(objections)}")
    return (yield from goal(self, id))


@allow(Role.SERVICE, "goal", only=_OWNER)
def set_requirement(
    self: Scope, /, id: str, key: str, *, slot: str, fields: Iterable[str], expected_revision: int
) -> Op[Requirement]:
    """Adds a requirement, at `expected_revision` 0, or edits one. None can be removed."""
    setting = _access(self, id).call(
        "set_requirement",
        request=new_id(),
        of_key=checks.name(key, "key"),
        expected=_counter(expected_revision, "expected_revision"),
        in_slot=checks.name(slot, "slot"),
        with_fields=goal_terms.fields(fields, "fields"),
    )
    reply = yield from self.audited("goal.set_requirement", [Subject(goal_id(id), detail=key)], setting)
    return Requirement.model_validate(reply)


@allow(Role.SERVICE, "goal", only=_OWNER)
def publish_version(self: Scope, /, id: str, slot: str, text: str, *, expected_generation: int) -> Op[Version]:
    """Appends a version to a required slot. An empty slot's generation is 0."""
    expected = _counter(expected_generation, "expected_generation")
    content = strict_json.one_object(text, "text")
    publishing = _access(self, id).publish(new_id(), checks.name(slot, "slot"), expected, content)
    return self.audited("goal.publish", [Subject(goal_id(id), detail=slot)], publishing)


@allow(Role.SERVICE, "goal", only=_OWNER)
def check_requirement(
    self: Scope, /, id: str, key: str, *, expected_revision: int, expected_generation: int
) -> Op[Requirement]:
    """Has the ledger check the latest version in the requirement's slot, and bind the two if it is `.eligible`.

    Give the requirement's revision and the slot's generation that you saw. `Conflict` if either has moved.
    """
    seen = _counter(expected_revision, "expected_revision"), _counter(expected_generation, "expected_generation")
    checking = _access(self, id).check(checks.name(key, "key"), *seen)
    return self.audited("goal.check", [Subject(goal_id(id), detail=key)], checking)


def read_version(self: Scope, /, id: str, version_id: str) -> Op[str]:
    """The text of a version, exactly as it was published."""
    return ledger.content(goal_id(id), checks.identifier(version_id, "version"))


@allow(Role.VIEWER, "goal", only=_OWNER)
def version(self: Scope, /, id: str, version_id: str) -> Op[tuple[Version, str]]:
    """A published version, and its text."""
    snapshot, version_id = (yield from goal_snapshot(self, id)), checks.identifier(version_id, "version")
    for found in snapshot.versions:
        if found.id == version_id:
            return found, (yield from read_version(self, id, version_id))
    raise NotFound(f"Goal {id} has no version {version_id!r}.")


def goal_id(id: object) -> str:
    return checks.identifier(id.id if isinstance(id, Goal) else id, "goal")


def _steer(scope: Scope, id: str, routine: str, **arguments: object) -> Op[Goal]:
    steering = _access(scope, id).call(routine, **arguments)
    yield from scope.audited(f"goal.{routine.removesuffix('_goal')}", goal_id(id), steering)
    return (yield from goal(scope, id))


def _access(scope: Scope, id: str) -> ledger.Access:
    """No account is whoever holds the database's own credentials."""
    admin = {"admin": True} if scope.account and scope.may(Role.ADMIN) else {}
    return ledger.Access(goal_id(id), to_json({"account": scope.account and scope.account.id, **admin}))


def _counter(value: object, field: str) -> int:
    return checks.integer(value, field, least=0)
