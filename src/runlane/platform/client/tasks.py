"""The clients' operations on tasks."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Unpack
from uuid import UUID

import pydantic_core

from runlane.ledger import audit as ledger_audit
from runlane.ledger.access import Owner, Scope, allow, creator_or
from runlane.ledger.audit_log.writing import Subject
from runlane.ledger.connections.errors import StillStopping, can_wait_out
from runlane.ledger.events.operations import post_signal
from runlane.ledger.ops import Meanwhile, Op, Pause, Row, T, call, call_batched
from runlane.ledger.reading import tasks as task_reads
from runlane.ledger.reading import timeline as timeline_reads
from runlane.ledger.tasks import cancel_at_commit, pointers
from runlane.ledger.tasks import enqueue as ledger
from runlane.platform import features
from runlane.relay import payloads
from runlane.relay.objects import ObjectLost
from runlane.schemas import checks, enqueuing
from runlane.schemas.checks import Duration
from runlane.schemas.errors import InvalidInput, NotFound, Unavailable
from runlane.schemas.finding import Filters, task_filter
from runlane.schemas.ids import keyed_id, new_id, new_ids
from runlane.schemas.options import Arguments, BoundTask, Budget, NewTask, OnFailure, TaskRef, UnnamedTenant, task_row
from runlane.schemas.records import Finding, Run, Task, TypedTask, task_id
from runlane.schemas.roles import Grant, Role
from runlane.schemas.states import State
from runlane.schemas.values import packing, to_json
from runlane.telemetry import conventions
from runlane.workers import inputs

_FIRST_POLL, _SLOWEST_POLL = 0.002, 0.1
_STOPPING_POLLS = 50
_JUST_QUEUED: Row = {"state": State.QUEUED, "created_at": datetime.fromtimestamp(0, UTC)}
CREATOR = Owner(task_reads.creator, "Only an admin, or the account that created a task, may change it or run it again.")


def enqueue(
    self: Scope,
    /,
    task: TaskRef | BoundTask[Any],
    args: Arguments | None = None,
    *,
    tenant: str = "default",
    session: str | UUID | None = None,
    key: str | UUID | None = None,
    queue: str | None = None,
    priority: int = 0,
    run_at: datetime | Duration | None = None,
    deadline: datetime | Duration | None = None,
    budget: Budget | None = None,
    on_failure: OnFailure = "continue",
    created_by: str | None = None,
    tags: Sequence[str] = (),
    connection: Any = None,
) -> Op[Task]:
    """Adds a task. The same `key` in a tenant gives the first task back, or `Conflict` if its name or args differ.

    With `connection`, the task is written in that connection's transaction, and exists only if that commits.
    """
    new = NewTask(
        task,
        args,
        tenant=tenant,
        session=session,
        key=key,
        queue=queue,
        priority=priority,
        run_at=run_at,
        deadline=deadline,
        budget=budget,
        on_failure=on_failure,
        created_by=created_by,
        tags=tags,
    )
    if self.enqueue_hooks:
        new = new.spelt_out()
        enqueued = yield from enqueuing.around(self.enqueue_hooks, (new,), lambda: enqueue_one(self, new, connection))
    else:
        enqueued = yield from enqueue_one(self, new, connection)
    return (yield from _typed(enqueued, task.restore)) if isinstance(task, BoundTask) else enqueued


@allow(Role.SERVICE, action="enqueue", names=lambda new: [new.name])
def enqueue_one(self: Scope, new: NewTask, connection: Any = None) -> Op[Task]:
    store = payloads.configured()
    row = row_of(self, new, new_id(), store.limit)
    args, drafts = row["args"], []

    def as_task(fields: Row, tags: Sequence[str] = ()) -> Task:
        return Task.model_validate({**fields, "args": pydantic_core.from_json(args), "tags": tags})

    def draft() -> None:
        """A plain task is known but for its time, so its record is made while the server writes it."""
        drafts.append(as_task(row | _JUST_QUEUED))

    enqueued = yield from insert(self, [row], store, connection, draft)
    if enqueued.task:
        task = as_task(enqueued.task, enqueued.task["tags"] if enqueued.winners else row.get("tags", ()))
    else:
        task = drafts[0] if drafts else as_task(row | _JUST_QUEUED)
        vars(task)["created_at"] = enqueued.created_at
    if self.account:
        self.in_tenant.add(("task", task.id))
    return task if task.result is None else (yield from with_payloads(task, "result"))


@allow(Role.SERVICE, action="enqueue", names=lambda tasks: [new.name for new in tasks])
def enqueue_many(self: Scope, /, tasks: Iterable[NewTask], *, connection: Any = None) -> Op[list[str]]:
    """Adds all of the tasks or none, and gives their ids in order."""
    if not isinstance(tasks, Iterable):
        raise InvalidInput(f"tasks must be a list of NewTask, not {type(tasks).__name__}.")
    if own := self.tenant:
        tasks = _each(tasks, lambda new: replace(new, tenant=own) if type(new.tenant) is UnnamedTenant else new)
    if not self.enqueue_hooks:
        return (yield from _enqueue_all(self, tasks, connection))
    given = _each(tasks, NewTask.spelt_out)
    return (yield from enqueuing.around(self.enqueue_hooks, given, lambda: _enqueue_all(self, given, connection)))


def _each(tasks: Iterable[NewTask], convert: Callable[[NewTask], T]) -> tuple[T, ...]:
    converted = []
    for index, task in enumerate(tasks):
        if not isinstance(task, NewTask):
            raise InvalidInput(f"tasks[{index}] must be a NewTask, not {type(task).__name__}.")
        try:
            converted.append(convert(task))
        except InvalidInput as error:
            raise InvalidInput(f"tasks[{index}]: {error}") from None
    return tuple(converted)


def _enqueue_all(self: Scope, tasks: Iterable[NewTask], connection: Any) -> Op[list[str]]:
    store, tasks = payloads.configured(), list(tasks)
    ids = iter(new_ids(len(tasks)))
    rows = _each(tasks, lambda task: row_of(self, task, next(ids), store.limit))
    winners = (yield from insert(self, rows, store, connection)).winners if rows else {}
    return [winners.get(row["id"]) or row["id"] for row in rows]


@allow(Role.VIEWER, "task", shared=True)
def get(self: Scope, /, id: str) -> Op[Task]:
    return (yield from with_payloads((yield from task_reads.task(task_id(id))), "args", "result"))


@allow(Role.VIEWER, names=lambda *_, **__: [])  # it finds no task of another name
def find(self: Scope, /, key: str | UUID, *, tenant: str = "default") -> Op[Task]:
    """The task that was enqueued with that key, or `NotFound`."""
    key, tenant = checks.name(key, "key"), checks.name(tenant, "tenant")
    found = yield from task_reads.keyed(tenant, key)
    task = (yield from get(self, found["id"])) if found else None
    if task is None or not self.reaches(task.name):
        raise NotFound(f"No task of the tenant {tenant!r} has the key {key!r}.")
    return task


def wait(self: Scope, /, id: str | Task, timeout: Duration | None = None) -> Op[Task]:
    """Gives the task once it is in any final state and has cleaned up, or raises `TimeoutError`.

    It waits through a database restart. Given a `TypedTask`, it gives one too.
    """
    given, id = id, task_id(id)
    give_up = float("inf") if timeout is None else time.monotonic() + checks.seconds(timeout, "timeout")
    pause, state = _FIRST_POLL, None
    while True:
        try:
            state, is_over = yield from task_reads.standing(id)
            if is_over and (task := (yield from get(self, id))).is_over:
                if task.deleted_at:
                    raise NotFound(f"Task {id} has ended ({task.state}) and was deleted, with its result.")
                return (yield from _typed(task, given._restore)) if isinstance(given, TypedTask) else task
        except Unavailable as fault:
            if not can_wait_out(fault) or state is None or time.monotonic() >= give_up:
                raise
        if (left := give_up - time.monotonic()) <= 0:
            standing = "cancelled, and may still have to clean up" if state == State.CANCELLED else f"still {state}"
            raise TimeoutError(f"Task {id} is {standing}.")
        yield Pause(min(pause, left))
        pause = min(pause * 1.5, _SLOWEST_POLL)


def tasks(
    self: Scope,
    /,
    *,
    state: State | str | None = None,
    tenant: str | None = None,
    session: str | UUID | None = None,
    name: str | None = None,
    before: str | None = None,
    limit: int = 100,
    **filters: Unpack[Filters],
) -> Op[list[Task]]:
    """The newest tasks first. For the next page, pass the last one's id as `before`.

    Values in the payload store are shown as pointers. `get` fetches them.
    """
    given: Row = {"state": state, "tenant": tenant, "session": session, "name": name, **filters}
    return page(self, before=before, limit=checks.integer(limit, "limit", least=0), values=True, **given)


@allow(Role.VIEWER, names=lambda name=None, **_: [name])
def page(
    self: Scope, /, *, tenant: str | None = None, before: str | None = None, limit: int, values: bool, **filters: Any
) -> Op[list[Task]]:
    """`filters` are those of `tasks`. Without `values`, large values are empty."""
    equal = task_filter(**filters, tenant=tenant)
    return task_reads.page(equal, before=None if before is None else task_id(before), limit=limit, values=values)


@allow(Role.VIEWER, "task", shared=True)
def runs(self: Scope, /, id: str) -> Op[list[Run]]:
    """A task's attempts, oldest first."""
    return timeline_reads.runs(task_id(id))


@allow(Role.SERVICE, "task", only=creator_or(Grant.CANCEL_ANY))
def cancel(self: Scope, /, id: str, *, clean_up: bool = True, connection: Any = None) -> Op[Task]:
    """Cancels a task and its descendants. `Conflict` if the task has ended in another way.

    Each first runs its `finally` blocks and undos, unless `clean_up` is false, which also ends a clean-up under way.
    With `connection`, it is cancelled as that connection's transaction commits.
    """
    id, clean_up = task_id(id), checks.flag(clean_up, "clean_up")
    if connection is not None:
        return (yield from cancel_at_commit.cancel(self, id, connection, clean_up=clean_up))
    yield from self.audited("task.cancel", id, call("cancel", wanted=id, clean_up=clean_up))
    return (yield from get(self, id))


@allow(Role.SERVICE, "task", only=CREATOR)
def retry(
    self: Scope, /, id: str, *, from_step: str | None = None, repeat_effects: bool = False, with_children: bool = False
) -> Op[Task]:
    """Runs a task that ended badly again, with its steps kept, or only those before `from_step`.

    If that would repeat an effect, it raises `Conflict` unless `repeat_effects` is set. `with_children` first retries
    the children that it failed by, and theirs in turn.
    """
    if repeat_effects:
        self.needs(Role.ADMIN)  # a person may have approved the effect, so it is not the creator's call
    step = None if from_step is None else checks.text(from_step, "from_step", limit=1000)
    repeats = checks.flag(repeat_effects, "repeat_effects")
    if checks.flag(with_children, "with_children"):
        for child in (yield from timeline_reads.failed_by(task_id(id))):
            yield from self.audited("task.retry", child, once_stopped("retry", wanted=child, request=new_id()))
    retrying = once_stopped("retry", wanted=task_id(id), request=new_id(), from_step=step, repeat_effects=repeats)
    yield from self.audited("task.retry", [Subject(task_id(id), detail="repeat_effects" if repeats else "")], retrying)
    return (yield from get(self, id))


@allow(Role.SERVICE, "task", only=CREATOR)
def expedite(self: Scope, /, id: str) -> Op[Task]:
    """Makes a task that is backing off, or is scheduled for later, due now. `Conflict` for any other."""
    yield from self.audited("task.expedite", task_id(id), call("expedite", wanted=task_id(id), request=new_id()))
    return (yield from get(self, id))


@allow(Role.SERVICE, "task", only=creator_or(Grant.SIGNAL_ANY))
def signal(
    self: Scope, /, id: str, name: str, value: object = None, *, key: str | UUID | None = None, connection: Any = None
) -> Op[None]:
    """Sends a value to a task's `wait_for`. It is kept until that takes it. A task gets each `key` once.

    With `connection`, it is sent only if that connection's transaction commits.
    """
    signal_id = new_id() if key is None else keyed_id(checks.name(key, "key"))
    text, types = packing.pack(value, "value")
    id, name = task_id(id), checks.name(name, "name")
    sent = {"id": signal_id, "task_id": id, "name": name, "value": text, "types": types}
    # A program that names no actor sends signals as it enqueues: as its work, and perhaps by the million.
    is_logged = self.account or self.actor
    if connection is not None:
        yield from self.check_connection(connection)
        change = {"change": json.loads(self.change("task.signal", id))} if is_logged else {}
        return (yield from post_signal(connection, to_json({**sent, **change})))
    sending = call_batched("send_signals", to_json(sent))
    yield from self.audited("task.signal", id, sending) if is_logged else sending


def audit(self: Scope, /) -> Op[list[Finding]]:
    """Checks from the stored rows that the promises were kept."""
    return ledger_audit.audit(features.parts("audit"))


def once_stopped(routine: str, **arguments: object) -> Op[Any]:
    """A cancelled run settles within about a second, so waiting spares the caller a loop."""
    for _ in range(_STOPPING_POLLS):
        try:
            return (yield from call(routine, **arguments))
        except StillStopping:
            yield Pause(0.1)
    return (yield from call(routine, **arguments))


def insert(
    scope: Scope, rows: Sequence[Row], store: payloads.Payloads, connection: object, meanwhile: Meanwhile = None
) -> Op[ledger.Enqueued]:
    if connection is not None:
        yield from scope.check_connection(connection)
    for row in rows:
        if store.takes(row["args"]):
            row["args"] = yield from store.stow(row["id"], row["args"], comparable="key" in row)
    with conventions.enqueuing(rows) as span:
        enqueued = yield from ledger.insert(rows, connection, scope.burst, meanwhile)
        if len(rows) == 1 and enqueued.winners:
            span.set({"messaging.message.id": enqueued.winners[rows[0]["id"]], "runlane.duplicate": True})
    return enqueued


def row_of(scope: Scope, task: NewTask, id: str, limit: int) -> Row:
    if isinstance(task.name, BoundTask):
        task = task.spelt_out()
    if account := scope.account:
        task = replace(task, tenant=account.tenant, created_by=account.id)
    return task_row(task, id, limit)


def _typed(task: Task, restore: Callable[[str, str | None], T]) -> Op[TypedTask[T]]:
    fields = dict(task)
    if task.state == State.SUCCEEDED:
        for text, types in (yield from inputs.results([task.id], payloads.configured())).values():
            fields["result"] = restore(text or "null", types)
    typed: TypedTask[T] = TypedTask.model_construct(**fields)
    typed._restore = restore
    return typed


def with_payloads(task: Task, *fields: str) -> Op[Task]:
    for field in fields:
        if not pointers.may_be_pointer(getattr(task, field)):
            continue
        try:
            text = yield from payloads.configured().fetch((yield from pointers.stored_text(task.id, field)))
        except (ObjectLost, payloads.NoStore):
            if field == "result":
                raise
            continue  # a task that failed for want of its args must still be readable
        task = task.model_copy(update={field: json.loads(text)})
    return task
