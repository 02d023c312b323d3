"""The client's operations as one account may use them: in its tenant, within its role, and under its own name.

An operation that is not listed here cannot be reached over HTTP.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from runlane.accounts.models import Account
from runlane.decisions import operations as decision_ops
from runlane.decisions import reads as decision_reads
from runlane.decisions.models import StoredDecision
from runlane.goals import operations as goal_ops
from runlane.goals.models import Goal, Version
from runlane.goals.plans import Plan
from runlane.goals.schedules import Schedule
from runlane.ledger.access import Scope
from runlane.ledger.connections.database import AsyncDatabase
from runlane.ledger.ops import Op
from runlane.ledger.reading import approvals as approval_reads
from runlane.ledger.reading import ownership
from runlane.ledger.reading import sessions as session_reads
from runlane.ledger.reading import tasks as task_reads
from runlane.ledger.reading.ownership import Kind
from runlane.ledger.steps import reviews as review_reads
from runlane.platform.client import approvals as approval_ops
from runlane.platform.client import bulk, outputs
from runlane.platform.client import reviews as review_ops
from runlane.platform.client import schedules as schedule_ops
from runlane.platform.client import sessions as session_ops
from runlane.platform.client import tasks as task_ops
from runlane.platform.client import timeline as timeline_ops
from runlane.platform.client import why as why_ops
from runlane.routing import operations as receipt_ops
from runlane.routing import reads as receipt_reads
from runlane.routing.receipts import Receipt
from runlane.scheduler.timetable import check_fires
from runlane.schemas import checks, records
from runlane.schemas.errors import NotFound
from runlane.schemas.operations import BulkResult
from runlane.schemas.options import Arguments, NewTask
from runlane.schemas.records import Approval, Session, Task
from runlane.schemas.reviews import ReviewQuestion
from runlane.schemas.roles import Role
from runlane.schemas.slots import StoredSchedule
from runlane.server.problems import Problem

P = ParamSpec("P")
T = TypeVar("T")
Result = Coroutine[Any, Any, T]
ById = Callable[Concatenate[Scope, str, P], Op[T]]


def _guarded(
    check: Callable[["TenantClient", str], Awaitable[None]], operation: ById[P, T]
) -> Callable[Concatenate["TenantClient", str, P], Result[T]]:
    @wraps(operation)
    async def method(self: "TenantClient", id: str, /, *args: P.args, **kwargs: P.kwargs) -> T:
        await check(self, id)
        return await self.run(operation(self.scope, id, *args, **kwargs))

    return method


def _by_id(kind: Kind, role: Role, operation: ById[P, T]) -> Callable[Concatenate["TenantClient", str, P], Result[T]]:
    return _guarded(lambda client, id: client.require(kind, id, role), operation)


def _of_own_task(operation: ById[P, T]) -> Callable[Concatenate["TenantClient", str, P], Result[T]]:
    return _guarded(lambda client, id: client._require_creator(id), operation)


def _of_own_goal(role: Role, operation: ById[P, T]) -> Callable[Concatenate["TenantClient", str, P], Result[T]]:
    return _guarded(lambda client, id: client._require_owner(id, role), operation)


def _in_tenant(
    role: Role, operation: Callable[Concatenate[Scope, P], Op[T]]
) -> Callable[Concatenate["TenantClient", P], Result[T]]:
    @wraps(operation)
    async def method(self: "TenantClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        self.needs(role)
        kwargs["tenant"] = self.account.tenant
        return await self.run(operation(self.scope, *args, **kwargs))

    return method


class TenantClient:
    """Lasts for one request."""

    def __init__(self, database: AsyncDatabase, account: Account) -> None:
        self.account = account
        self.scope = Scope(account)
        self._database = database
        self._checked: set[tuple[Kind, str]] = set()

    async def run(self, op: Op[T]) -> T:
        """Checks nothing."""
        return await self._database.run(op)

    def needs(self, role: Role) -> None:
        if not self.account.role.covers(role):
            raise Problem(403, f"This needs the role {role}, and {self.account.id!r} has the role {self.account.role}.")

    async def require(self, kind: Kind, id: str, role: Role = Role.VIEWER) -> None:
        """Another tenant's id gets the very answer that an unknown one gets."""
        self.needs(role)
        id = checks.name(id, "The schedule's id") if kind == "schedule" else checks.identifier(id, kind)
        if (kind, id) not in self._checked and not await self.run(ownership.belongs(kind, id, self.account.tenant)):
            raise NotFound(f"There is no {kind} {id!r}.")
        self._checked.add((kind, id))

    get = _by_id("task", Role.VIEWER, task_ops.get)
    runs = _by_id("task", Role.VIEWER, task_ops.runs)
    timeline = _by_id("task", Role.VIEWER, timeline_ops.timeline)
    why = _by_id("task", Role.VIEWER, why_ops.why)
    artifacts = _by_id("task", Role.VIEWER, outputs.artifacts)
    artifact = _by_id("task", Role.VIEWER, outputs.artifact)
    signal = _by_id("task", Role.SERVICE, task_ops.signal)
    cancel = _of_own_task(task_ops.cancel)
    expedite = _of_own_task(task_ops.expedite)
    retry_many = _in_tenant(Role.ADMIN, bulk.retry_many)
    cancel_many = _in_tenant(Role.ADMIN, bulk.cancel_many)
    pause = _in_tenant(Role.ADMIN, session_ops.pause)
    resume = _in_tenant(Role.ADMIN, session_ops.resume)
    approval = _by_id("approval", Role.VIEWER, approval_ops.approval)
    schedules = _in_tenant(Role.VIEWER, schedule_ops.schedules)
    schedule = _by_id("schedule", Role.VIEWER, schedule_ops.schedule)
    schedule_history = _by_id("schedule", Role.VIEWER, schedule_ops.schedule_history)
    schedule_slot = _by_id("schedule", Role.VIEWER, schedule_ops.schedule_slot)
    remove_schedule = _by_id("schedule", Role.ADMIN, schedule_ops.remove_schedule)
    pause_schedule = _by_id("schedule", Role.ADMIN, schedule_ops.pause_schedule)
    resume_schedule = _by_id("schedule", Role.ADMIN, schedule_ops.resume_schedule)
    trigger_schedule = _by_id("schedule", Role.ADMIN, schedule_ops.trigger_schedule)
    backfill = _by_id("schedule", Role.ADMIN, schedule_ops.backfill)
    receipts = _by_id("task", Role.VIEWER, receipt_ops.receipts)
    receipt = _by_id("receipt", Role.VIEWER, receipt_ops.receipt)
    goals = _in_tenant(Role.VIEWER, goal_ops.goals)
    goal = _by_id("goal", Role.VIEWER, goal_ops.goal)
    goal_snapshot = _of_own_goal(Role.VIEWER, goal_ops.goal_snapshot)
    goal_history = _of_own_goal(Role.VIEWER, goal_ops.goal_history)
    edit_goal = _of_own_goal(Role.SERVICE, goal_ops.edit_goal)
    pause_goal = _of_own_goal(Role.SERVICE, goal_ops.pause_goal)
    resume_goal = _of_own_goal(Role.SERVICE, goal_ops.resume_goal)
    cancel_goal = _of_own_goal(Role.SERVICE, goal_ops.cancel_goal)
    complete_goal = _of_own_goal(Role.SERVICE, goal_ops.complete_goal)
    set_requirement = _of_own_goal(Role.SERVICE, goal_ops.set_requirement)
    publish_version = _of_own_goal(Role.SERVICE, goal_ops.publish_version)
    check_requirement = _of_own_goal(Role.SERVICE, goal_ops.check_requirement)

    async def enqueue(self, task: NewTask) -> Task:
        self.needs(Role.SERVICE)
        made = await self.run(task_ops.enqueue_one(self.scope, self._as_own(task)))
        self._checked.add(("task", made.id))
        return made

    async def enqueue_many(self, tasks: Iterable[NewTask]) -> list[str]:
        self.needs(Role.SERVICE)
        return await self.run(task_ops.enqueue_many(self.scope, map(self._as_own, tasks)))

    async def tasks(
        self, *, before: str | None = None, limit: int = 100, values: bool = True, **filters: str | None
    ) -> list[Task]:
        """`filters` are `state`, `name`, `session` and `parent_id`. Without `values`, large values are empty."""
        equal = task_ops.task_filter(**filters, tenant=self.account.tenant)
        before = None if before is None else records.task_id(before)
        return await self.run(task_reads.page(equal, before=before, limit=limit, values=values))

    async def retry(self, id: str, *, from_step: str | None = None, repeat_effects: bool = False) -> Task:
        """Repeating an effect that a person approved is an admin's call, whoever created the task."""
        await self._require_creator(id)
        self.needs(Role.ADMIN if repeat_effects else Role.SERVICE)
        return await self.run(task_ops.retry(self.scope, id, from_step=from_step, repeat_effects=repeat_effects))

    async def questions(self, task_id: str | None = None, **filters: Any) -> list[ReviewQuestion]:
        if task_id is not None:
            await self.require("task", task_id)
        found = await self.run(review_ops.questions(self.scope, task_id, **filters, tenant=self.account.tenant))
        return found if self.account.role.covers(Role.APPROVER) else [it.without_calls() for it in found]

    async def correctable(self, id: str) -> list[ReviewQuestion]:
        """A task's questions whose answers can still be corrected."""
        await self.require("task", id, Role.APPROVER)
        return await self.run(review_reads.answerable({"task_id": records.task_id(id)}, again=True))

    async def review(
        self,
        id: str,
        *,
        call: str | None = None,
        effect: str | None = None,
        same_as: str | None = None,
        correct: bool = False,
        **answer: Any,
    ) -> tuple[Task, str | None]:
        """Also gives a warning, if the effect's call may still go through."""
        await self.require("task", id, Role.APPROVER)
        reply = review_ops.Reply(**answer, by=self.account.id)
        question = await self.run(review_ops.find(id, call, effect, correct))
        if self.account.role is not Role.ADMIN and (objection := reply.needs_another(question)):
            raise Problem(403, objection)
        warning = await self.run(reply.to_one(question, same_as, correct))
        return await self.get(id), warning

    async def review_many(
        self, filters: Mapping[str, str | None], *, at_most: int | None = None, dry_run: bool = False, **answer: Any
    ) -> tuple[BulkResult, str | None]:
        """`filters` are `session`, `name`, `effect` and `kind`."""
        self.needs(Role.APPROVER)
        equal = review_ops.question_filter(**filters, tenant=self.account.tenant)
        reply = review_ops.Reply(**answer, by=self.account.id)
        return await self.run(reply.to_many(equal, at_most, None, dry_run, own=self.account.role is Role.ADMIN))

    async def sessions(self, *, after: str | None = None, limit: int = 100) -> list[Session]:
        after = None if after is None else checks.name(after, "after")
        return await self.run(session_reads.page(self.account.tenant, after=after, limit=limit))

    async def approvals(self, *, after: tuple[datetime, str] | None = None, limit: int = 100) -> list[Approval]:
        """Those pending, oldest first. `after` is the `requested_at` and id of the last one seen."""
        return await self.run(approval_reads.page(self.account.tenant, after, limit))

    async def approve(self, id: str, *, note: str | None = None) -> Approval:
        await self.require("approval", id, Role.APPROVER)
        return await self.run(approval_ops.approve(self.scope, id, by=self.account.id, note=note))

    async def reject(self, id: str, *, note: str | None = None) -> Approval:
        await self.require("approval", id, Role.APPROVER)
        return await self.run(approval_ops.reject(self.scope, id, by=self.account.id, note=note))

    async def set_schedule(self, entry: Mapping[str, Any]) -> StoredSchedule:
        """`entry` is as in the file for `apply`."""
        self.needs(Role.ADMIN)
        wanted = Schedule.parse({**entry, "tenant": self.account.tenant, "args": self._own_args(entry.get("args"))})
        check_fires(wanted, datetime.now(UTC))
        return await self.run(schedule_ops.store(self.scope, wanted))

    async def decisions(
        self,
        *,
        point: str | None = None,
        task: str | None = None,
        flagged: bool = False,
        before: tuple[datetime, str] | None = None,
        limit: int = 100,
    ) -> list[StoredDecision]:
        """Newest first. `before` is the `at` and id of the last one seen."""
        filters = decision_ops.record_filter(point, self.account.tenant, task, flagged)
        if before:
            filters["before_at"], filters["before_id"] = before
        return await self.run(decision_reads.records(filters, limit))

    async def decision(self, id: str) -> StoredDecision:
        await self.require("decision", id)
        for found in await self.run(decision_reads.records({"id": checks.identifier(id, "decision")}, 1)):
            return found
        raise NotFound(f"There is no decision {id!r}.")

    async def clear_flag(self, id: str) -> None:
        await self.require("decision", id, Role.APPROVER)
        await self.run(decision_ops.clear_flag(self.scope, id, by=self.account.id))

    async def latest_receipts(
        self, *, route: str | None = None, before: tuple[datetime, str] | None = None, limit: int = 100
    ) -> list[Receipt]:
        """`before` is the `started_at` and id of the last one seen."""
        route = None if route is None else checks.name(route, "route")
        return await self.run(receipt_reads.page(self.account.tenant, route, before, limit))

    async def create_goal(self, title: str, task: str | Plan, args: Arguments | None = None, **options: Any) -> Goal:
        self.needs(Role.SERVICE)
        for step in task.leaves() if isinstance(task, Plan) else ():
            if step.args != self._own_args(step.args):
                raise Problem(403, f"Step {step.name!r} gives a prompt for another user than {self.account.id!r}.")
        options |= {"tenant": self.account.tenant, "owner": self.account.id}
        return await self.run(goal_ops.create_goal(self.scope, title, task, self._own_args(args), **options))

    async def version(self, goal_id: str, id: str) -> tuple[Version, str]:
        """A published version, and its text."""
        snapshot, id = await self.goal_snapshot(goal_id), checks.identifier(id, "version")
        for version in snapshot.versions:
            if version.id == id:
                return version, await self.run(goal_ops.read_version(self.scope, goal_id, id))
        raise NotFound(f"Goal {goal_id} has no version {id!r}.")

    async def _require_owner(self, id: str, role: Role) -> None:
        await self.require("goal", id, role)
        if self.account.role is not Role.ADMIN and (await self.goal(id)).owner != self.account.id:
            raise Problem(403, "Only the goal's owner or an admin has access to this.")

    def _own_args(self, args: Any) -> Any:
        """Beside a `prompt`, `user` says whose history an agent loads. That is the caller's, whatever was sent."""
        if isinstance(args, Mapping) and "prompt" in args and "user" in args:
            return {**args, "user": self.account.id}
        return args

    def _as_own(self, task: NewTask) -> NewTask:
        return replace(task, args=self._own_args(task.args), tenant=self.account.tenant, created_by=self.account.id)

    async def _created(self, id: str) -> bool:
        return await self.run(task_reads.creator(records.task_id(id))) == self.account.id

    async def _require_creator(self, id: str) -> None:
        await self.require("task", id, Role.SERVICE)
        if self.account.role is not Role.ADMIN and not await self._created(id):
            raise Problem(403, "Only an admin, or the account that created a task, may cancel, retry or expedite it.")
