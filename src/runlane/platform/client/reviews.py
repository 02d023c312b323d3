"""The clients' operations on the questions that tasks have for people."""

import json
import sys
import traceback
import warnings
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple, Unpack, get_args

from runlane.ledger.access import Forbidden, Scope, allow
from runlane.ledger.audit_log.writing import Subject
from runlane.ledger.ops import Op, call
from runlane.ledger.reading import reviews as reads
from runlane.ledger.reading import tasks as task_reads
from runlane.ledger.tasks.bulk import Confirm, goes_ahead, require_one_tenant, tenant_meant
from runlane.platform.client import tasks
from runlane.schemas import checks, records
from runlane.schemas.errors import Conflict, InvalidInput
from runlane.schemas.finding import Filters, task_filter
from runlane.schemas.ids import new_id
from runlane.schemas.operations import BulkResult, Refusal
from runlane.schemas.records import ReviewAnswer, Task
from runlane.schemas.reviews import Kind, ReviewQuestion, call_id, check_result
from runlane.schemas.roles import Role
from runlane.schemas.spec import listing
from runlane.schemas.states import State
from runlane.schemas.values import classes, packing

_KINDS: tuple[str, ...] = get_args(Kind)
_KEEPS = ("happened", "same")
_BATCH = 50  # each answer is a subtransaction, and more than 64 in one transaction slow every other


class _Reply(NamedTuple):
    """A person's answer, as the routines take it."""

    answer: ReviewAnswer
    returned: str
    returned_types: str | None
    person: str
    remark: str | None


@allow(Role.VIEWER)
def questions(
    self: Scope,
    /,
    task_id: str | None = None,
    *,
    tenant: str | None = None,
    session: str | None = None,
    name: str | None = None,
    effect: str | None = None,
    kind: str | None = None,
    limit: int = 100,
    after: str | None = None,
) -> Op[list[ReviewQuestion]]:
    """What waits for a review, oldest first. For the next page, pass the last one's id as `after`."""
    equal = _filter(effect, kind, tenant=tenant, session=session, name=name)
    if task_id is not None:
        equal["task_id"] = yield from self.require("task", records.task_id(task_id))
    if after is not None:
        equal["after"] = call_id(after, "after")
    found = yield from reads.questions(equal, checks.integer(limit, "limit", least=0))
    if not found and task_id is not None:
        yield from task_reads.state(equal["task_id"])  # tells a task with none from no task
    return found if self.may(Role.APPROVER) else [it.without_calls() for it in found]


@allow(Role.APPROVER, "task")
def correctable(self: Scope, /, id: str) -> Op[list[ReviewQuestion]]:
    """A task's questions whose answers can still be corrected."""
    return reads.answerable({"task_id": records.task_id(id)}, again=True)


@allow(Role.APPROVER, "task")
def review(
    self: Scope,
    /,
    id: str,
    *,
    happened: bool | None = None,
    same: bool | None = None,
    result: object = None,
    by: str,
    note: str | None = None,
    call: str | None = None,
    effect: str | None = None,
    same_as: str | None = None,
    correct: bool = False,
) -> Op[Task]:
    """Answers one of a task's questions: the one whose id is `call`, or that `effect` names, or its only one.

    `happened` is for an effect in doubt or a stale value: keep `result` for the call, or make it again. `same` is for
    a replay that diverged: the new call is the stored one (or the one that `same_as` names), or the task is to go on.
    With `correct`, it replaces an earlier `happened`, until the task goes on.
    """
    reply = _reply(happened, same, result, by, note)
    question = yield from _find(id, call, effect, correct)
    if objection := _needs_another(self, reply, question):
        raise Forbidden(objection)
    if same_as is not None and reply.answer != "same":
        raise InvalidInput("same_as is only for a call that is the same.")
    same_as = None if same_as is None else call_id(same_as, "same_as")
    _check(reply, result, question)
    asked = {"wanted": question.task_id, "of_call": question.id, "same_as": same_as, "corrects": correct}
    answering = tasks.once_stopped("answer_review", review_id=new_id(), **asked, **reply._asdict())
    subject = Subject(question.task_id, detail=question.id)
    worker = yield from self.audited(f"task.review.{reply.answer}", [subject], answering, reply.person)
    task = yield from tasks.get(self, id)
    _warn(self, reply, [worker])
    return task


@allow(Role.APPROVER)
def review_many(
    self: Scope,
    /,
    *,
    happened: bool | None = None,
    same: bool | None = None,
    result: object = None,
    by: str,
    note: str | None = None,
    tenant: str | None = None,
    session: str | None = None,
    name: str | None = None,
    effect: str | None = None,
    kind: str | None = None,
    all_tenants: bool = False,
    at_most: int | None = None,
    confirm: Confirm | None = None,
    dry_run: bool = False,
    **filters: Unpack[Filters],
) -> Op[BulkResult]:
    """Gives one answer to all the questions that match. The options are those of `retry_many`.

    Without `kind`, `happened` answers the doubts, and `same` the replays that diverged.
    """
    equal = _filter(effect, kind, session=session, name=name, tenant=tenant_meant(tenant, session, all_tenants))
    reply = _reply(happened, same, result, by, note)
    if not (of_tasks := task_filter(**filters)) and not equal:
        raise InvalidInput("Give at least one of tenant, session, name, effect and kind, or another filter.")
    kinds = ("doubt", "stale") if same is None else ("diverged", "unstable", "repeat")
    if equal.setdefault("kind", kinds[0]) not in kinds:
        raise InvalidInput(f"That answer is for a question whose kind is {listing(kinds, 'or')}.")
    chosen = yield from reads.asked(equal, callers=reply.answer == "not_happened" and not dry_run)
    if of_tasks:
        of_tasks |= task_filter(tenant=equal.get("tenant"))
        matching = set((yield from task_reads.every(of_tasks, (State.NEEDS_REVIEW, State.CANCELLED))))
        chosen = [it for it in chosen if it.task_id in matching]
    require_one_tenant({it.tenant for it in chosen}, all_tenants)
    if not (yield from goes_ahead(len(chosen), at_most, confirm, dry_run, "questions")):
        return BulkResult(matched=len(chosen))

    refused: dict[str, str] = {}
    fitting = []  # the schemas that the result is known to fit, of which there are few
    for question in chosen:
        if objection := _needs_another(self, reply, question):
            refused[question.id] = objection
        elif question.result_schema not in fitting:
            try:
                _check(reply, result, question)
                fitting.append(question.result_schema)
            except InvalidInput as error:
                refused[question.id] = str(error)
    taken = [it for it in chosen if it.id not in refused]
    for start in range(0, len(taken), _BATCH):
        batch = taken[start : start + _BATCH]
        ids, calls = [it.task_id for it in batch], [it.id for it in batch]
        answering = call("answer_batch", review_id=new_id(), ids=ids, calls=calls, **reply._asdict())
        asked = [Subject(it.task_id, it.tenant, it.id) for it in batch]
        refused |= yield from self.audited(f"task.review.{reply.answer}", asked, answering, by, may_refuse=True)

    _warn(self, reply, (it.possible_caller for it in chosen if it.id not in refused))
    left = [Refusal(task_id=it.task_id, reason=refused[it.id]) for it in chosen if it.id in refused]
    return BulkResult(matched=len(chosen), changed=len(chosen) - len(left), refused=left)


def _filter(effect: str | None = None, kind: str | None = None, **names: str | None) -> dict[str, str]:
    equal = task_filter(**names)
    if effect is not None:
        equal["effect"] = checks.text(effect, "effect", limit=1000)
    if kind is not None:
        if kind not in _KINDS:
            raise InvalidInput(f"kind must be {listing(_KINDS, 'or')}.")
        equal["kind"] = kind
    return equal


def _find(id: str, call: str | None, effect: str | None, correct: bool) -> Op[ReviewQuestion]:
    id = records.task_id(id)
    equal = _filter(effect) | {"task_id": id}
    if call is not None:
        equal["id"] = call_id(call, "call")
    found = yield from reads.answerable(equal, again=checks.flag(correct, "correct"))
    if len(found) > 1:
        names = ", ".join(f"{it.name}#{it.occurrence}" for it in found)
        ids = ", ".join(it.id for it in found)
        raise InvalidInput(f"Task {id} has several effects to review. Name one of: {names}. Their calls are {ids}.")
    if found:
        return found[0]
    state = yield from task_reads.state(id)
    if correct:
        raise Conflict(
            f"Task {id} has no such answer that can still be corrected. "
            "Only one about whether a call happened can be, and only until the task goes on."
        )
    if call is not None and (reviewer := (yield from reads.reviewer(id, call))):
        raise Conflict(f"Call {call} was already reviewed by {reviewer}.")
    what = f"call {call}" if call else f"effect {effect!r}" if effect else "effect"
    raise Conflict(f"Task {id} is {state}, with no {what} to review.")


def _reply(happened: bool | None, same: bool | None, result: object, by: str, note: str | None) -> _Reply:
    if (happened is None) == (same is None):
        raise InvalidInput("Give either happened or same.")
    if same is None:
        answer: ReviewAnswer = "happened" if checks.flag(happened, "happened") else "not_happened"
    else:
        answer = "same" if checks.flag(same, "same") else "go_on"
    if answer != "happened" and result is not None:
        raise InvalidInput("result is only for an effect that happened.")
    return _Reply(answer, *packing.pack(result, "result"), checks.name(by, "by"), checks.note(note))


def _needs_another(self: Scope, reply: _Reply, question: ReviewQuestion | reads.Asked) -> str | None:
    """Why the account that created the task may not give this answer."""
    is_own = question.created_by == reply.person and not self.may(Role.ADMIN)
    if not is_own or (reply.answer in _KEEPS and question.kind != "unstable"):
        return None
    what = "answer for its approval" if question.kind == "unstable" else "let its effect run again"
    return f"{reply.person!r} created this task, so someone else must {what}."


def _check(reply: _Reply, result: object, question: ReviewQuestion | reads.Asked) -> None:
    if reply.answer == "happened" and not classes.is_record(type(result)):
        check_result(json.loads(reply.returned), question.result_schema)


def _warn(self: Scope, reply: _Reply, callers: Iterable[str | None]) -> None:
    workers = sorted({worker for worker in callers if worker})
    if not workers or reply.answer != "not_happened":
        return
    who = workers[0] if len(workers) == 1 else f"{workers[0]}, like {len(workers) - 1:,} more,"
    warning = f"Worker {who} is not known to be dead. If it is only frozen or cut off, its call may still go through."
    if self.account:
        self.warning = warning
    else:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        own = sum(1 for _ in takewhile(lambda name: name.startswith("runlane."), modules))
        warnings.warn(warning, RuntimeWarning, stacklevel=own + 1)  # the line that called the client
